# The job passes with the release build and fails a check with the debug build. Setup compiles
# push.py with or without its assertions. It needs only Python. See docs/cases.md.
#
#   bireme sweep configs/cases/two-builds/job.yaml \
#     --over setup.env.BUILD=release,debug --over env.EMPTY_SLOTS=0,14 --repeat 3
name: two-builds

setup:
  command: python3 build.py
  env: {BUILD: debug}
  inputs: [build.py, push.py]

env:
  EMPTY_SLOTS: 14

timeout: 1m

roles:
  trainer:
    command: PYTHONPATH="$BIREME_PREFIX" python3 train.py
