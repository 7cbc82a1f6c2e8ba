"""Results in the output formats of MIOpenDriver and ckProfiler, which users' scripts parse."""

from collections.abc import Iterator, Sequence

from miotriage.formats.miopen_labels import TIMING_LABELS, VERIFICATION_LABELS
from miotriage.problems import DTYPES, Conv, Problem
from miotriage.results.details import WorstElement
from miotriage.results.result import Result
from miotriage.results.verdict import WRONG_OUTPUT_VERDICTS, Verdict

_STATS_NAME = {"fwd": "fwd", "bwd_data": "bwdd", "bwd_weight": "bwdw"}
_STATS_COLUMNS = "stats: name, n, c, {sizes}, k, flopCnt, bytesRead, bytesWritten, GFLOPs, GB/s, timeMs"
_DIRECT, _IMPLICIT_GEMM = 1, 5  # MIOpen's numbers for these algorithms


def format_error_line(result: Result) -> str | None:
    """The line for standard error."""
    message = result.detail.message
    return {
        Verdict.FAULT: f"Memory access fault in {result.instance}: {message}",
        Verdict.HANG: f"GPU Hang in {result.instance}: {message}",
        Verdict.CRASH: f"{result.instance} crashed: {message}",
        Verdict.UNSUPPORTED: f"No suitable algorithm was found: {message}",
        Verdict.ERROR: f"Error: {message}",
    }.get(result.verdict)


def format_miopen_solutions(problem: Conv, names: Sequence[str]) -> Iterator[str]:
    yield f"{TIMING_LABELS[problem.direction]} Conv solutions available: {len(names)}"
    for index, name in enumerate(names):
        yield f"- id: {index + 1} algo: {_get_algorithm_id(name)}, time: -1 ms, ws: 0, name: {name}"


def format_miopen_results(
    results: Sequence[Result], names: Sequence[str], *, verify: bool, device: str
) -> Iterator[str]:
    """`results` are of one problem. As after a Find, the fastest instance is reported, unless one has failed."""
    problem = results[0].problem
    failed = next((result for result in results if result.failed), None)
    unjudged = next((result for result in results if not result.judged), None)
    reported = failed or unjudged or min(results, key=lambda result: result.ms or 0)
    direction = problem.direction if isinstance(problem, Conv) else "gemm"
    if reported.ms:
        yield from _format_miopen_timing(problem, reported, names)
    if reported.verdict in WRONG_OUTPUT_VERDICTS:
        operation = VERIFICATION_LABELS["bias" if reported.mismatch_detail.tensor == "bias" else direction]
        yield f"{operation} FAILED: {reported.mismatch_detail.count or 1} > 0"
        yield f"{reported.instance}: {reported.detail.message}"
    elif reported.verdict in (Verdict.FAULT, Verdict.CRASH, Verdict.HANG, Verdict.UNSUPPORTED):
        code = 8 if reported.verdict == Verdict.UNSUPPORTED else 7
        yield f"Run{'Forward' if direction in ('fwd', 'gemm') else 'Backward'}GPU() FAILED, rc = 0x{code}"
    elif reported.verdict == Verdict.PASS and verify and direction == "gemm":
        yield f"{VERIFICATION_LABELS[direction]} Verifies on CPU and GPU (err=0)"
    elif reported.verdict == Verdict.PASS and verify:
        reference = "CPU" if device == "cpu" else "GPU"
        for operation in (direction, "bias") if getattr(problem, "bias_gradient", False) else (direction,):
            yield f"{VERIFICATION_LABELS[operation]} Verifies OK on {reference} reference (0 < 1)"


