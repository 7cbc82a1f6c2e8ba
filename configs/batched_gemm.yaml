# Large batched GEMMs, packed and with padded rows.
# The shapes are those of script/profile_batched_gemm.sh in github.com/ROCm/composable_kernel.
version: 1
defaults: {op: gemm, dtype: fp16}
problems:
  - {m: 960, n: 1024, k: 1024, batch: 8}
  - {m: 1920, n: 2048, k: 2048, batch: 8}
  - {m: 3840, n: 4096, k: 4096, batch: 4}
  - {m: 7680, n: 8192, k: 8192, batch: 2}
  - {m: 1024, n: 1024, k: 1024, batch: 8}
  - {m: 2048, n: 2048, k: 2048, batch: 8}
  - {m: 4096, n: 4096, k: 4096, batch: 4}
  - {m: 8192, n: 8192, k: 8192, batch: 2}
  - {m: 1024, n: 1024, k: 1024, batch: 8, row_strides: [1056, 1056, 1056]}
  - {m: 2048, n: 2048, k: 2048, batch: 8, row_strides: [2080, 2080, 2080]}
  - {m: 4096, n: 4096, k: 4096, batch: 4, row_strides: [4128, 4128, 4128]}
  - {m: 8192, n: 8192, k: 8192, batch: 2, row_strides: [8224, 8224, 8224]}
  - {m: 1024, n: 1024, k: 1024, batch: 8, row_strides: [1088, 1088, 1088]}
  - {m: 2048, n: 2048, k: 2048, batch: 8, row_strides: [2112, 2112, 2112]}
  - {m: 4096, n: 4096, k: 4096, batch: 4, row_strides: [4160, 4160, 4160]}
  - {m: 8192, n: 8192, k: 8192, batch: 2, row_strides: [8256, 8256, 8256]}
