# Small problems with unaligned sizes: seconds on two CPU cores. Few types and layouts, since each costs compilations.
version: 1
defaults: {dtype: fp16, direction: all}
problems:
  - {name: aligned, n: 2, c: 16, k: 16, input: [8, 8], filter: 3, pad: 1}
  - {name: one-element, n: 1, c: 1, k: 1, input: [1, 1], filter: 1}
  - {name: odd-everything, n: 3, c: 5, k: 7, input: [9, 11], filter: 3, pad: 1}
  - {name: stem, n: 1, c: 3, k: 10, input: [19, 19], filter: 7, stride: 2, pad: 3}
  - {name: pointwise-past-a-tile, n: 1, c: 36, k: 70, input: [5, 5], filter: 1}
  - {name: stride-above-filter, n: 3, c: 6, k: 12, input: [11, 10], filter: [1, 2], stride: [2, 3]}
  - {name: detection-head, n: 5, c: 16, k: 34, input: [3, 3], filter: 3, pad: 1}
  - {name: filter-fills-image, n: 7, c: 12, k: 9, input: [3, 3], filter: 3}
  - {name: single-filter, n: 1, c: 8, k: 1, input: [13, 13], filter: 5, stride: 2}
  - {name: grouped, n: 2, c: 9, k: 15, groups: 3, input: [7, 6], filter: 3, stride: 2, pad: 1}
  - {name: depthwise, n: 1, c: 4, k: 4, groups: 4, input: [7, 7], filter: 3, pad: 1}
  - {name: dilated, n: 1, c: 6, k: 10, input: [10, 12], filter: [3, 2], dilation: [2, 3], pad: [2, 1]}
  - {name: pad-above-filter, n: 2, c: 3, k: 5, input: [4, 5], filter: [1, 3], pad: [2, 3]}
  - {name: single-precision, dtype: fp32, n: 3, c: 10, k: 12, input: [6, 7], filter: 3, stride: [1, 2], pad: 1}
  - {name: aligned-but-dilated, direction: fwd, n: 2, c: 16, k: 16, input: [8, 8], filter: 3, dilation: 2, pad: 2}
  - {name: strided-pointwise, direction: bwd_data, n: 2, c: 8, k: 8, input: [8, 8], filter: 1, stride: 2}
  - {name: dilated-and-strided, direction: bwd_data, n: 1, c: 2, k: 3, input: [5, 8], filter: 2, stride: 2, dilation: 2}
  - {name: wide-weight-gradient, direction: bwd_weight, n: 2, c: 400, k: 5, input: [7, 7], filter: 7}
  - {name: many-small-images, direction: bwd_weight, n: 8, c: 4, k: 4, input: [3, 3], filter: 3, pad: 1}
  # Over 4,000 terms a sum: only these detect an fp16 accumulator.
  - {name: long-sum, direction: fwd, n: 1, c: 4104, k: 32, input: [2, 2], filter: 1}
  # Over 65,536 outputs: a 16-bit index overflows.
  - {name: large-output, direction: fwd, n: 1, c: 2, k: 62, input: [33, 33], filter: 1}
