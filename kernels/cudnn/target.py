"""cuDNN through its backend API, without PyTorch. Each engine that supports a problem is an instance."""

from functools import partial

from miotriage.kit import DTYPES

from . import constants
from .constants import Note

FEATURES = {"mixed_layouts", "mixed_dtypes", "strided", "uneven_pad", "epilogue"}
ALIGNMENT = constants.ALIGNMENT


def instances(problem, device):
    if device.name != "cuda":
        yield "none", partial(reject_problem, f"cuDNN needs the cuda device, not {device.name}")
    elif reason := find_unsupported_property(problem):
        yield "none", partial(reject_problem, reason)
    else:
        yield from list_engines(problem)


def list_engines(problem):
    from .backend import RejectedError
    from .engines import create_plans
    from .graph import Graph

    # These engines round fp32 factors, which the problem does not allow; with tensor cores they solve a tf32 problem.
    excluded_notes = {Note.DOWN_CONVERT_INPUTS, *([Note.TENSOR_CORE] if problem.dtype == "fp32" else [])}
    try:
        graph = Graph(problem)
    except RejectedError as error:
        yield "none", partial(reject_problem, str(error))
        return
    for index, plan in create_plans(graph, excluded_notes):
        yield f"engine{index}", plan


def find_unsupported_property(problem):
    if problem.op == "conv" and "G" in (problem.layout[0], problem.y_layout[0]):
        return "cuDNN has no layout whose groups are outermost"
    if problem.op == "conv" and not problem.w_layout.startswith("N"):  # its engines ignore other strides
        return "cuDNN's filters have their channels first or last"
    if problem.y_dtype == "int8" or (DTYPES[problem.dtype].integer and problem.epilogue):
        return "cuDNN saturates int8 results and has no integer epilogue, but the problem's results wrap"
    if problem.compute:
        return "cuDNN has no narrower `compute` types"
    return None


def reject_problem(reason, problem, t, device):
    raise NotImplementedError(reason)
