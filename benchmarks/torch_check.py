"""The peer: the script an engineer would write to check cuDNN against float64. It checks no bounds.

python benchmarks/torch_check.py PROBLEMS.json [--launch-only]
"""

import json
import sys
from pathlib import Path

import torch

TOLERANCE = 1e-2


def compute_convolution(problem: dict, x: torch.Tensor, w: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    geometry = problem["stride"], problem["pad"], problem["dilation"], problem["groups"]
    if problem["direction"] == "fwd":
        return torch.nn.functional.conv2d(x, w, None, *geometry)
    if problem["direction"] == "bwd_data":
        return torch.nn.grad.conv2d_input(x.shape, w, y, *geometry)
    return torch.nn.grad.conv2d_weight(x, w.shape, y, *geometry)


def main() -> int:
    failures = 0
    for problem in json.loads(Path(sys.argv[1]).read_text())["problems"]:
        n, c, k = problem["n"], problem["c"], problem["k"]
        shapes = (n, c, *problem["input"]), (k, c // problem["groups"], *problem["filter"]), (n, k, *problem["output"])
        tensors = [torch.randn(shape, device="cuda", dtype=torch.half) for shape in shapes]
        actual = compute_convolution(problem, *tensors)
        if "--launch-only" not in sys.argv:
            expected = compute_convolution(problem, *(tensor.double() for tensor in tensors))
            failures += not (actual.double() - expected).abs().max() <= TOLERANCE * expected.abs().max()
    torch.cuda.synchronize()
    print(f"{failures} failures")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
