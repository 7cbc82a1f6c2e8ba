"""Groups failures by the properties that do not change with the shape."""

from collections.abc import Iterable

from miotriage.results.result import Result


def group_failures(results: Iterable[Result]) -> list[list[Result]]:
    """The failed `results` by signature, in order of first occurrence. Those that need earlier problems stay apart."""
    groups: dict[object, list[Result]] = {}
    for result in results:
        if result.failed:
            groups.setdefault((result.signature, result.detail.needs_earlier), []).append(result)
    return list(groups.values())
