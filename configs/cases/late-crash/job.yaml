# A flaky crash: most runs fail after a few hundred batches. An older commit never fails.
# THE GPU FAULT IS IMITATED ON THE CPU. It needs only Python and git. See docs/cases.md.
#
#   python3 configs/cases/history.py late-crash /tmp/late-crash
#   bireme bisect --job configs/cases/late-crash/job.yaml --repo /tmp/late-crash
name: late-crash

timeout: 1m

roles:
  trainer:
    # Runs the tested commit's script during a bisect, and this directory's script otherwise.
    command: python3 -B "${BIREME_CHECKOUT:-.}/train.py"

metrics:
  loss: 'loss (\S+)'

bisect:
  good: v1
  bad: main
