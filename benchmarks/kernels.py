"""igemm's device time beside cuDNN's and cuBLAS's, through PyTorch, on a GPU.

    python -m benchmarks.kernels [SET ...] [--corpus DIRECTORY] [--seed N] [--table times.tsv] [--seconds N]

A set is ssd_fp16, ssd_nhwc, batched_gemm, fusedgemm, resnet50, volumes, any file of problems, or, with a corpus that
has directories of those names, models or find_db: a seeded sample of their problems.

Both sides get the same random tensors and the same timer: every sample starts from a flushed L2 cache and covers all
launches of a call. cuDNN is in benchmark mode, fp32 is true fp32, and an epilogue is PyTorch's separate operations.
"""

import argparse
import dataclasses
import itertools
import math
import os
import random
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn import functional

from benchmarks.harness import print_table
from miotriage.devices.cuda.device import CudaDevice
from miotriage.devices.launch import Launch
from miotriage.devices.memory import Buffer
from miotriage.devices.target_device import SCRATCH_ALIGNMENT, TargetDevice
from miotriage.formats.reading import read_inputs
from miotriage.locations import KERNELS
from miotriage.problems import DIRECTIONS, Conv, Epilogue, Gemm, Problem, layouts
from miotriage.targets.python.launcher import import_target

SAMPLES = 5
CORPUS_SAMPLE = 100
SETS = "ssd_fp16", "ssd_nhwc", "batched_gemm", "fusedgemm", "resnet50", "volumes"
CORPUS_SETS = "models", "find_db"
SCRATCH_BYTES = 8 << 30
MAX_PRINTED_ROWS = 10
TYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
ACTIVATIONS: dict[str, Callable[[Any, Epilogue], Any]] = {
    "none": lambda y, _: y,
    "relu": lambda y, _: y.relu_(),
    "tanh": lambda y, _: y.tanh_(),
    "sigmoid": lambda y, _: y.sigmoid_(),
    "leaky_relu": lambda y, e: functional.leaky_relu_(y, e.activation_alpha),
    "hard_sigmoid": lambda y, _: functional.hardsigmoid(y, inplace=True),  # other constants, but one operation
}


class Row(NamedTuple):
    problem: Problem
    igemm_ms: float
    peer_ms: float


class PeerBenchmark:
    def __init__(self) -> None:
        torch.backends.cudnn.benchmark = True
        torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
        self.device = CudaDevice(0, 1)
        self.target = import_target(KERNELS / "igemm")
        self._target_device = TargetDevice(self.device, KERNELS / "igemm")
        self._scratch = torch.empty(SCRATCH_BYTES, dtype=torch.uint8, device="cuda")

    def measure_problem(self, problem: Problem) -> Row:
        t = draw_tensors(problem)
        _, best = next(self.target.instances(problem))
        return Row(
            problem,
            self.measure_ms(self.create_igemm_call(problem, t, best)),
            self.measure_ms(create_peer_call(problem, t)),
        )

    def measure_ms(self, launch_call: Callable[[], Any]) -> float:
        return statistics.median(self.device.create_sampler(launch_call)(SAMPLES))

    def create_igemm_call(
        self, problem: Problem, t: SimpleNamespace, function: Callable[..., None]
    ) -> Callable[[], None]:
        byte = np.dtype(np.uint8)  # igemm asks its tensors for nothing but their address
        views = SimpleNamespace(
            **{name: self.device.create_view(x.data_ptr(), byte, (1,), (1,)) for name, x in vars(t).items()}
        )

        def launch_call() -> None:
            used = 0

            def allocate_scratch(nbytes: int) -> Buffer:
                nonlocal used
                start, used = used, used + nbytes + -nbytes % SCRATCH_ALIGNMENT
                if used > SCRATCH_BYTES:
                    raise MemoryError(f"{format_label(problem)} needs more scratch than the benchmark has")
                return Buffer("scratch", 0, self._scratch.data_ptr() + start, nbytes, True, 0, 0)

            with Launch(self._target_device, allocate_scratch):
                function(problem, views, self._target_device)

        return launch_call


def draw_tensors(problem: Problem) -> SimpleNamespace:
    t = SimpleNamespace()
    for name, tensor in problem.tensors.items():
        memory = torch.randn(tensor.extent, dtype=TYPES[tensor.dtype], device="cuda")
        setattr(t, name, memory.as_strided(tensor.shape, tensor.strides))
    return t


def create_peer_call(problem: Problem, t: SimpleNamespace) -> Callable[[], Any]:
    epilogue = problem.epilogue or Epilogue()

    def apply_epilogue(y: Any) -> Any:
        y = ACTIVATIONS[epilogue.activation](y, epilogue)
        return y.add_(t.residual) if epilogue.residual else y

    if isinstance(problem, Gemm):
        if problem.batch > 1 or not epilogue.bias:
            return lambda: apply_epilogue(torch.bmm(t.a, t.b, out=t.y))
        bias = t.bias[0] if epilogue.bias == "full" else t.bias
        return lambda: apply_epilogue(torch.addmm(bias, t.a[0], t.b[0], beta=epilogue.beta, alpha=epilogue.alpha))
    shape = problem.stride, problem.pad, problem.dilation, problem.transposed, problem.output_pad, problem.groups
    if problem.direction == "fwd":
        return lambda: apply_epilogue(torch.convolution(t.x, t.w, getattr(t, "bias", None), *shape))
    output_mask = problem.direction == "bwd_data", problem.direction == "bwd_weight", problem.bias_gradient
    return lambda: torch.ops.aten.convolution_backward(t.y, t.x, t.w, [problem.k], *shape, output_mask)


