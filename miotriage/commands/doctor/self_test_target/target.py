"""The target with which `doctor` proves a device."""

from functools import partial
from typing import Any

import numpy as np

THREADS = 32


def instances(problem: Any) -> Any:
    yield "correct", run
    yield "wrong", partial(run, lost=problem.n - 1)
    yield "after", partial(run, shift=1)
    yield "before", partial(run, shift=-1)


def run(problem: Any, t: Any, device: Any, shift: int = 0, lost: int = -1) -> None:
    device.scratch(t.x.nbytes)  # unused, but the trial checks that its margins could be poisoned
    arguments = t.x, t.w, t.y, np.int32(shift), np.int32(lost)
    device.kernel("scale.cu", "scale")((problem.n // THREADS,), (THREADS,), arguments)
