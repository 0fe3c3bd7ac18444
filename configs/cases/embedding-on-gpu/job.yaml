# The trainer has one thread per GPU (card). All of them crash if the embedding is on the GPUs.
# THE GPU FAULT IS IMITATED ON THE CPU. It needs only Python. See docs/cases.md.
#
#   bireme run configs/cases/embedding-on-gpu/job.yaml
#   bireme sweep configs/cases/embedding-on-gpu/job.yaml \
#     --over env.CARDS=2,8 --over env.BATCH=64,256 --over env.EMBEDDING=gpu,cpu --repeat 2
#   bireme bisect --job configs/cases/embedding-on-gpu/job.yaml --over placement --deterministic
name: embedding-on-gpu

env:
  CARDS: 8
  BATCH: 64
  EMBEDDING: gpu

timeout: 1m

roles:
  trainer:
    command: python3 train.py