def is_comparable(problem: Problem) -> bool:
    """Whether PyTorch has the same computation without conversions."""
    if isinstance(problem, Gemm):
        special = problem.epilogue and (
            problem.batch > 1 or (problem.epilogue.alpha != 1 and not problem.epilogue.bias)
        )
    else:
        special = problem.layout not in layouts.list_filter_layouts(problem.rank)[:2]
    return problem.dtype in TYPES and not special and problem.features <= {"epilogue", "strided", "bias_gradient"}


def iterate_3d_layers() -> Iterator[Conv]:
    """3-D layers as segmentation and video networks have them."""
    shapes = (2, 32, 32, (64, 64, 64), 1), (8, 64, 128, (16, 56, 56), 2), (8, 256, 256, (8, 14, 14), 1)
    for (n, c, k, size, stride), layout, direction in itertools.product(shapes, ("NCDHW", "NDHWC"), DIRECTIONS):
        window = {"filter": (3, 3, 3), "pad": (1, 1, 1), "stride": (stride,) * 3}
        yield Conv(direction=direction, dtype="fp16", layout=layout, n=n, c=c, k=k, input=size, **window)


def load_problems(name: str, corpus: Path | None, seed: int = 0) -> list[Problem]:
    """In a seeded random order, so that a set which is cut short is a sample of itself."""
    problems: list[Any]
    if name == "volumes":
        problems = list(iterate_3d_layers())
    elif name == "ssd_nhwc":
        return [
            dataclasses.replace(p, layout="NHWC", w_layout="", y_layout="") for p in load_problems("ssd_fp16", None)
        ]
    else:
        sources = sorted(map(str, (corpus / name).iterdir())) if corpus and name in CORPUS_SETS else [name]
        problems = [case.problem for case in read_inputs(sources).cases if is_comparable(case.problem)]
    random.Random(seed).shuffle(problems)
    return problems[:CORPUS_SAMPLE] if name in CORPUS_SETS else problems


def format_label(problem: Problem) -> str:
    if isinstance(problem, Conv):
        image, taps, stride = ("x".join(map(str, x)) for x in (problem.input, problem.filter, problem.stride))
        sizes = f"n{problem.n} c{problem.c} k{problem.k} g{problem.groups} {image} f{taps} s{stride}"
        return f"{problem.direction} {problem.dtype} {problem.layout} {sizes}"
    order = "".join("NT"[trans] for trans in (problem.trans_a, problem.trans_b))
    return f"gemm {problem.dtype} {order} {problem.batch} of {problem.m}x{problem.n}x{problem.k}"


def print_speedups(title: str, rows: Sequence[Row]) -> None:
    groups = defaultdict(list, all=list(rows))
    for row in rows:
        groups[getattr(row.problem, "direction", "gemm")].append(row)
    table = []
    for name in ("all", *DIRECTIONS):
        if members := groups[name]:
            igemm_ms, peer_ms = sum(row.igemm_ms for row in members), sum(row.peer_ms for row in members)
            mean = math.exp(statistics.fmean(math.log(row.peer_ms / row.igemm_ms) for row in members))
            table.append((name, len(members), igemm_ms, peer_ms, peer_ms / igemm_ms, mean))
    print_table(title, table, ("", "problems", "igemm ms", "peer ms", "speed-up of the sum", "geometric mean"))
    worst = sorted(rows, key=lambda row: row.peer_ms / row.igemm_ms)[:MAX_PRINTED_ROWS]
    table = [(format_label(row.problem), row.igemm_ms, row.peer_ms, row.peer_ms / row.igemm_ms) for row in worst]
    print_table("The worst", table, ("", "igemm ms", "peer ms", "speed-up"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sets", nargs="*", help="each is reported on its own; by default, all")
    parser.add_argument("--corpus", type=Path, help="the directory that holds models/ and find_db/")
    parser.add_argument("--seed", type=int, default=0, help="of the corpus's samples")
    parser.add_argument("--table", type=Path, default=Path(os.devnull), help="a file for every problem's times")
    parser.add_argument("--seconds", type=float, default=math.inf, help="stop then, and report what was measured")
    arguments = parser.parse_args()
    names = arguments.sets or SETS + (CORPUS_SETS if arguments.corpus else ())
    sets = {name: load_problems(name, arguments.corpus, arguments.seed) for name in names}

    benchmark = PeerBenchmark()
    deadline = time.monotonic() + arguments.seconds
    with arguments.table.open("w") as table:
        for name, problems in sets.items():
            rows = []
            for problem in itertools.takewhile(lambda _: time.monotonic() < deadline, problems):
                rows.append(row := benchmark.measure_problem(problem))
                print(
                    name,
                    format_label(problem),
                    f"{row.igemm_ms:.5f}",
                    f"{row.peer_ms:.5f}",
                    sep="\t",
                    file=table,
                    flush=True,
                )
            if rows:
                print_speedups(
                    f"{name}, {len(rows)} of {len(problems)}, on {benchmark.device.query_identity()['model']}", rows
                )


if __name__ == "__main__":
    main()
