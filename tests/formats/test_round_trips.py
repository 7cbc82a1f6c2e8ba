from dataclasses import replace

import pytest
import strategies
import yaml
from hypothesis import given
from hypothesis import strategies as st

from miotriage.formats.invocation import NotRepresentableError
from miotriage.formats.printing import format_cases, format_problem_command
from miotriage.formats.reading import list_bundled_sets, read_inputs
from miotriage.formats.registry import list_output_formats
from miotriage.problems import DTYPES, Case, Conv, Distribution, Epilogue, Gemm, layouts
from miotriage.problems.epilogue import ACTIVATIONS, BIAS_KINDS

CONV = Conv(n=1, c=2, k=2, input=(5, 5), filter=(3, 3))


# Most arbitrary problems have no command, so each command syntax also gets problems that it must represent.
COMMON = {"dtype": "fp16", "epilogue": None, "split_k": 1, "index_bits": 32}
PLAIN_CONV = {"input": (9, 11), "filter": (3, 2), "bias_gradient": False, "w_layout": "NHWC", "y_layout": "NHWC"}
REPRESENTABLE = {
    "miopen": strategies.convs(**COMMON, **PLAIN_CONV, layout="NCHW", pad_end=())
    | strategies.gemms(**COMMON, row_strides=(), batch_strides=()),
    "ck": strategies.convs(**COMMON, **PLAIN_CONV, layout="NHWC", transposed=False)
    | strategies.gemms(**COMMON, trans_y=False, batch_strides=()),
    "yaml": strategies.problems(),
}


def parse_problems(text):
    parsed = read_inputs([text])
    assert parsed.skipped == []
    return [case.problem for case in parsed.cases]


@given(st.lists(strategies.problems(), min_size=1, max_size=3, unique=True))
def test_one_line_command_round_trips_as_an_argument_and_in_prose(problems):
    commands = [format_problem_command(problem) for problem in problems]
    assert [parse_problems(command) for command in commands] == [[problem] for problem in problems]
    assert parse_problems("".join(f"- `{command}` fails\n" for command in commands)) == problems


@pytest.mark.parametrize("syntax", list_output_formats())
@given(data=st.data())
def test_representable_problems_round_trip(syntax, data):
    problems = data.draw(st.lists(REPRESENTABLE[syntax], min_size=1, max_size=3, unique=True))
    assert parse_problems(format_cases([Case(problem) for problem in problems], syntax)) == problems


@pytest.mark.parametrize("syntax", list_output_formats())
@given(problem=strategies.problems())
def test_any_problem_round_trips_or_is_rejected(syntax, problem):
    try:
        text = format_cases([Case(problem)], syntax)
    except NotRepresentableError as error:
        assert syntax != "yaml" and "cannot express" in str(error)
    else:
        assert parse_problems(text) == [problem]


def test_the_command_is_the_one_that_miopen_logs():
    assert format_problem_command(replace(CONV, direction="bwd_weight")) == (
        "MIOpenDriver conv -n 1 -c 2 -H 5 -W 5 -k 2 -y 3 -x 3 -p 0 -q 0 -u 1 -v 1 -l 1 -j 1 -m conv -g 1 -F 4"
    )


@pytest.mark.parametrize(
    ("syntax", "problem", "name"),
    [
        ("miopen", replace(CONV, pad_end=(1, 0)), "uneven padding"),
        ("miopen", replace(CONV, split_k=2), "split_k = 2"),
        ("miopen", replace(CONV, layout="GNHWC"), "layout = GNHWC"),
        ("miopen", replace(CONV, epilogue=Epilogue(activation="relu")), "epilogue"),
        ("miopen", Conv(n=1, c=1, k=1, input=(4,), filter=(1,)), "1-D"),
        ("miopen", Gemm(m=2, n=2, k=2, row_strides=(4, 2, 2)), "row_strides"),
        ("ck", replace(CONV, transposed=True), "transposed"),
        ("ck", replace(CONV, layout="CHWN"), "layouts CHWN"),
        ("ck", replace(CONV, dtype="int8", w_dtype="int8", y_dtype="int32"), "int32"),
        ("ck", replace(CONV, direction="bwd_data", bias_gradient=True), "bias_gradient"),
        ("ck", Gemm(m=2, n=2, k=2, epilogue=Epilogue(alpha=2)), "epilogue"),
    ],
)
def test_error_names_the_unrepresentable_field(syntax, problem, name):
    with pytest.raises(NotRepresentableError, match=f"list.txt:7: .*cannot express.*{name}"):
        format_cases([Case(problem, "list.txt", 7)], syntax)


@pytest.mark.parametrize("name", ["plain", "no", "007", "1e3", 'a: "b", {c} # d\\', "two\nlines\x1b", "größe 😀"])
def test_yaml_keeps_all_of_a_case(read_text, name):
    extras = {"environment": {"MIOPEN_FIND_MODE": "1"}, "solvers": ("11", "A<6-3>"), "flops": 5, "bytes_moved": 6}
    case = Case(CONV, "input.txt", 3, name, "model", 4, data={"w": Distribution("uniform", 3, 1e-7)}, **extras)
    text = format_cases([case], "yaml")
    assert read_text(text).cases == [case]
    assert yaml.safe_load(text)["problems"][0]["name"] == name


def test_bundled_sets_are_complete():
    readings = {name: read_inputs([name]) for name in list_bundled_sets()}
    assert not any(reading.skipped or reading.notes for reading in readings.values())
    sizes = {"ssd_fp16": 261, "resnet50": 24, "batched_gemm": 16, "fusedgemm": 27}
    assert {name: len(readings[name].cases) for name in sizes} == sizes
    assert sum(case.weight for case in readings["resnet50"].cases) == 49


def test_coverage_set_has_every_type_layout_and_epilogue():
    problems = [case.problem for case in read_inputs(["coverage"]).cases]
    epilogues = [problem.epilogue for problem in problems if problem.epilogue]
    assert {tensor.dtype for problem in problems for tensor in problem.tensors.values()} == set(DTYPES)
    every_layout = {layout for rank in (1, 2, 3) for layout in layouts.list_image_layouts(rank)}
    assert {problem.layout for problem in problems if problem.op == "conv"} == every_layout
    assert {epilogue.activation for epilogue in epilogues} == set(ACTIVATIONS)
    assert {epilogue.bias for epilogue in epilogues} == {None, *BIAS_KINDS}
    assert max(problem.flops for problem in problems) < 1e6
