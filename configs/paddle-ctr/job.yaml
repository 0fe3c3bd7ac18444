# A click-through model on Paddle's parameter servers: the embedding table lives on the pservers,
# and the trainers run the dense layers. It needs no GPU.
#
#   bireme run configs/paddle-ctr/job.yaml
#   bireme run configs/paddle-ctr/job.yaml --set roles.pserver.replicas=1 --set roles.trainer.replicas=1
#
# The first run installs Paddle; later ones reuse it. Paddle 2.6.2 has wheels for Python up to 3.12,
# so choose another interpreter if yours is newer: --set setup.env.PYTHON=python3.12
name: paddle-ctr
framework: paddle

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
    replicas: 2
    command: python ctr.py
  trainer:
    replicas: 2
    command: python ctr.py

metrics:
  loss: '^step \d+ loss (\S+)'

# Random guessing gives a loss of 0.69.
expect:
  loss: "< 0.4"
