"""Targets for tests of the machinery around a target, and problems that cost next to nothing."""

import textwrap

POINTWISE = """
#include <cuda_runtime.h>
#include "scale.h"
extern "C" __global__ void fwd(const float* x, const float* w, float* y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n + EXTRA) y[i] = SCALE * x[min(i, n - 1)] * w[0];
}
"""
TARGET = """
import ctypes, os, signal, subprocess, sys, time
import numpy as np

def instances(problem):
    if problem.op == "conv" and problem.direction == "fwd":
{instances}

def convolve(problem, t, device, extra=0):
    kernel = device.kernel("conv.cu", "fwd", defines={{"EXTRA": extra}})
    kernel((problem.n // 32 + 1,), (32,), (t.x, t.w, t.y, np.int32(problem.n)))

def run(problem, t, device):
{body}
"""


def write_target(directory, body="convolve(problem, t, device)", instances='yield "only", run', top=""):
    directory.mkdir(parents=True, exist_ok=True)
    (directory / "conv.cu").write_text(POINTWISE)
    (directory / "scale.h").write_text("#define SCALE 1\n")
    parts = {"body": (body, 4), "instances": (instances, 8)}
    indented = {key: textwrap.indent(textwrap.dedent(text), " " * depth) for key, (text, depth) in parts.items()}
    (directory / "target.py").write_text(textwrap.dedent(top) + TARGET.format(**indented))
    return directory


def format_pointwise_command(n, direction=1):
    return f"MIOpenDriver conv -n {n} -c 1 -H 1 -W 1 -k 1 -y 1 -x 1 -F {direction}"


def write_list(path, sizes):
    path.write_text("".join(format_pointwise_command(n) + "\n" for n in sizes))
    return path


def get_verdicts_by_n(document):
    return {result["problem"]["n"]: result["verdict"] for result in document["results"]}
