import pytest

from miotriage.errors import UsageError

PROFILE = """\
#!/bin/bash
DRIVER="../bin/ckProfiler"
OP=$1
TYPE=$2
  M=${10}
# $DRIVER gemm 1 0 1 1 0 1 9 9 9 -1 -1 -1
$DRIVER $OP $TYPE 0 $VERIFY $INIT 0 1 $M 4 5 -1 -1 -1  # was 8
$DRIVER $OP $TYPE 0 $VERIFY $INIT 0 1 $M 6 7 -1 -1 -1
"""


def test_only_variables_that_change_the_problem_need_a_value(read_problems):
    found = read_problems(PROFILE, OP="gemm", TYPE="1", M="3")
    assert [(gemm.dtype, gemm.m, gemm.n, gemm.k) for gemm in found] == [("fp16", 3, 4, 5), ("fp16", 3, 6, 7)]
    assert read_problems(PROFILE, **{"1": "gemm", "2": "1", "10": "3"}) == found
    assert read_problems(PROFILE.replace('"../bin/ckProfiler"', "$PROFILER"), OP="gemm", TYPE="1", M="3") == found


@pytest.mark.parametrize("script", [PROFILE, PROFILE.replace("DRIVER=", "OTHER=")])
def test_the_message_lists_the_options_needed(read_text, script):
    with pytest.raises(UsageError, match=r"input.txt:7: .* add --set OP=VALUE --set TYPE=VALUE --set M=VALUE$"):
        read_text(script)


@pytest.mark.parametrize(
    ("script", "variables", "sizes"),
    [
        ("N=2\nconv -F 1 -n $N", {}, [(2, 3)]),
        ("N=2\nconv -F 1 -n $N", {"N": "5"}, [(5, 3)]),
        ('$ export N=2 C=4; conv -F 1 -n "$N" -c ${C}', {}, [(2, 4)]),
        ("N=${1:-7}\nC=$((N * 2 + 1))\nconv -F 1 -n $N -c $C", {}, [(7, 15)]),
        ('RUN="bin/MIOpenDriver conv -n 2"\n$RUN -F 1 -c 5\n', {}, [(2, 5)]),
        ('UNUSED="bin/MIOpenDriver conv -n 2 -F 1"\n', {}, [(2, 3)]),
        ("log=$(MIOpenDriver conv -n 2 -F 1)\n", {}, [(2, 3)]),
        (
            "for n in 1 2; do for c in {3..4}; do conv -F 1 -n $n -c $c; done; done",
            {},
            [(1, 3), (1, 4), (2, 3), (2, 4)],
        ),
        ("for n in $(seq 1 2 3)\ndo\n  conv -F 1 -n $n\ndone\nconv -F 1 -n 9", {}, [(1, 3), (3, 3), (9, 3)]),
        ('all=("-n 1" "-n 2 -c 5")\nfor one in "${all[@]}"; do\n  conv $one -F 1\ndone', {}, [(1, 3), (2, 5)]),
        ("for n in 1 2; do conv -F 1 -n $n; done", {"n": "8"}, [(8, 3)]),
        ("for n in {3..2}; do conv -F 1 -n $n; done", {}, [(3, 3), (2, 3)]),
        ('A="-n 2"\nA+=" -c 5"\nconv -F 1 $A', {}, [(2, 5)]),
        ('all=(1)\nall+=(2 4)\nfor n in "${all[@]}"; do conv -F 1 -n $n; done', {}, [(1, 3), (2, 3), (4, 3)]),
        ("for example in this case\nconv -F 1 -n 2", {}, [(2, 3)]),
        ("```\n#!/bin/sh\n# conv -F 1 -n 1\n```\n# conv -F 1 -n 2", {}, [(2, 3)]),
    ],
)
def test_variables_and_loops(read_problems, script, variables, sizes):
    assert [(conv.n, conv.c) for conv in read_problems(script, **variables)] == sizes


@pytest.mark.parametrize(
    "change",
    ['if [ "$1" = big ]; then\n  N=256\nfi', "((N++))", "let N*=2", "read -r N", '[ -n "$BIG" ] && N=256'],
)
def test_variable_with_unknown_value_must_be_set(read_text, change):
    with pytest.raises(UsageError, match="--set N="):
        read_text(f"N=1\n{change}\nconv -n $N")


@pytest.mark.parametrize("step", ["N=$((N * 2))", "((N++))", "let N*=2"])
@pytest.mark.parametrize("start", ["while [ $N -lt 9 ]; do", "until [ $N -gt 9 ]\ndo"])
def test_variable_that_a_while_loop_changes_must_be_set(read_text, start, step):
    script = f"N=1\nC=5\n{start}\n  conv -F 1 -n $N -c $C\n  {step}\ndone\nconv -F 1 -n 9"
    assert ["--set N=" in entry.reason for entry in read_text(script).skipped] == [True]
    assert [(case.problem.n, case.problem.c) for case in read_text(script, N="4").cases] == [(4, 5), (9, 3)]


@pytest.mark.parametrize("calls", ["f\nN=2\nf", "for N in 1 2; do f; done"])
def test_variable_that_changes_between_function_calls_is_invalid(read_text, read_problems, calls):
    definition = "N=1\nf() {\n  conv -F 1 -n ${N}\n}\n"
    assert [(entry.line, "--set N=" in entry.reason) for entry in read_text(definition + calls).skipped] == [(3, True)]
    assert [conv.n for conv in read_problems(definition + calls, N="7")] == [7]
    assert [conv.n for conv in read_problems(definition + "OTHER=2\nf")] == [1]


def test_miopen_variable_with_unknown_value_is_kept_as_a_reference(read_text):
    (case,) = read_text('if [ -n "$X" ]; then\n  export MIOPEN_FIND_MODE=1\nfi\nconv -F 1 -n 2').cases
    assert case.environment == {"MIOPEN_FIND_MODE": "${MIOPEN_FIND_MODE}"}


def test_number_of_miopen_variables_is_limited(read_text):
    with pytest.raises(UsageError, match=r"input.txt:1001: .*limit of 1,000 MIOPEN_"):
        read_text("".join(f"export MIOPEN_OPTION_{index}=1\n" for index in range(1001)))


def test_nothing_is_executed(read_text, tmp_path):
    marker = tmp_path / "ran"
    reading = read_text(f"#!/bin/sh\nN=$(touch {marker})\nconv -n 1 -c `touch {marker}`\nconv -F 1 -n 2")
    assert (len(reading.cases), len(reading.skipped), marker.exists()) == (1, 1, False)


@pytest.mark.parametrize(
    "script",
    [
        "for a in {1..2000}; do for b in {1..2000}; do conv -n 1; done; done",
        "for a in {1..999999999}; do conv -n 1; done",
        "for a in 1; do\n" * 100 + "done\n" * 100,
        "A=" + "x" * 60_000 + "\necho " + "$A" * 1000,
    ],
    ids=["product", "range", "depth", "expansion"],
)
def test_script_that_exceeds_a_limit_is_rejected(read_text, script):
    with pytest.raises(UsageError, match="limit of"):
        read_text(script)