def _format_miopen_timing(problem: Problem, result: Result, names: Sequence[str]) -> Iterator[str]:
    assert result.ms and result.instance
    if not isinstance(problem, Conv):
        yield f"GPU Kernel Time Gemm Elapsed: {result.ms:f} ms"
        return
    direction_label, name = TIMING_LABELS[problem.direction], result.instance
    number = names.index(name) + 1 if name in names else 0
    yield f"MIOpen {direction_label} Conv. Algorithm: {_get_algorithm_id(name)}, Solution: {number}/{name}"
    yield f"GPU Kernel Time {direction_label} Conv. Elapsed: {result.ms:f} ms (average)"
    written = sum(t.size * DTYPES[t.dtype].itemsize for t in problem.tensors.values() if t.written)
    sizes = (*problem.output, *problem.filter, problem.k)
    label = f"{_STATS_NAME[problem.direction]}-conv{'x'.join(map(str, problem.filter))}u{problem.stride[-2]}"
    counts = (problem.n, problem.c, *sizes, problem.flops, problem.bytes_moved - written, written)
    rates = f"{(result.detail.tflops or 0) * 1000:.0f}, {result.detail.gbps:.0f}, {result.ms:f}"
    yield _STATS_COLUMNS.format(sizes="do, ho, wo, z, y, x" if problem.rank == 3 else "ho, wo, y, x")
    yield f"stats: {label}, {', '.join(map(str, counts))}, {rates}"


def _get_algorithm_id(name: str) -> int:
    return _DIRECT if "direct" in name.lower() else _IMPLICIT_GEMM


def format_ck_instances(names: Sequence[str]) -> Iterator[str]:
    yield "Valid instances for this problem:"
    yield from (f"[{index}] {name}" for index, name in enumerate(names))
    yield f"Total: {len(names)} valid instances"


def format_ck_mismatch(result: Result) -> Iterator[str]:
    detail = result.mismatch_detail
    worst, count = detail.worst or WorstElement(), detail.count or 1
    index = ", ".join(map(str, worst.index))
    yield f"Error: Incorrect results! out[{index}] != ref[{index}]: {worst.got} != {worst.expected}"
    percentage = 100 * count / (detail.of or count)
    yield f"max err: {worst.absolute_error:g}, number of errors: {count}, {percentage:g}% wrong values"


def format_ck_performance(result: Result | None) -> str:
    """Without timing, ckProfiler prints a time of 0 and infinite rates."""
    ms, tflops, gbps = _format_performance(result)
    return f"{ms} ms, {tflops} TFlops, {gbps} GB/s, {result.instance if result else ''}"


def format_ck_best_result(operation: str, results: Sequence[Result], names: Sequence[str]) -> Iterator[str]:
    passed = [result for result in results if result.verdict == Verdict.PASS]
    best = min(passed, key=lambda result: result.ms or 0, default=None)
    problem = results[0].problem
    if operation in ("gemm", "gemm_universal") and not isinstance(problem, Conv):
        order = ("RowMajor", "ColumnMajor")
        strides = " ".join(f"Stride{name} = {step}" for name, step in zip("ABC", problem.row_strides, strict=True))
        yield (
            f"Best Perf for datatype = {problem.y_dtype.replace('fp', 'f')} ALayout = {order[problem.trans_a]} "
            f"BLayout = {order[problem.trans_b]} M = {problem.m} N = {problem.n} K = {problem.k} {strides} : "
            f"{format_ck_performance(best)}"
        )
    elif operation == "batched_gemm" or problem.epilogue:
        yield f"Best Perf: {format_ck_performance(best)}"
    else:
        yield "Best configuration parameters:"
        name = best and best.instance
        yield f"name: {name} (instance {names.index(name)})" if name in names else "name: "
        for key, value in zip(("avg_time", "tflops", "GB/s"), _format_performance(best), strict=True):
            yield f"{key}: {value}"


def _format_performance(result: Result | None) -> tuple[str, ...]:
    if not result:
        return "0", "0", "0"
    if not result.ms:
        return "0", "inf", "inf"
    return tuple(f"{value:g}" for value in (result.ms, result.detail.tflops, result.detail.gbps))
