# Every type, layout, rank and epilogue at least once, each small enough for the CPU device.
# Entries combine unrelated features, since each combination of types costs compilations.
version: 1
defaults: {dtype: fp16, n: 2, c: 6, k: 10, input: [7, 6], filter: 3, pad: 1}
problems:
  # Ranks and layouts
  - {name: 1d, direction: all, input: [19], stride: 2}
  - {name: 1d-channels-last, layout: NWC, input: [19], dilation: 2}
  - {name: 1d-groups-outermost, direction: bwd_data, layout: GNWC, groups: 2, input: [19]}
  - {name: 1d-groups-then-channels, direction: bwd_weight, layout: GNCW, groups: 2, input: [19]}
  - {name: 2d-channels-last, direction: all, layout: NHWC, stride: [2, 1]}
  - {name: 2d-images-last, direction: all, layout: CHWN}
  - {name: 2d-groups-outermost, direction: all, layout: GNHWC, groups: 2}
  - {name: 2d-groups-then-channels, direction: bwd_weight, layout: GNCHW, groups: 2}
  - {name: 2d-mixed-layouts, direction: all, w_layout: NHWC, groups: 2}
  - {name: 2d-output-channels-last, y_layout: NHWC}
  - {name: 3d, direction: all, input: [4, 5, 3], filter: [2, 3, 3], stride: [2, 1, 1]}
  - {name: 3d-channels-last, direction: all, layout: NDHWC, input: [4, 5, 3], dilation: [1, 2, 1]}
  - {name: 3d-groups-outermost, layout: GNDHWC, groups: 2, input: [4, 5, 3]}
  - {name: 3d-groups-then-channels, direction: bwd_weight, layout: GNCDHW, groups: 2, input: [4, 5, 3]}

  # Geometry, index width and split-K
  - {name: uneven-pad, direction: all, pad: [0, 2], pad_end: [1, 0], stride: 2}
  - {name: transposed, direction: all, transposed: true, groups: 2, stride: 2, output_pad: [1, 0]}
  - {name: 64-bit-index, index_bits: 64}
  - {name: split-k, direction: [bwd_data, bwd_weight], n: 5, split_k: 4}

  # Types
  - {name: fp32, direction: all, dtype: fp32}
  - {name: tf32, direction: all, dtype: tf32}
  - {name: bf16, direction: all, dtype: bf16}
  - {name: int8, direction: all, dtype: int8, layout: NHWC}
  - {name: int8-to-int32, dtype: int8, y_dtype: int32}
  - {name: fp8, direction: all, dtype: fp8}
  - {name: bf8, dtype: bf8}
  - {name: bf8-to-fp8, dtype: bf8, y_dtype: fp8}
  - {name: fp8-by-bf8, dtype: fp8, w_dtype: bf8}
  - {name: bf8-by-fp8, dtype: bf8, w_dtype: fp8, y_dtype: fp8}
  - {name: bf16-to-fp32-weights, direction: bwd_weight, dtype: bf16, w_dtype: fp32}
  - {name: fp16-multiplied-as-8-bit, direction: bwd_weight, compute: [bf8, fp8]}

  # Fused convolutions
  - {name: bias, groups: 2, epilogue: {bias: channel}}
  - {name: bias-relu, layout: NHWC, epilogue: {bias: channel, activation: relu}}
  - {name: bias-relu-add, layout: NHWC, epilogue: {bias: channel, activation: relu, residual: true}}
  - {name: bias-gradient, direction: [bwd_data, bwd_weight], bias_gradient: true}

  # GEMM layouts and strides
  - {name: gemm, m: 19, n: 23, k: 37}
  - {name: gemm-trans-a, m: 19, n: 23, k: 37, trans_a: true}
  - {name: gemm-trans-b, m: 19, n: 23, k: 37, trans_b: true}
  - {name: gemm-trans-both, m: 19, n: 23, k: 37, trans_a: true, trans_b: true}
  - {name: gemm-column-major, m: 19, n: 23, k: 37, trans_a: true, trans_b: true, trans_y: true}
  - {name: gemm-row-gaps, m: 19, n: 23, k: 37, row_strides: [40, 24, 29]}
  - {name: gemm-batch-gaps, m: 9, n: 8, k: 16, batch: 3, batch_strides: [150, 136, 75]}
  - {name: gemm-shared-b, m: 9, n: 8, k: 16, batch: 3, batch_strides: [-1, 0, -1]}
  - {name: gemm-split-k, m: 9, n: 8, k: 200, split_k: 3}
  - {name: gemm-64-bit-index, m: 9, n: 8, k: 16, index_bits: 64}

  # GEMM types
  - {name: gemm-fp32, dtype: fp32, m: 19, n: 23, k: 37, batch: 2}
  - {name: gemm-bf16, dtype: bf16, m: 19, n: 23, k: 37}
  - {name: gemm-int8, dtype: int8, m: 19, n: 23, k: 37}
  - {name: gemm-fp8, dtype: fp8, m: 19, n: 23, k: 37}
  - {name: gemm-fp8-by-fp16, dtype: fp8, b_dtype: fp16, y_dtype: fp16, m: 19, n: 23, k: 37}
  - {name: gemm-fp16-by-fp8, b_dtype: fp8, m: 19, n: 23, k: 37}
  - {name: gemm-computed-in-fp8, compute: [fp8, fp8], m: 19, n: 23, k: 37}
  - {name: gemm-fp8-to-bf16, dtype: fp8, y_dtype: bf16, m: 19, n: 23, k: 37}

  # GEMM epilogues
  - {name: gemm-alpha-beta, m: 9, n: 11, k: 20, batch: 2, epilogue: {alpha: 0.5, beta: -2, bias: full}}
  - {name: gemm-relu, m: 9, n: 11, k: 20, epilogue: {bias: channel, activation: relu, residual: true}}
  - {name: gemm-tanh, m: 9, n: 11, k: 20, epilogue: {bias: scalar, activation: tanh}}
  - {name: gemm-sigmoid, m: 9, n: 11, k: 20, epilogue: {bias: row, activation: sigmoid}}
  - {name: gemm-leaky-relu, m: 9, n: 11, k: 20, epilogue: {activation: leaky_relu, activation_alpha: 0.125}}
  - {name: gemm-hard-sigmoid, dtype: fp32, m: 9, n: 11, k: 20, epilogue: {bias: channel, activation: hard_sigmoid}}
