# A PyTorch click-through model with mixed placement: the embedding tables stay on the CPU, and the
# dense layers go to a GPU. Two data-parallel trainers. Your `python` must have PyTorch installed.
#
#   bireme run configs/torch-ctr/job.yaml
#
# By default it reserves nothing. It uses your shell's visible GPUs, or the CPU if there are none.
#   A GPU for each trainer:   --set roles.trainer.resources.gpus=1
#   Tables on the pservers:   --set roles.trainer.placement.tables=pserver
#   Scaled down to one:       --set roles.trainer.replicas=1
name: torch-ctr
framework: torch

env:
  STEPS: 200

timeout: 10m

roles:
  # They idle while the tables are on the CPU.
  pserver:
    replicas: 2
    command: python -m bireme_worker.pserver
  trainer:
    replicas: 2
    command: python train.py
    placement:
      tables: cpu # or pserver

# Random guessing gives a loss of 0.69.
expect:
  loss: "< 0.4"
