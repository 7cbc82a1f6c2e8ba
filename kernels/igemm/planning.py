"""Plans the launches that compute a problem on one kind of device."""

from collections.abc import Iterable
from operator import attrgetter
from typing import NamedTuple

from miotriage.kit import DTYPES, Problem, Reduction

from . import hopper, launches, stencil, thin, tiled
from .launches import Context, DeviceProperties, Launch
from .lowering import VECTOR, create_empty_product, has_unwritten_elements, lower_reduction, split_phases
from .packing import Copy, pack_factors, select_fma_copy
from .partitioning import KernelCandidate
from .widening import widen_product

_EXACT_IN = {"fp16": {"fp16", "fp8", "bf8"}, "bf16": {"bf16", "fp8", "bf8"}}
# What each matrix multiplier copies without packing. Only wgmma's kernel needs no compilation for each width.
_VECTORS = {"wgmma": (VECTOR, VECTOR // 2), "wmma": (VECTOR,), "mfma": (VECTOR,)}
_LARGE_MATRIX = 2**23
_BY_TIME = attrgetter("time")


class Plan(NamedTuple):
    scratch: dict[str, int]  # bytes by name
    launches: list[Launch]

    def reserve_scratch(self, name: str, nbytes: int) -> None:
        self.scratch[name] = max(nbytes, self.scratch.get(name, 0))


def select_matrix_type(reduction: Reduction, compute: tuple[str, ...] | None) -> str | None:
    """The type in which tensor cores can multiply the factors without rounding them, if the shape is supported."""
    if thin.is_supported(reduction) and not _is_long_row(reduction):
        return None
    types = set(compute or (factor.dtype for factor in reduction.factors))
    return next((staged for staged, exact in _EXACT_IN.items() if types <= exact), None)


def _is_long_row(reduction: Reduction) -> bool:
    """A single row times a large matrix is memory-bound, and the tensor core kernels have vectorized loads."""
    k, groups, c, *_ = reduction.weights.shape
    in_vectors = k % VECTOR == c % VECTOR == 0 and reduction.weights.dtype in _EXACT_IN
    return in_vectors and groups == 1 and k * c >= _LARGE_MATRIX


def create_plan(problem: Problem, device: DeviceProperties, second_best: bool = False) -> Plan:
    """With `second_best`, each product gets the kernel or tile shape that should be second best."""
    plan = Plan({}, [])
    compute, split_k = problem.compute, problem.split_k
    for reduction in problem.reductions:
        narrow = device.matrix_multiplier and select_matrix_type(reduction, compute)
        fallback = "thin" if thin.is_supported(reduction) else device.default_multiplier
        multiplier = (narrow and device.matrix_multiplier) or fallback
        staged = narrow or ("int32" if DTYPES[reduction.result.dtype].integer else "fp32")
        wide = problem.index_bits == 64
        context = Context(device, multiplier, staged, reduction.epilogue, wide, split_k, second_best)
        _add_launches(plan, reduction, compute or tuple(factor.dtype for factor in reduction.factors), context)
        compute, split_k = None, 1  # neither applies to a bias gradient
    return plan


def _add_launches(plan: Plan, reduction: Reduction, compute: tuple[str, ...], context: Context) -> None:
    vectors = _VECTORS.get(context.multiplier)
    product = widen_product(lower_reduction(reduction, compute, channels_last=vectors is not None), reduction, context)

    copies = Copy(True, 1), Copy(True, 1)
    if vectors:
        product, copies, jobs = pack_factors(product, context.staged, vectors)
        if jobs:
            plan.launches.append(launches.create_pack_launch(jobs, context))
        for job in jobs:
            plan.reserve_scratch(job.target, job.elements * DTYPES[context.staged].itemsize)
    elif context.multiplier == "fma":
        a, b = (select_fma_copy(product, factor, context.staged) for factor in (product.a, product.b))
        copies = a, b

    if has_unwritten_elements(reduction) and reduction.epilogue:
        plan.launches.append(launches.create_finish_launch(create_empty_product(reduction), 0, context))
    elif has_unwritten_elements(reduction):
        plan.launches.append(launches.create_clear_launch(product.result))

    if context.multiplier == "thin" and not context.second_best and (launch := stencil.create_launch(product, context)):
        plan.launches.append(launch)
        return
    for part in split_phases(product, reduction, tensor_cores=vectors is not None):
        if context.multiplier == "thin":
            candidate = _select_candidate(thin.list_candidates(part, context), context.second_best)
            plan.launches.append(thin.create_launch(part, candidate, context))
        else:
            kernel = hopper if context.multiplier == "wgmma" else tiled
            candidate = _select_candidate(kernel.list_candidates(part, copies, context), context.second_best)
            plan.launches.append(kernel.create_launch(part, copies, candidate, context))
        if (splits := candidate.partition.splits) > 1:
            nbytes = splits * launches.count_partial_sums(part.sizes) * launches.SUM_BYTES
            plan.reserve_scratch(launches.PARTIAL_SUMS, nbytes)
            plan.launches.append(launches.create_finish_launch(part, splits, context))


def _select_candidate(candidates: Iterable[KernelCandidate], second_best: bool) -> KernelCandidate:
    """The candidate with the lowest estimate or, with `second_best`, the best one with another tile shape."""
    listed = list(candidates)
    best = min(listed, key=_BY_TIME)
    if not second_best:
        return best
    return min((other for other in listed if other.partition[:2] != best.partition[:2]), key=_BY_TIME, default=best)
