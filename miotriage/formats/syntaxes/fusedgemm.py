"""The benchmark cases of ONNX Runtime's FusedGemm: Y = activation(alpha * A * B + beta * C)."""

import math
from typing import Any

from miotriage.formats.collector import Collector
from miotriage.formats.invocation import InvalidCommand, format_excerpt
from miotriage.formats.scanner.arithmetic import evaluate_expression
from miotriage.formats.scanner.yaml_document import YamlMap, convert_number
from miotriage.problems import DTYPES, Case, Distribution, Epilogue, Gemm, InvalidProblemError
from miotriage.problems.checks import require_condition, require_integers, require_one_of
from miotriage.problems.epilogue import ACTIVATIONS

_DTYPES = {"float32": "fp32", "float16": "fp16", "bfloat16": "bf16"}
_ACTIVATIONS = {name.title().replace("_", ""): name for name in ACTIVATIONS if name != "none"}
_KEYS = ("name", "preset", "vars", "attrs", "inputs", "outputs", "bench", "provenance")
_PARAMETERS = ("activation_alpha", "activation_beta")
_ATTRIBUTES = ("transA", "transB", "alpha", "beta", "activation", *_PARAMETERS, "activation_gamma")
_METRICS = {"gflops": "flops", "bandwidth": "bytes_moved"}  # despite their names, amounts per run


def parse_case(entry: YamlMap, collector: Collector) -> Case:
    """Adds the notes of a valid case to `collector`. Raises InvalidProblemError or DocumentError."""
    notes: list[str] = []
    try:
        case = _create_case(entry, notes)
    except InvalidProblemError as error:
        raise InvalidProblemError(f"case {format_excerpt(entry.get('name'))}: {error}") from None
    for note in notes:
        collector.add_note(note, entry.line)
    return case


def _get_section(
    parent: YamlMap, key: str, keys: tuple[str, ...] | None = None, required: tuple[str, ...] = ()
) -> YamlMap:
    section = parent.get(key, YamlMap(parent.source, parent.line))
    require_condition(isinstance(section, YamlMap), f"{key} must be an object")
    section.check_keys(keys or section, required)
    return section


def _create_case(entry: YamlMap, notes: list[str]) -> Case:
    # Unknown keys are allowed in this external format, unless one may be a misspelled `attrs`.
    entry.check_keys(entry if "attrs" in entry else _KEYS)
    inputs = _get_section(entry, "inputs", ("A", "B", "C"), required=("A", "B"))
    outputs = _get_section(entry, "outputs", ("Y",))
    tensors = {
        name: _get_section(side, name, required=("shape", "dtype")) for side in (inputs, outputs) for name in side
    }
    for name, tensor in tensors.items():
        require_one_of(f"the dtype of {name}", tensor["dtype"], _DTYPES)
        require_condition(isinstance(tensor["shape"], list), f"the shape of {name} must be a list")
        tensor["shape"] = list(convert_number(tensor["shape"]))
        require_integers(f"a size of {name}", *tensor["shape"])
    gemm = _create_gemm(tensors, _get_section(entry, "attrs", _ATTRIBUTES), notes)
    data = {
        tensor_name: create_distribution(spec.get("dist", "normal"), spec.get("seed", 0), spec.get("scale", 1))
        for name, tensor_name in (("A", "a"), ("B", "b"), ("C", "bias"))
        if tensor_name in gemm.tensors and (spec := tensors[name])
    }
    labels: dict[str, Any] = {key: str(entry[key]).strip() for key in ("name", "preset") if entry.get(key) is not None}
    return Case(gemm, entry.source, entry.line, data=data, **labels, **_evaluate_metrics(entry, tensors, notes))


