# A PyTorch click-through model with mixed placement: the embedding tables stay on the CPU, and the
# dense layers go to a GPU. Two data-parallel trainers. Your `python` must have PyTorch installed.
#
#   bireme run configs/torch-ctr/job.yaml
#
# By default it reserves nothing. It uses your shell's visible GPUs, or the CPU if there are none.
#   A GPU for each trainer:   --set roles.trainer.resources.gpus=1
#   Scaled down to one:       --set roles.trainer.replicas=1
name: torch-ctr
framework: torch

env:
  STEPS: 200

timeout: 10m

roles:
  trainer:
    replicas: 2
    command: python train.py
    placement:
      tables: cpu

# Random guessing gives a loss of 0.69.
expect:
  loss: "< 0.4"
