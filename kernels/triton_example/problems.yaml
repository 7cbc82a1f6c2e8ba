# A linear layer, at batch sizes that fill its tiles and at one that does not.
version: 1
defaults: {op: gemm, dtype: fp16, n: 96, k: 80}
problems:
  - {name: batch-32, m: 32}
  - {name: batch-64, m: 64}
  - {name: last-batch, m: 36}