def _create_gemm(tensors: dict[str, YamlMap], attributes: YamlMap, notes: list[str]) -> Gemm:
    a, b = tensors["A"]["shape"], tensors["B"]["shape"]
    require_condition(len(a) == len(b) == 2, "A and B must be matrices")
    attributes.update({key: convert_number(value) for key, value in attributes.items()})
    for name in ("transA", "transB"):
        require_one_of(name, attributes.get(name, 0), (0, 1))
    trans_a, trans_b = bool(attributes.get("transA")), bool(attributes.get("transB"))
    (m, k), (inner, n) = a[::-1] if trans_a else a, b[::-1] if trans_b else b
    require_condition(k == inner, f"A has K = {k}, but B has K = {inner}")
    result = tensors.get("Y", {"shape": [m, n], "dtype": tensors["A"]["dtype"]})
    require_condition(
        result["shape"] == [m, n], f"Y must have the shape [{m}, {n}], not {format_excerpt(result['shape'])}"
    )
    bias = None
    if "C" in tensors and attributes.get("beta") != 0:
        require_condition(tensors["C"]["dtype"] == result["dtype"], "C must have the type of Y")
        bias = _get_bias_kind(tuple(tensors["C"]["shape"]), m, n)
    return Gemm(
        dtype=_DTYPES[tensors["A"]["dtype"]],
        b_dtype=_DTYPES[tensors["B"]["dtype"]],
        y_dtype=_DTYPES[result["dtype"]],
        m=m,
        n=n,
        k=k,
        trans_a=trans_a,
        trans_b=trans_b,
        epilogue=_create_epilogue(attributes, bias, notes),
    )


def _get_bias_kind(shape: tuple[int, ...], m: int, n: int) -> str:
    kinds = {(m, n): "full", (m, 1): "row", (1, n): "channel", (n,): "channel"}  # later keys override if m or n is 1
    kinds |= dict.fromkeys([(), (1,), (1, 1)], "scalar")
    require_condition(shape in kinds, f"C, of shape {format_excerpt(list(shape))}, does not broadcast to [{m}, {n}]")
    return kinds[shape]


def _create_epilogue(attributes: YamlMap, bias: str | None, notes: list[str]) -> Epilogue:
    name = attributes.get("activation")
    if name:
        name = next((known for known in _ACTIVATIONS if known.lower() == str(name).strip().lower()), name)
        require_one_of("activation", name, _ACTIVATIONS)
    activation = _ACTIVATIONS[name] if name else "none"
    for parameter, default in zip(_PARAMETERS, ACTIVATIONS[activation], strict=False):
        if parameter not in attributes:
            notes.append(f"{name} has no {parameter}; ONNX's default, {default}, is assumed")
    numbers = {key: attributes[key] for key in ("alpha", "beta", *_PARAMETERS) if key in attributes}
    return Epilogue(bias=bias, activation=activation, **numbers)


def _evaluate_metrics(entry: YamlMap, tensors: dict[str, YamlMap], notes: list[str]) -> dict[str, Any]:
    names = {
        "args": _get_section(entry, "vars"),
        "shapes": {name: tuple(tensor["shape"]) for name, tensor in tensors.items()},
        "numel": lambda shape: math.prod(map(int, shape)),
        "dtypeBytes": lambda dtype: DTYPES[_DTYPES[dtype]].itemsize,
    }
    amounts: dict[str, int | None] = {}
    listed = _get_section(entry, "bench").get("metrics")
    for metric in listed if isinstance(listed, list) else ():
        if isinstance(metric, dict) and str(metric.get("type")) in _METRICS:
            try:
                amount = evaluate_expression(str(metric.get("value")), names)
            except InvalidCommand as error:
                notes.append(f"{error}; rates use miotriage's own count")
            else:
                amounts.setdefault(_METRICS[metric["type"]], amount if amount > 0 else None)
    return amounts


def create_distribution(kind: Any = "normal", seed: Any = 0, scale: Any = 1.0) -> Distribution:
    seed, scale = convert_number(seed), convert_number(scale)
    require_one_of("the distribution", kind, ("normal", "uniform"))
    require_integers("seed", seed, minimum=0, maximum=2**63 - 1)
    require_condition(
        type(scale) in (int, float) and 0 < scale < math.inf, f"scale must be above 0, not {format_excerpt(scale)}"
    )
    return Distribution(kind, seed, float(scale))
