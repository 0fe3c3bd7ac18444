# A CPU job on Paddle's parameter servers: one trainer and one pserver, each with 10 cores and 15Gi
# of memory. It uses the same script and setup as ../paddle-ctr.
#
#   bireme run configs/ten-cores/job.yaml
#
# To scale it down to two cores and 1Gi in all:
#   --set 'roles.pserver.resources={cpus: 1, memory: 512Mi}' --set 'roles.trainer.resources={cpus: 1, memory: 512Mi}'
# To scale it up: --set roles.pserver.replicas=2 --set roles.trainer.replicas=2
name: ten-cores
framework: paddle
workdir: ../paddle-ctr

setup:
  command: >-
    $PYTHON -m venv "$BIREME_PREFIX" &&
    "$BIREME_PREFIX/bin/pip" install --quiet "paddlepaddle==$PADDLE_VERSION" -r requirements.txt
  env:
    PYTHON: python3
    PADDLE_VERSION: 2.6.2
  inputs: [requirements.txt]
  timeout: 30m

env:
  STEPS: 400

timeout: 10m

roles:
  pserver:
    replicas: 1
    command: python ctr.py
    resources: {cpus: 10, memory: 15Gi}
  trainer:
    replicas: 1
    command: python ctr.py
    resources: {cpus: 10, memory: 15Gi}

metrics:
  loss: '^step \d+ loss (\S+)'

# Random guessing gives a loss of 0.69.
expect:
  loss: "< 0.4"
