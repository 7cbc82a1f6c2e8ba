version: 1
defaults: {op: gemm, dtype: fp32}
problems:
  - {name: smallest, m: 1, n: 1, k: 5}
  - {name: nearest-passing, m: 1, n: 1, k: 4}
  - {name: wrong_sum, m: 2, n: 2, k: 5}
