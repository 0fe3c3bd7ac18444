# A PyTorch click-through model with its embedding table split over two pservers, which the two
# trainers reach through torch.distributed.rpc. Your `python` must have PyTorch installed.
#
#   bireme run configs/torch-rpc/job.yaml
#
# By default it reserves nothing. It uses your shell's visible GPUs, or the CPU if there are none.
#   A GPU for each trainer:   --set roles.trainer.resources.gpus=1
#   Scaled down to one each:  --set roles.pserver.replicas=1 --set roles.trainer.replicas=1
name: torch-rpc
framework: torch

env:
  STEPS: 200

timeout: 10m

roles:
  pserver:
    replicas: 2
    command: python train.py
  trainer:
    replicas: 2
    command: python train.py

# Random guessing gives a loss of 0.69.
expect:
  loss: "< 0.4"
