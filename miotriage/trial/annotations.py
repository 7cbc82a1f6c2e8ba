"""The values that a target passes to `device.note`, for the detail of a failure."""

import json
from collections.abc import Callable, Mapping
from typing import Any

_MAX_BYTES = 16 << 10  # they share the watchdog's memory with the list of buffers


class TrialAnnotations:
    def __init__(self) -> None:
        self.values: dict[str, Any] = {}
        self.deferred: dict[str, Callable[[], Any]] = {}

    def add_values(self, values: Mapping[str, Any]) -> None:
        text = json.dumps(self.values | {key: value for key, value in values.items() if not callable(value)})
        if len(text) > _MAX_BYTES:
            raise ValueError(f"device.note takes {_MAX_BYTES} bytes of JSON in all, not {len(text)}")
        self.values = json.loads(text)
        self.deferred = {key: value for key, value in (self.deferred | dict(values)).items() if callable(value)}

    def evaluate_deferred(self) -> None:
        for key, compute_value in list(self.deferred.items()):
            self.add_values({key: compute_value()})
