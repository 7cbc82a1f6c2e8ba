"""A script that replays a finding's launches with CuPy alone: templates/replay.py, with the finding's data in it."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from pprint import pformat
from typing import Any

from miotriage.formats.printing import format_problem_command
from miotriage.locations import PACKAGE
from miotriage.problems import DTYPES, Problem, Reduction
from miotriage.results.details import SYNCHRONIZATION_KINDS
from miotriage.results.recording import Recording
from miotriage.results.result import Result
from miotriage.results.verdict import Verdict

REPLAY = Path(__file__).resolve().parents[1] / "templates" / "replay.py"
_PATH_FLAGS = ("-I", "")  # the path after `-include` is a separate argument
# Each round has new data: a missing term can be zero, and a race need not occur.
_ROUNDS = {Verdict.MISMATCH: 10, Verdict.FLAKY: 200}


def format_replay_script(failure: Result, recording: Recording, *, is_intermittent: bool = False) -> str:
    problem, fault = failure.problem, failure.fault_detail
    alignments = dict.fromkeys(problem.tensors, recording.alignment) | dict.fromkeys(recording.scratch, 256)
    for name in alignments:
        while name == fault.tensor and not is_detectable_by_guard(
            failure, alignments[name], recording.scratch.get(name)
        ):
            alignments[name] //= 2
    namer = _PathNamer(recording.files)
    # Without tracing, these show only if they happen to change the output.
    may_miss = fault.kind in SYNCHRONIZATION_KINDS or fault.tensor in ("shared", "local")
    finding = {
        "problem": format_problem_command(problem),
        "verdict": failure.verdict.value,
        "seen": failure.detail.message,
        "side": "before" if fault.side == "before" else "after",
        "may_miss": may_miss,
        "rounds": _ROUNDS.get(Verdict.FLAKY if is_intermittent or may_miss else failure.verdict, 1),
        "real_data": (failure.detail.data or "").endswith("real"),
        "buffers": _describe_buffers(problem, recording, alignments),
        "steps": [namer.convert_step(step) for step in recording.steps],
        "includes": [namer.format_path(directory) for directory in recording.include_directories],
        "sums": [_describe_reduction(reduction) for reduction in problem.reductions]
        if failure.verdict in _ROUNDS or may_miss
        else [],
    }
    sources = "".join(
        _format_source_entry(namer.format_path(path), text) for path, text in sorted(recording.files.items())
    )
    head, body, tail = re.split(
        r"(?<=^FINDING: Record = ){}|(?<=^SOURCES: Record = ){}", REPLAY.read_text(encoding="utf-8"), flags=re.M
    )
    return f"{head}{pformat(finding, width=110, compact=True, sort_dicts=False)}{body}{{\n{sources}}}{tail}"


def is_detectable_by_guard(failure: Result, alignment: int, scratch_bytes: int | None = None) -> bool:
    """Always true for a write, which the poison detects."""
    detail = failure.fault_detail
    if (detail.access, detail.side) != ("read", "after") or not detail.bytes:
        return True
    tensor = failure.problem.tensors.get(detail.tensor or "")
    return bool(detail.bytes > -(tensor.nbytes if tensor else scratch_bytes or 0) % alignment)


def _describe_buffers(problem: Problem, recording: Recording, alignments: dict[str, int]) -> dict[str, dict[str, Any]]:
    buffers = {
        name: {
            "bytes": tensor.nbytes,
            "align": alignments[name],
            "role": "output" if tensor.written else "input",
            "dtype": tensor.dtype,
            "precision": min(DTYPES[each].precision for each in (tensor.dtype, *(problem.compute or ()))),
            "shape": tensor.shape,
            "strides": tensor.strides,
        }
        for name, tensor in problem.tensors.items()
    }
    scratch = {
        name: {"bytes": size, "align": alignments[name], "role": "scratch"} for name, size in recording.scratch.items()
    }
    return buffers | scratch


def _describe_reduction(reduction: Reduction) -> dict[str, Any]:
    fields = {name: tuple(value) if isinstance(value, tuple) else value for name, value in reduction._asdict().items()}
    dtype = DTYPES[reduction.result.dtype]
    epilogue = reduction.epilogue and dict(vars(reduction.epilogue))
    return fields | {
        "epilogue": epilogue,
        "largest": dtype.largest,
        "roundoff": 0 if dtype.integer else 2.0**-dtype.precision,
    }


def _format_source_entry(name: str, text: str) -> str:
    lines = "".join(f"        {line!r}\n" for line in text.splitlines(keepends=True) or [""])
    return f"    {name!r}: (\n{lines}    ),\n"


class _PathNamer:
    """Converts paths to names that keep the files' relative locations and omit the rest of the user's paths."""

    def __init__(self, files: Iterable[Path]) -> None:
        self._files = list(files)
        target_directories = [path.parent for path in self._files if not self._is_package_file(path)]
        self._root = Path(os.path.commonpath(target_directories or [PACKAGE]))

    def format_path(self, path: Path) -> str:
        if self._is_package_file(path):
            return str("miotriage" / path.relative_to(PACKAGE))
        # An include directory may be an ancestor of every file that was found through it.
        return os.path.normpath(Path("target", *self._root.parts[1:][-2:], os.path.relpath(path, self._root)))

    def convert_step(self, step: dict[str, Any]) -> dict[str, Any]:
        if "file" not in step:
            return step
        return step | {"file": self.format_path(step["file"]), "flags": list(map(self._convert_flag, step["flags"]))}

    def _convert_flag(self, flag: str) -> str:
        for start in _PATH_FLAGS:
            if flag.startswith(f"{start}/"):
                path = Path(flag.removeprefix(start)).resolve()
                is_embedded = any(file.is_relative_to(path) for file in self._files)
                return start + self.format_path(path) if is_embedded else flag
        return flag

    def _is_package_file(self, path: Path) -> bool:
        return path.is_relative_to(PACKAGE) and not path.is_relative_to(PACKAGE / "bundled")
