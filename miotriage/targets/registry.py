"""The kinds of target. A new kind is a subpackage whose `spec.py` subclasses `TargetSpec`, and a row here."""

from typing import NamedTuple


class TargetKind(NamedTuple):
    prefix: str  # of the argument of --target
    package: str
    spec_class: str


TARGET_KINDS = (
    TargetKind("driver:", "driver", "DriverSpec"),
    TargetKind("", "python", "PythonSpec"),  # the default, so it stays last
)


def find_kind(text: str) -> TargetKind:
    return next(kind for kind in TARGET_KINDS if text.startswith(kind.prefix))
