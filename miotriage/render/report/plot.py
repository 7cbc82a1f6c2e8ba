"""Coordinates for the plot of speed-ups: old time on the x axis and speed-up on the y axis, both logarithmic."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from miotriage.render.report.view import Row
from miotriage.render.text import format_number

WIDTH, HEIGHT = 960, 340
LEFT, RIGHT, TOP, BOTTOM = 64, WIDTH - 16, 12, HEIGHT - 44
_SPEEDUP_TICKS = (1.02, 1.05, 1.1, 1.25, 1.5, 2, 3, 5, 10, 30, 100, 1000)
_TICK_GAP = 26


class Point(NamedTuple):
    x: int
    y: int
    whisker: tuple[int, int]
    row: Row


class Plot(NamedTuple):
    points: list[Point]
    x_ticks: list[tuple[int, str]]
    y_ticks: list[tuple[int, str]]
    baseline_y: int  # of the speed-up 1
    size: tuple[int, int] = (WIDTH, HEIGHT)
    frame: tuple[int, int, int, int] = (LEFT, RIGHT, TOP, BOTTOM)


def plot_speedups(rows: Sequence[Row]) -> Plot | None:
    timed = [(row.old_ms, row.speedup, row) for row in rows if row.old_ms and row.speedup]
    if not timed:
        return None
    min_ms, max_ms = min(ms for ms, _, _ in timed) / 1.6, max(ms for ms, _, _ in timed) * 1.6
    max_speedup = max(1.1, *(max(speedup, 1 / speedup) for _, speedup, _ in timed)) ** 1.15
    scale_x = _create_log_scale(min_ms, max_ms, LEFT, RIGHT)
    scale_y = _create_log_scale(1 / max_speedup, max_speedup, BOTTOM, TOP)
    # One point per 3x3 pixel cell bounds the page's size. The most severe rows are drawn last, on top.
    points_by_cell: dict[tuple[int, int, str], Point] = {}
    for ms, speedup, row in timed:
        low, high = row.speedup_interval or (speedup, speedup)
        point = Point(scale_x(ms), scale_y(speedup), (scale_y(low), scale_y(high)), row)
        points_by_cell.setdefault((point.x // 3, point.y // 3, row.outcome), point)
    steps = (1, 2, 5) if max_ms / min_ms < 1e4 else (1,)
    times = (step * 10.0**power for power in range(-7, 8) for step in steps)
    x_ticks = [(scale_x(ms), format_number(ms)) for ms in times if min_ms <= ms <= max_ms]
    return Plot(list(points_by_cell.values())[::-1], x_ticks, _list_speedup_ticks(scale_y, max_speedup), scale_y(1))


def _create_log_scale(low: float, high: float, start: int, end: int) -> Callable[[float], int]:
    return lambda value: round(start + (end - start) * math.log(min(max(value, low), high) / low, high / low))


def _list_speedup_ticks(scale_y: Callable[[float], int], max_speedup: float) -> list[tuple[int, str]]:
    ticks, previous = [(scale_y(1), "1")], scale_y(1)
    for value in _SPEEDUP_TICKS:
        if value < max_speedup and previous - scale_y(value) >= _TICK_GAP:
            previous = scale_y(value)
            ticks += [(scale_y(value), f"{value:g}"), (scale_y(1 / value), f"{1 / value:.2g}")]
    return ticks
