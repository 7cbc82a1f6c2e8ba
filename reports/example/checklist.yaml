# A gate that blocks, on kernels with injected bugs. The other files here are its results on the CPU device:
#     miotriage gate reports/example/checklist.yaml --device cpu --out DIRECTORY
#     miotriage report DIRECTORY --format html|markdown|junit
name: Example release
target: specimens/over_read
checks:
  - name: Forward convolutions stay inside their tensors
    problems: smoke
    where: direction == 'fwd' and n == 3
  - name: Every input gradient is written
    problems: MIOpenDriver convfp16 -n 1 -c 8 -H 8 -W 8 -k 8 -y 1 -x 1 -u 2 -v 2 -F 2
    target: specimens/bwd_data_holes
  - name: Long sums keep their precision
    problems: smoke
    where: name == 'long-sum'
    target: specimens/fp16_accumulator
  - name: igemm is at most 50% slower than direct
    problems: smoke
    where: direction == 'fwd' and dtype == 'fp16' and c >= 16
    target: igemm
    instance: 0
    baseline: direct
    max_slowdown_percent: 50
waivers:
  - where: c > 4000
    verdict: mismatch
    reason: the fp32 accumulator comes with the next release
    expires: 2030-01-01
