"""Each distinct combination of a report's settings stays with its case."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from miotriage.formats import collector
from miotriage.formats.printing import format_case_command, format_cases
from miotriage.formats.reading import read_inputs
from miotriage.problems.settings import SOLVER, filter_variants, get_variants

COMMAND = "MIOpenDriver convfp16 -n 1 -c 2 -H 4 -W 4 -k 8 -y 3 -x 3 -F 1"
PROBLEM = "n: 1, c: 1, k: 1, input: [4, 4], filter: 1"
KEY = "8-8-8-3x3-8-8-8-2-1x1-1x1-1x1-0-NCHW-FP32-F"


def read_case(text):
    (case,) = read_inputs([text]).cases
    return case


def create_variant_set(variants):
    return {frozenset(variant.items()) for variant in variants}


CHOICES = {"MIOPEN_FIND_MODE": "12", "MIOPEN_DEBUG_A": ["0", "a;b"], "search": "1", SOLVER: "AB"}
VARIANTS = st.fixed_dictionaries({}, optional={name: st.sampled_from(values) for name, values in CHOICES.items()})


@given(st.lists(VARIANTS, min_size=1, max_size=4))
def test_every_combination_round_trips_through_yaml_and_the_reproducer(expected):
    lines = []
    for variant in expected:
        variables = [f"{name}='{value}'" for name, value in variant.items() if name.startswith("MIOPEN_")]
        flags = [f"{flag} {variant[name]}" for name, flag in (("search", "-s"), (SOLVER, "-S")) if name in variant]
        lines.append(" ".join([f"MIOPEN_LOG_LEVEL={len(lines)}", *variables, f"./{COMMAND}", *flags]))
    case = read_case("\n".join(lines))
    assert create_variant_set(get_variants(case)) == create_variant_set(expected)
    assert replace(read_case(format_cases([case], "yaml")), line=case.line) == case
    unpinned = create_variant_set(filter_variants(expected, exclude=[SOLVER]))
    assert create_variant_set(get_variants(read_case(format_case_command(case)))) == unpinned
    assert create_variant_set(get_variants(read_inputs(["\n".join(lines)]).remove_solver_pins().cases[0])) == unpinned


def test_echo_of_a_command_is_not_another_variant():
    case = read_case(f"$ MIOPEN_FIND_MODE=1 ./{COMMAND} -s 1\n{COMMAND} -s 1\n")
    assert get_variants(case) == [{"MIOPEN_FIND_MODE": "1", "search": "1"}]


def test_ckprofiler_options_are_printed():
    command = "ckProfiler gemm_universal 1 0 1 2 0 1 64 64 256 256 64 64 -1"
    case = read_case(command)
    assert get_variants(case) == [{"operation": "gemm_universal", "init": "2", "split_k": "-1"}]
    assert format_case_command(case) == format_cases([case], "ck").strip() == command


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        ("variants: [{LD_PRELOAD: x}]", "not 'LD_PRELOAD'"),
        ("variants: [{search: '1 -d x'}]", "search cannot be"),
        ("variants: {search: 1}", "must be a list"),
        ("variants: [{search: 1}], environment: {MIOPEN_FIND_MODE: 1}", "none has MIOPEN_FIND_MODE"),
        ("variants: [{search: 1}], solvers: [A]", "none has solver"),
    ],
)
def test_invalid_variants_are_rejected(keys, reason):
    (skipped,) = read_inputs([f"problems:\n- {{{PROBLEM}}}\n- {{{PROBLEM}, {keys}}}"]).skipped
    assert skipped.invalid
    assert reason in skipped.reason


def test_settings_past_the_limit_are_invalid(monkeypatch):
    monkeypatch.setattr(collector, "MAX_SETTINGS", 3)
    reading = read_inputs(["\n".join(f"{COMMAND} -S Solver{index}" for index in range(9))])
    assert [(skipped.invalid, "limit of 3" in skipped.reason) for skipped in reading.skipped] == [(True, True)]


@pytest.mark.parametrize(
    ("command", "is_invalid"),
    [
        ("ckProfiler gemm_splitk 1 0 1 1 0 0 64 64 64 -1 -1 -1 2", True),
        ("ckProfiler grouped_gemm 1 0 1 1 0 0 64 64 64 -1 -1 -1", True),
        ("ckProfiler grouped_conv_fwd_clamp 1 0 1 1 0 0 64 64 64", True),
        ("MIOpenDriver gemmfp64 -m 4 -n 4 -k 4", True),
        ("MIOpenDriver convfp64 -n 1 -c 4 -k 4", True),
        ("MIOpenDriver CBAInfer -n 1 -c 4 -k 4", True),
        ("MIOpenDriver bnorm -n 1 -c 4", False),
        (f"{KEY}_si_1024-64-8-1=Solver:1", True),
        (f"{KEY}_g2_cxTF32_so_1024-64-8-1_sw_72-9-3-1=Solver:1", True),
        (f"{KEY}_cxTF=Solver:1", True),
    ],
)
def test_convolution_or_gemm_that_is_not_run_is_invalid(command, is_invalid):
    reading = read_inputs([f"{COMMAND}\n{command}"])
    assert (len(reading.cases), [skipped.invalid for skipped in reading.skipped]) == (1, [is_invalid])


def test_tf32_key_is_the_problem_of_its_command():
    case = read_case(f"MIOpenDriver conv -n 2 -c 8 -H 8 -W 8 -k 8 -y 3 -x 3 -p 1 -q 1 -F 1 -M 0\n{KEY}_cxTF32=Solver:1")
    assert case.problem.dtype == "tf32"
