# The release checks of the bundled kernels: miotriage gate configs/release_checklist.yaml
# The checks named "Small" take seconds on a CPU (--only small). The others need a GPU.
name: The bundled kernels
target: igemm
checks:
  - name: Small problems pass on every instance of igemm
    problems: smoke
  - name: Small problems pass on direct
    problems: smoke
    target: direct
  - name: Every type, layout and rank passes
    problems: coverage
  - name: Fused epilogues and GEMMs pass
    problems: [resnet50, batched_gemm, fusedgemm]
  - name: SSD trains without a fault
    problems: ssd_fp16
  - name: SSD is no slower than one commit ago
    problems: ssd_fp16
    baseline: ../kernels/igemm@HEAD~1
    max_slowdown_percent: 5
