"""A failure that needs an earlier problem in the same process: launch plans are cached under an incomplete key.

Trigger: a convolution that comes after one with the same tensors, direction and strides, but another padding or
dilation. A 3x3 filter with pad 1 followed by one with pad 2 and dilation 2 is such a pair.
"""

from itertools import product

from miotriage import kit

direct = kit.borrow("direct")
plan_cache = {}


def compute_cache_key(problem):
    return problem.direction, problem.transposed, problem.stride, *problem.tensors.values()  # BUG: no pad, no dilation


def fails(problem):
    """No problem fails in isolation."""
    return False


def fails_after(earlier, problem):
    """For a process that has run `earlier` and nothing else."""
    same_key = earlier.op == problem.op == "conv" and compute_cache_key(earlier) == compute_cache_key(problem)
    return same_key and list_index_triples(earlier) != list_index_triples(problem)


def list_index_triples(problem):
    """The (response, tap, image) index triples that contribute to the result, per axis."""
    r = problem.reductions[0]
    axes = zip(r.response.shape[3:], r.weights.shape[3:], r.image.shape[3:], r.stride, r.dilation, r.pad, strict=True)
    along_axes = [
        [
            (out, tap, at)
            for out, tap in product(range(outputs), range(taps))
            if 0 <= (at := out * stride + tap * dilation - pad) < size
        ]
        for outputs, taps, size, stride, dilation, pad in axes
    ]
    return along_axes if all(along_axes) else None


def run(problem, t, device):
    direct.run(plan_cache.setdefault(compute_cache_key(problem), problem), t, device)


instances = direct.override_instances("cached", run, lambda problem: problem.op == "conv")
