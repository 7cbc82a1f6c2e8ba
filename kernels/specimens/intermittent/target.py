"""An intermittent failure: one launch in four is skipped, at random and on every device.

Trigger: g > 1
"""

import random

from miotriage import kit

FAILURE_RATE = 0.25

direct = kit.borrow("direct")
rng = random.SystemRandom()  # a seeded generator would repeat itself in every new worker


def fails(problem):
    """Whether it can fail: a single trial may still pass."""
    return problem.op == "conv" and problem.groups > 1


def instances(problem):
    yield "grouped", run


def run(problem, t, device):
    if fails(problem) and rng.random() < FAILURE_RATE:
        return  # BUG: nothing is launched
    direct.run(problem, t, device)
