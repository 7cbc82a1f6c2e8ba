version: 1
defaults: {op: gemm, dtype: fp32}
problems:
  - {name: smallest, m: 1, n: 1, k: 1, batch: 2, data: {a: {kind: uniform, seed: 7, scale: 2.0}}}
  - {name: nearest-passing, m: 1, n: 1, k: 1, data: {a: {kind: uniform, seed: 7, scale: 2.0}}}
  - {m: 12, n: 2, k: 7, batch: 40, data: {a: {kind: uniform, seed: 7, scale: 2.0}}}
