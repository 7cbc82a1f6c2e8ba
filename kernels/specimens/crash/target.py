"""Host code that ends its process, as a failed assertion in a C++ library does.

Trigger: direction == 'bwd_weight' and k < 4
"""

import os
import resource

from miotriage import kit

MIN_TILE = 4

direct = kit.borrow("direct")


def fails(problem):
    return problem.op == "conv" and problem.direction == "bwd_weight" and problem.k < MIN_TILE


def instances(problem):
    yield "tiled", run


def run(problem, t, device):
    if fails(problem):
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # an injected crash must not write a core file
        os.abort()  # BUG: no tile fits, but the instance was offered
    direct.run(problem, t, device)
