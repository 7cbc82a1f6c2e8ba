# ResNet-50's forward convolutions with bias and ReLU, each weighted by its calls in one pass.
# The shapes are those of script/profile_resnet50.sh in github.com/ROCm/composable_kernel.
version: 1
defaults: {dtype: fp16, layout: NHWC, n: 256, direction: fwd, epilogue: {bias: channel, activation: relu}}
problems:
  - {c: 3, k: 64, input: [224, 224], filter: [7, 7], stride: [2, 2], pad: [3, 3]}
  - {c: 64, k: 64, input: [56, 56], filter: [1, 1]}
  - {c: 64, k: 64, input: [56, 56], filter: [3, 3], pad: [1, 1], weight: 3}
  - {c: 64, k: 256, input: [56, 56], filter: [1, 1]}
  - {c: 256, k: 64, input: [56, 56], filter: [1, 1], weight: 2}
  - {c: 64, k: 256, input: [56, 56], filter: [1, 1], epilogue: {bias: channel, activation: relu, residual: true}, weight: 2}
  - {c: 256, k: 128, input: [56, 56], filter: [1, 1]}
  - {c: 128, k: 128, input: [56, 56], filter: [3, 3], stride: [2, 2], pad: [1, 1]}
  - {c: 128, k: 512, input: [28, 28], filter: [1, 1]}
  - {c: 512, k: 128, input: [28, 28], filter: [1, 1], weight: 3}
  - {c: 128, k: 128, input: [28, 28], filter: [3, 3], pad: [1, 1], weight: 3}
  - {c: 128, k: 512, input: [28, 28], filter: [1, 1], epilogue: {bias: channel, activation: relu, residual: true}, weight: 3}
  - {c: 512, k: 256, input: [28, 28], filter: [1, 1]}
  - {c: 256, k: 256, input: [28, 28], filter: [3, 3], stride: [2, 2], pad: [1, 1]}
  - {c: 256, k: 1024, input: [14, 14], filter: [1, 1]}
  - {c: 1024, k: 256, input: [14, 14], filter: [1, 1], weight: 5}
  - {c: 256, k: 256, input: [14, 14], filter: [3, 3], pad: [1, 1], weight: 5}
  - {c: 256, k: 1024, input: [14, 14], filter: [1, 1], epilogue: {bias: channel, activation: relu, residual: true}, weight: 5}
  - {c: 1024, k: 512, input: [14, 14], filter: [1, 1]}
  - {c: 512, k: 512, input: [14, 14], filter: [3, 3], stride: [2, 2], pad: [1, 1]}
  - {c: 512, k: 2048, input: [7, 7], filter: [1, 1]}
  - {c: 2048, k: 512, input: [7, 7], filter: [1, 1], weight: 2}
  - {c: 512, k: 512, input: [7, 7], filter: [3, 3], pad: [1, 1], weight: 2}
  - {c: 512, k: 2048, input: [7, 7], filter: [1, 1], epilogue: {bias: channel, activation: relu, residual: true}, weight: 2}
