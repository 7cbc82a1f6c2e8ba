# Small GEMMs around a tile of 16, in each common type and activation: seconds on two CPU cores.
version: 1
defaults: {op: gemm, dtype: fp16}
problems:
  - {name: one-tile, m: 16, n: 16, k: 16}
  - {name: whole-tiles, m: 64, n: 48, k: 64}
  - {name: below-a-tile, m: 5, n: 7, k: 9}
  - {name: odd-everything, m: 43, n: 29, k: 37, batch: 2}
  - {name: partial-rows, m: 36, n: 32, k: 32, trans_b: true}
  - {name: partial-columns, m: 32, n: 42, k: 20, trans_a: true}
  - {name: long-sum, m: 32, n: 32, k: 1000}
  - {name: single-precision, dtype: fp32, m: 32, n: 20, k: 48}
  - {name: single-precision-long-sum, dtype: fp32, m: 24, n: 32, k: 300}
  - {name: bfloat16, dtype: bf16, m: 32, n: 32, k: 40}
  - {name: integers, dtype: int8, m: 32, n: 32, k: 40}
  - {name: relu, m: 32, n: 32, k: 32, epilogue: {bias: channel, activation: relu}}
  - {name: tanh, m: 32, n: 32, k: 32, epilogue: {activation: tanh}}
  - {name: sigmoid, m: 32, n: 32, k: 32, epilogue: {bias: channel, activation: sigmoid}}
  - {name: hard-sigmoid, m: 32, n: 32, k: 32, epilogue: {activation: hard_sigmoid}}
