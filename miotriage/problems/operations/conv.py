"""The `Operation` of convolutions."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from math import prod
from random import Random

from miotriage.problems import layouts
from miotriage.problems.base import cache_recent_results
from miotriage.problems.checks import InvalidProblemError
from miotriage.problems.conv import DIRECTIONS, IM2COL, Conv
from miotriage.problems.dtypes import DTYPES
from miotriage.problems.operations.base import (
    MAXIMUM_TERMS,
    Fields,
    MatrixView,
    Mutation,
    Operation,
    Term,
    TermKind,
    Trait,
    create_grid_terms,
    sample_axes,
)
from miotriage.problems.variables import AXIS_NAMES

_AXIS_FIELDS = ("input", "filter", "stride", "dilation", "pad", "pad_end", "output_pad")
_PAD_FIELDS = ("pad", "pad_end", "output_pad")
_NAMES_BY_AXIS = [[AXIS_NAMES[field][axis] for field in (*_AXIS_FIELDS, "output")] for axis in range(3)]


class ConvOperation(Operation[Conv]):
    second_dtype_field = "w_dtype"
    batch_parameter = "n"
    long_parameters = ("k", "c")
    scalable_tensors = ("y", "x", "w", IM2COL)
    zero_based_parameters = frozenset(name for field in _PAD_FIELDS for name in AXIS_NAMES[field])
    channel_parameters = ("c", "k")

    @staticmethod
    @cache_recent_results
    def get_parameters(problem: Conv) -> dict[str, int]:
        values = {"n": problem.n, "c": problem.c, "k": problem.k, "g": problem.groups}
        unused = {"pad_end": problem.pad_end == problem.pad, "output_pad": not problem.transposed}
        for field in _AXIS_FIELDS:
            if not unused.get(field):
                values.update(zip(AXIS_NAMES[field][-problem.rank :], getattr(problem, field), strict=True))
        return values

    def _create_problem(self, problem: Conv, values: dict[str, int], fields: Fields) -> Conv:
        """Channels are rounded up to a multiple of the groups, and the input is enlarged until the filter fits.

        If `values` has `Do`, `Ho` or `Wo`, the input becomes the smallest with that output.
        """
        axes = []
        for *required_names, end_name, extra_name, output_name in _NAMES_BY_AXIS[-problem.rank :]:
            size, taps, stride, dilation, pad = map(values.__getitem__, required_names)
            pad_end, output = values.get(end_name, pad), values.get(output_name)
            output_pad = min(values.get(extra_name, 0), stride - 1)
            overhang = dilation * (taps - 1) + 1 - pad - pad_end
            if problem.transposed:
                min_size = 1 - (overhang + output_pad - (output or 1)) // stride
            else:
                min_size = ((output or 1) - 1) * stride + overhang
            axes.append((max(min_size, 1 if output else size), taps, stride, dilation, pad, pad_end, output_pad))
        groups = values["g"]
        channels = {name: values[name] + -values[name] % groups for name in "ck"}
        per_axis = dict(zip(_AXIS_FIELDS, zip(*axes, strict=True), strict=True))
        return replace(problem, **{"n": values["n"], "groups": groups, **channels, **per_axis, **fields})

    def get_tiled_sizes(self, problem: Conv) -> dict[str, int]:
        """`c` and `k` count the channels of one group."""
        groups, image = problem.groups, self.get_axis_values(problem, "input")
        return {"n": problem.n, "c": problem.c // groups, "k": problem.k // groups, "g": groups, **image}

    def replace_tiled_sizes(self, problem: Conv, changes: Mapping[str, int]) -> Conv | None:
        sizes = self.get_tiled_sizes(problem) | dict(changes)
        return self.replace_parameters(problem, {**changes, "c": sizes["c"] * sizes["g"], "k": sizes["k"] * sizes["g"]})

    def get_axis_values(self, problem: Conv, field: str) -> dict[str, int]:
        return dict(zip(AXIS_NAMES[field][-problem.rank :], getattr(problem, field), strict=True))

    def get_direction(self, problem: Conv) -> str:
        return problem.direction

    def estimate_work(self, problem: Conv) -> int:
        # Called for thousands of candidates, so it does not build their tensors.
        inputs, outputs = problem.n * prod(problem.input), problem.n * prod(problem.output)
        weights = problem.k * problem.c // problem.groups * prod(problem.filter)
        nbytes = (inputs * problem.c + weights + outputs * problem.k) * DTYPES[problem.dtype].itemsize
        return 2 * weights * (inputs if problem.transposed else outputs) + 16 * nbytes

    def list_simplifications(self, problem: Conv) -> Iterator[Conv | None]:
        changes = list(self._list_common_simplifications(problem))
        changes += [{"w_layout": ""}, {"y_layout": ""}, {"bias_gradient": False}]
        changes += [{"transposed": False, "output_pad": ()}, {"w_layout": "", "y_layout": ""}]
        changes += [{"pad_end": ()}, {"pad": problem.pad_end}]
        if problem.rank != 2:
            changes.append(_compute_2d_fields(problem))
        return (_replace_fields(problem, fields) for fields in changes)

    def count_options(self, problem: Conv) -> int:
        options = [problem.transposed, problem.bias_gradient, problem.rank != 2, problem.pad != problem.pad_end]
        options += [problem.w_layout != problem.layout.removeprefix("G"), problem.y_layout != problem.layout]
        return sum(options)

    def list_mutations(self) -> list[Mutation[Conv]]:
        return [
            Mutation("stride_above_filter", 2, self._set_stride_above_filter),
            Mutation("pad_above_filter", 2, self._set_pad_above_filter),
            Mutation("other_window", 6, self._change_window),
            Mutation("same_tensors", 1, self._dilate_with_same_shapes),
            Mutation("groups", 3, self._change_groups),
            Mutation("other_layout", 2, self._change_layout),
            Mutation("other_direction", 1, self._change_direction),
        ]

    def _set_stride_above_filter(self, conv: Conv, rng: Random) -> Conv | None:
        taps = rng.choice((1, 1, 2, 3))
        return self._replace_window(conv, rng, filter=taps, stride=taps + rng.choice((1, 1, 2)), dilation=1)

    def _set_pad_above_filter(self, conv: Conv, rng: Random) -> Conv | None:
        return self._replace_window(conv, rng, pad=max(conv.span) + rng.choice((0, 1, 2)))

    def _change_window(self, conv: Conv, rng: Random) -> Conv | None:
        options = {
            "filter": (1, 2, 3, 4, 5, 7),
            "stride": (1, 2, 2, 3, 4),
            "dilation": (1, 2, 2, 3),
            "pad": (0, 0, 0, 1, 2),
        }
        fields = rng.sample(list(options), rng.choice((1, 2, 2, 4)))
        return self._replace_window(conv, rng, **{field: rng.choice(options[field]) for field in fields})

    def _replace_window(self, conv: Conv, rng: Random, **fields: int) -> Conv | None:
        axes = sample_axes(range(3 - conv.rank, 3), rng)
        changes = {AXIS_NAMES[field][axis]: value for field, value in fields.items() for axis in axes}
        return self.replace_parameters(conv, changes)

    def _dilate_with_same_shapes(self, conv: Conv, rng: Random) -> Conv | None:
        """Raises dilation and padding and keeps every shape, so that a cache keyed by shapes has a false hit."""
        if max(conv.filter) == 1:
            return None
        values = self.get_parameters(conv)
        changes: dict[str, int] = {}
        for axis in range(3 - conv.rank, 3):
            taps, dilation, pad = (AXIS_NAMES[field][axis] for field in ("filter", "dilation", "pad"))
            increment = 1 if values[taps] % 2 else 2
            changes |= {dilation: values[dilation] + increment, pad: values[pad] + increment * (values[taps] - 1) // 2}
        return self.replace_parameters(conv, changes)

    def _change_groups(self, conv: Conv, rng: Random) -> Conv | None:
        if rng.random() < 0.35:  # depthwise, with or without a channel multiplier
            return self.replace_parameters(conv, {"g": conv.c, "k": conv.c * rng.choice((1, 1, 2, 3))})
        return self.replace_parameters(conv, {"g": rng.choice((1, 2, 2, 3, 4, 8, 32))})

    def _change_layout(self, conv: Conv, rng: Random) -> Conv | None:
        weighted = 8 * layouts.get_common_layouts(conv.rank) + layouts.list_image_layouts(conv.rank)
        layout = rng.choice([layout for layout in weighted if layout != conv.layout])
        return self.replace_parameters(conv, {}, layout=layout, w_layout="", y_layout="")

    def _change_direction(self, conv: Conv, rng: Random) -> Conv | None:
        return _replace_fields(conv, {"direction": rng.choice([name for name in DIRECTIONS if name != conv.direction])})

    def list_traits(self, problem: Conv) -> list[Trait]:
        traits: list[Trait] = [("layout", problem.layout), ("grouped", problem.groups > 1)]
        axes = zip(problem.filter, problem.span, problem.stride, problem.dilation, problem.pad, strict=True)
        for axis, (taps, span, stride, dilation, pad) in enumerate(axes):
            traits += [("filter", axis, taps), ("stride", axis, stride), ("dilation", axis, dilation)]
            traits += [("pad", axis, min(pad, 3)), ("window", stride > span, pad >= span, stride > 1, dilation > 1)]
        return traits + [(field, len(set(getattr(problem, field)))) for field in _AXIS_FIELDS[:5]]

    def compute_derived_sizes(self, problem: Conv) -> dict[str, int]:
        return {"pixels": prod(problem.input if problem.transposed else problem.output)}

    def get_matrix_view(self, problem: Conv, tensor: str) -> MatrixView:
        positions = ["n", *AXIS_NAMES["input"][-problem.rank :]]
        if tensor == "w":
            return MatrixView(["k"], "c", positions)
        if tensor == "y" or (tensor == IM2COL and problem.transposed):
            return MatrixView(positions, "k", ["c"])
        return MatrixView(positions, "c", ["k"])

    def list_rule_terms(self, problems: Sequence[Conv]) -> Iterator[Term]:
        ranks = {problem.rank for problem in problems}
        # In two dimensions the products are written with MIOpenDriver's letters.
        pixels, outputs, taps = ("H*W", "Ho*Wo", "y*x") if ranks == {2} else ("in_pixels", "out_pixels", "taps")
        sizes: dict[str, float] = {"n": 0, "c": 0, "k": 0, "g": 0, "c//g": 1, "k//g": 1, pixels: 2, outputs: 2, taps: 2}
        sizes |= {f"n*{outputs}": 2.5, f"n*{pixels}": 2.7, f"c*{taps}": 2.5, f"k*{taps}": 3}
        sizes |= {f"c//g*{taps}": 3, f"k//g*{taps}": 3.5, f"n*c*{pixels}": 2.3, f"n*k*{outputs}": 2.2}
        sizes |= {f"k*c*{taps}": 2.4, f"k*c//g*{taps}": 2.9, f"c*{pixels}": 4, f"k*{outputs}": 4}
        sizes |= {"n*c": 4, "n*k": 4, "c*k": 4, f"c*{taps}*{outputs}": 5, "im2col_size": 5}
        sizes |= {"x_bytes": 3.5, "w_bytes": 3.5, "y_bytes": 3.5}
        yield from (Term(text, "size", cost) for text, cost in sizes.items())
        yield from MAXIMUM_TERMS
        yield from (Term(text, "relation", 2.5) for text in ("c ? k", "g ? c", "g ? k"))
        yield from (Term(f"{height} ? {width}", "relation", 2.5) for _, height, width in list(AXIS_NAMES.values())[:6])
        per_axis: list[tuple[str, TermKind, float]] = [
            *((f"{{{field}}}", "size", 0) for field in ("input", "filter", "stride", "dilation", "pad")),
            ("{output}", "size", 0.3),
            ("{pad_end}", "size", 1),
            ("{output_pad}", "size", 1),
            ("{input} + 2*{pad}", "size", 4),
            ("{dilation}*({filter} - 1) + 1", "size", 5),
            ("{input} % {stride}", "amount", 3),
            ("{filter} % {stride}", "amount", 4),
            ("{pad} % {stride}", "amount", 4),
            ("{dilation} % {stride}", "amount", 4),
            ("({input} + 2*{pad} - {filter}) % {stride}", "amount", 4),
            ("({input} + 2*{pad} - {dilation}*({filter} - 1) - 1) % {stride}", "amount", 5),
            ("{filter} ? {stride}", "relation", 1),
            ("{pad} ? {filter}", "relation", 2),
            ("2*{pad} + 1 ? {filter}", "relation", 4),
            ("{input} ? {filter}", "relation", 2.5),
            ("{input} ? {stride}", "relation", 3),
            ("{input} ? {output}", "relation", 3),
            ("{stride} ? {dilation}", "relation", 3),
            ("{pad} ? {pad_end}", "relation", 3),
        ]
        for template, kind, cost in per_axis:
            for axis in range(3 - max(ranks), 3):
                yield Term(
                    template.format(**{field: names[axis] for field, names in AXIS_NAMES.items()}), kind, cost, template
                )
        # The result as a matrix, which implicit GEMM kernels partition into one tile per block.
        matrices = {"fwd": (f"n*{outputs}", "k"), "bwd_data": (f"n*{pixels}", "c"), "bwd_weight": ("k", f"c*{taps}")}
        yield from create_grid_terms(*matrices[problems[0].direction])

    def format_rule_scope(self, problem: Conv) -> str:
        return f"direction == {problem.direction!r}"

    def compute_variant_key(self, problem: Conv) -> tuple[object, ...]:
        return problem.dtype, problem.layout, problem.transposed, problem.epilogue, problem.features, problem.index_bits

    def list_layout_changes(self, problem: Conv, known_problems: Iterable[Conv]) -> list[Fields]:
        known = {conv.layout for conv in known_problems if conv.rank == problem.rank}
        others = sorted({*layouts.get_common_layouts(problem.rank), *known} - {problem.layout})
        return [{"layout": layout, "w_layout": "", "y_layout": ""} for layout in others]

    def compute_realistic_sizes(self, problem: Conv) -> dict[str, int]:
        """An input at least as large as the dilated filter and the stride."""
        sizes = map(max, problem.input, problem.span, problem.stride)
        return {} if problem.transposed else dict(zip(AXIS_NAMES["input"][-problem.rank :], sizes, strict=True))


def _replace_fields(conv: Conv, fields: Fields) -> Conv | None:
    try:
        return replace(conv, **fields)
    except InvalidProblemError:
        return None


def _compute_2d_fields(conv: Conv) -> Fields:
    """Drops the depth of a 3-D convolution; adds a height of 1 to a 1-D one."""
    axes = {field: (0 if field in _PAD_FIELDS else 1, *getattr(conv, field))[-2:] for field in _AXIS_FIELDS}
    spatial = "DHW"[-conv.rank :]
    return axes | {name: getattr(conv, name).replace(spatial, "HW") for name in ("layout", "w_layout", "y_layout")}
