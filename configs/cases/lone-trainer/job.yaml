# Trainers send sparse gradients to pservers over TCP. The pserver has had three bugs, each hidden
# by the one before; the last shows only with one trainer and one pserver. See docs/cases.md.
#
#   python3 configs/cases/history.py lone-trainer /tmp/lone-trainer
#   bireme bisect --job configs/cases/lone-trainer/job.yaml --repo /tmp/lone-trainer
#   bireme sweep configs/cases/lone-trainer/job.yaml \
#     --over roles.trainer.replicas=1,2 --over roles.pserver.replicas=1,2 --repeat 3
name: lone-trainer

timeout: 1m

roles:
  pserver:
    replicas: 2
    # Runs the tested commit's script during a bisect, and this directory's script otherwise.
    command: python3 "${BIREME_CHECKOUT:-.}/pserver.py"
    ready: {log: listening}
  trainer:
    replicas: 2
    command: python3 "${BIREME_CHECKOUT:-.}/trainer.py"
    depends_on: [pserver]

metrics:
  loss: 'loss (\S+)'

expect:
  loss: "< 0.05"

bisect:
  broken: v1
  fixed: main
  all: true
  deterministic: true
