"""Memory orders of convolution tensors. A filter's layout is spelt like an image's: NHWC stands for KYXC."""

from functools import cache

_SPATIAL = {1: "W", 2: "HW", 3: "DHW"}
SPATIAL_AXES = {1: ("column",), 2: ("row", "column"), 3: ("slice", "row", "column")}


def get_channels_first_layout(rank: int) -> str:
    return f"NC{_SPATIAL[rank]}"


def get_channels_last_layout(rank: int) -> str:
    return f"N{_SPATIAL[rank]}C"


def get_common_layouts(rank: int) -> tuple[str, ...]:
    return get_channels_first_layout(rank), get_channels_last_layout(rank)


@cache
def list_filter_layouts(rank: int) -> tuple[str, ...]:
    return (*get_common_layouts(rank), *(["CHWN"] if rank == 2 else []))


@cache
def list_image_layouts(rank: int) -> tuple[str, ...]:
    return (*list_filter_layouts(rank), "G" + get_channels_first_layout(rank), "G" + get_channels_last_layout(rank))


def compute_axis_order(layout: str, rank: int) -> list[int]:
    """The logical axes by decreasing stride. Layouts that begin with G have a logical axis for the group."""
    logical = ("NGC" if layout.startswith("G") else "NC") + _SPATIAL[rank]
    return [logical.index(letter) for letter in layout]
