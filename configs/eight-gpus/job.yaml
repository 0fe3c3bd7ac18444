# One trainer that uses all eight GPUs of a node, and one pserver. No embedding is on a GPU: the
# big table is on the pserver, and the small one on the trainer's CPU. Each GPU runs one tower.
# It runs the script in ../torch-rpc. Your `python` must have PyTorch installed.
#
#   bireme run configs/eight-gpus/job.yaml
#
# To scale it down, change the GPU count and the placement together:
#   Two GPUs:   --set roles.trainer.resources.gpus=2 --set 'roles.trainer.placement={hour: cpu, "towers.[4-7]": 1}'
#   None:       --set roles.trainer.resources.gpus=0 --set 'roles.trainer.placement={hour: cpu}'
# To try it unchanged without GPUs, first run `bireme cluster up --gpus 8`. The layers then run on
# the CPU, with a warning.
name: eight-gpus
framework: torch
workdir: ../torch-rpc

env:
  STEPS: 200
  TOWERS: 8

timeout: 10m

roles:
  pserver:
    command: python train.py
  trainer:
    command: python train.py
    resources: {gpus: 8}
    placement:
      hour: cpu
      # towers.0 matches no rule, so it goes to the first GPU.
      towers.1: 1
      towers.2: 2
      towers.3: 3
      towers.4: 4
      towers.5: 5
      towers.6: 6
      towers.7: 7

# Random guessing gives a loss of 0.69.
expect:
  loss: "< 0.4"
