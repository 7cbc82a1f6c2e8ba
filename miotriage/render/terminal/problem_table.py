"""The table of problems that `parse` prints."""

from collections.abc import Sequence

from miotriage.problems import Case, Conv, Problem
from miotriage.problems.limits import list_index_overflows
from miotriage.render.text import format_count

_COLUMNS = "# op type layout n c m k input filter stride pad other huge name".split()
_MAX_ALIGNED_ROWS = 5000  # tabulate takes a millisecond for ten rows; longer tables are tab-separated


def format_problem_table(cases: Sequence[Case]) -> str:
    from tabulate import tabulate

    rows, flops = [], 0
    for number, case in enumerate(cases, 1):  # in one pass, while a problem's tensors are cached
        rows.append({"#": number, "name": case.name or "", **_format_cells(case)})
        flops += case.problem.flops
    columns = [column for column in _COLUMNS if any(row.get(column) for row in rows)]
    cells = [[str(row.get(column, "")) for column in columns] for row in rows]
    if len(cells) <= _MAX_ALIGNED_ROWS:
        table = tabulate(cells, columns, disable_numparse=True)
    else:
        table = "\n".join(map("\t".join, [columns, *cells]))
    total = f"{format_count(len(cases), 'problem')}, {flops / 1e9:,.3f} GFLOP"
    if huge := sum(bool(row["huge"]) for row in rows):
        total += f"; {huge:,} huge, where 32-bit counts or offsets overflow"
    return f"{table}\n{total}"


def _format_cells(case: Case) -> dict[str, object]:
    problem = case.problem
    other = [*_list_nondefault_options(problem), *([f"{case.weight} calls"] if case.weight != 1 else []), *case.solvers]
    cells: dict[str, object] = {
        "n": problem.n,
        "k": problem.k,
        "other": ", ".join(other),
        "huge": _describe_overflows(problem),
    }
    if isinstance(problem, Conv):
        return cells | {
            "op": problem.direction,
            "type": _join_unless_equal(problem.dtype, problem.w_dtype, problem.y_dtype),
            "layout": _join_unless_equal(problem.layout, problem.w_layout, problem.y_layout),
            "c": problem.c,
            "input": _format_sizes(problem.input),
            "filter": _format_sizes(problem.filter),
            "stride": _format_sizes(problem.stride),
            "pad": _join_unless_equal(_format_sizes(problem.pad), _format_sizes(problem.pad_end)),
        }
    return cells | {
        "op": "gemm",
        "type": _join_unless_equal(problem.dtype, problem.b_dtype, problem.y_dtype),
        "layout": "".join("NT"[trans] for trans in (problem.trans_a, problem.trans_b, problem.trans_y)),
        "m": problem.m,
    }


def _describe_overflows(problem: Problem) -> str:
    """Only each tensor's first overflow: a tensor above a limit in elements is above it in bytes too."""
    first = {overflow.tensor: overflow for overflow in reversed(list_index_overflows(problem))}
    return ", ".join(f"{name} >= 2^{each.power} {each.unit}" for name, each in reversed(first.items()))


def _list_nondefault_options(problem: Problem) -> list[str]:
    if isinstance(problem, Conv):
        labels = {
            f"{problem.groups} groups": problem.groups > 1,
            f"dilation {_format_sizes(problem.dilation)}": max(problem.dilation) > 1,
            "transposed": problem.transposed,
            f"output pad {_format_sizes(problem.output_pad)}": any(problem.output_pad),
            "bias gradient": problem.bias_gradient,
        }
    else:
        labels = {
            f"batch {problem.batch}": problem.batch > 1,
            f"strides {'/'.join(map(str, problem.row_strides))}": "strided" in problem.features,
        }
    if epilogue := problem.epilogue:
        labels |= {
            f"alpha {epilogue.alpha:g}": epilogue.alpha != 1,
            f"beta {epilogue.beta:g}": epilogue.beta != 1,
            f"{epilogue.bias} bias": epilogue.bias is not None,
            epilogue.activation: epilogue.activation != "none",
            "residual": epilogue.residual,
        }
    labels |= {
        f"multiplied as {' x '.join(problem.compute or ())}": problem.compute is not None,
        f"split-K {problem.split_k}": problem.split_k > 1,
        "64-bit indices": problem.index_bits == 64,
    }
    return [label for label, applies in labels.items() if applies]


def _format_sizes(sizes: Sequence[int]) -> str:
    return "x".join(map(str, sizes))


def _join_unless_equal(*values: str) -> str:
    return values[0] if len(set(values)) == 1 else "/".join(values)
