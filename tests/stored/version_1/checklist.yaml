name: release
target: new
checks:
  - {name: verdicts, problems: problems.yaml}
  - {name: baseline, problems: problems.yaml, where: "m == 2 and dtype == 'fp32'", baseline: old, max_slowdown_percent: 500, budget: 0.2}
waivers:
  - {where: m == 3, verdict: fault, reason: known, expires: 2999-01-01}
