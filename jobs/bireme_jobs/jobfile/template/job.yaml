# Two trainers fit a line, through a parameter server that holds its weights.
name: first
roles:
  pserver:                    # a service: it is stopped when the trainers have finished
    command: python3 train.py
  trainer:
    replicas: 2
    command: python3 train.py
    depends_on: [pserver]     # start once the pserver's port accepts
    # resources: {cpus: 2, gpus: 1, memory: 4Gi}
env:
  STEPS: 100                  # try --set env.STEPS=2
timeout: 5m
metrics:
  loss: 'loss: (\S+)'
expect:
  loss: "< 0.05"
