# Problems around a tile of 16. Add your own shapes.
version: 1
defaults: {op: gemm, dtype: fp16}
problems:
  - {m: 64, n: 48, k: 64}
  - {m: 5, n: 7, k: 9}
  - {m: 43, n: 29, k: 37}
  - {m: 24, n: 33, k: 300, dtype: fp32}
  - {m: 36, n: 42, k: 20, batch: 2, trans_a: true, trans_b: true}
