version: 1
defaults: {op: gemm, dtype: fp32}
problems:
  - {name: smallest, m: 3, n: 1, k: 1}
  - {name: nearest-passing, m: 2, n: 1, k: 1}
  - {name: out_of_bounds, m: 3, n: 2, k: 4}
