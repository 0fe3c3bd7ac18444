# Bisects PaddlePaddle from bd84409, which trained, to 30b7032, which crashed with an illegal
# memory access on the GPU. Give --repo a full clone of https://github.com/PaddlePaddle/Paddle:
#
#   bireme bisect --job configs/paddle-history/job.yaml --repo ../Paddle
#   bireme bisect --job configs/paddle-history/job.yaml --repo ../Paddle --broken 30b7032 --fixed 4a92e89
#
# THIS TEST STANDS IN FOR A GPU RUN. It does not build or run Paddle; it only checks the source.
# The concat kernel multiplied by a rounded reciprocal, `inv_input_col`, instead of dividing, and
# the commit that fixed the crash removed it. So a commit is bad if its kernel contains that name.
name: paddle-history

roles:
  check:
    command: |
      kernel="${BIREME_CHECKOUT:?run this job under bireme bisect}/paddle/fluid/operators/math/concat.cu"
      if grep -qs inv_input_col "$kernel"; then
        echo "concat.cu has inv_input_col" >&2
        exit 1
      fi

bisect:
  good: bd84409
  bad: 30b7032
  deterministic: true
