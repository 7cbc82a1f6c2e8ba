version: 1
defaults: {op: gemm, n: 2}
problems:
  - {name: correct, m: 2, k: 4, weight: 3, data: {a: {kind: uniform, seed: 7, scale: 2.0}}}
  - {name: out_of_bounds, m: 3, k: 4}
  - {name: wrong_sum, m: 2, k: 5}
  - {name: half, dtype: fp16, m: 2, k: 4}
