import json
from dataclasses import replace

import pytest

from miotriage.cli.dispatch import dispatch_command
from miotriage.errors import UsageError
from miotriage.formats.reading import read_inputs
from miotriage.formats.scanner.yaml_document import load_yaml
from miotriage.problems import Conv, Gemm

GOOD = "{n: 1, c: 2, k: 3, input: [4, 4], filter: 1}"
SET = """\
# Written by hand.
version: 1
defaults: {dtype: fp16, layout: NHWC}
problems:
  - &stem
    direction: [fwd, bwd_weight]
    n: 010
    c: 2
    k: 3
    input: [8, 9]
    filter: 3
    pad: [1, 0]
  - {<<: *stem, direction: bwd_data, dtype: bf16}
  - {m: 1, n: 2, k: 3}
"""


def test_defaults_directions_and_aliases(read_problems):
    shape = {"n": 10, "c": 2, "k": 3, "input": (8, 9), "filter": (3, 3), "pad": (1, 0), "layout": "NHWC"}
    expected = [
        Conv(dtype="fp16", **shape),
        Conv(dtype="fp16", direction="bwd_weight", **shape),
        Conv(dtype="bf16", direction="bwd_data", **shape),
        Gemm(dtype="fp16", m=1, n=2, k=3),
    ]
    assert read_problems(SET) == expected
    assert read_problems(f"Try these:\n```yaml\n{SET}```\nThanks") == expected


def test_the_json_of_parse_is_input_too(read_text, read_problems):
    found = read_problems(SET)
    records = [problem.to_json() for problem in found]
    document = {"problems": records, "origins": [{"source": "x", "name": None, "weight": 3}] * 4, "skipped": []}
    assert [(case.problem, case.weight) for case in read_text(json.dumps(document)).cases] == [
        (one, 3) for one in found
    ]
    assert read_problems(json.dumps(records, indent=2), "list.json") == found
    assert read_problems("\n".join(map(json.dumps, records))) == found


@pytest.mark.parametrize(
    "text",
    [
        "problems:\n- {op: CONV, layout: nchw, n: 1.0, c: '2', k:\u00a03, input: [4.0, '4'], filter: 1}",
        "problems:\n- MIOpenDriver conv -n 1 -c 2 -k 3 -H 4 -W 4 -y 1 -x 1 -F 1",
        "jobs:\n  test:\n    run: MIOpenDriver conv -n 1 -c 2 -k 3 -H 4 -W 4 -y 1 -x 1 -F 1",
        f"```yaml\nversion: 1\nproblems:\n  - {GOOD}\n```",
        json.dumps({"skipped": [], "problems": [{"name": "\U0001f600", **load_yaml(GOOD, "")}]}),
    ],
)
@pytest.mark.parametrize("name", ["set.yaml", "set.txt"])
def test_forms_of_one_set(read_problems, text, name):
    assert read_problems(text, name) == [Conv(n=1, c=2, k=3, input=(4, 4), filter=(1, 1))]


@pytest.mark.parametrize(
    ("entry", "reason"),
    [
        (GOOD.replace("filter", "fliter"), "unknown key 'fliter'; did you mean filter?"),
        (GOOD.replace("c: 2", "c: 2, c: 4"), "'c' is repeated"),
        (GOOD.replace("c: 2, ", ""), "needs c"),
        (GOOD.replace("n: 1", "n: true"), "n must be a whole number"),
        (GOOD.replace("[4, 4]", "4"), "input must list"),
        (GOOD.replace("}", ", transposed: 1}"), "true or false"),
        (GOOD.replace("}", ", output: [3, 3]}"), "make it [4, 4]"),
        (GOOD.replace("}", ", direction: [fwd, back]}"), "direction must be one of"),
        (GOOD.replace("}", ", epilogue: {activaton: relu}}"), "did you mean activation?"),
        (GOOD.replace("}", ", data: {a: {seed: 1}}}"), "tensor that the problem does not have"),
        (GOOD.replace("}", ", environment: {LD_PRELOAD: x}}"), "only MIOPEN_"),
        (GOOD.replace("}", ", dtype: }"), "dtype has no value"),
        ("7", "is a mapping"),
    ],
)
def test_a_bad_entry_does_not_affect_the_others(read_text, entry, reason):
    reading = read_text(f"version: 1\nproblems:\n  - {entry}\n  - {GOOD}\n", "set.yaml")
    assert [case.line for case in reading.cases] == [4]
    assert [(skip.line, skip.invalid) for skip in reading.skipped] == [(3, True)]
    assert reason in reading.skipped[0].reason


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("version: 2\nproblems: []", "1: .*version 1, not 2"),
        ("version: 1\nproblem: []", "2: unknown key 'problem'"),
        ("version: 1\nproblems: []\nproblems: []", "3: the key 'problems' is repeated"),
        ("version: 1\ndefaults: {dtpye: fp16}\nproblems: []", "2: .*did you mean dtype"),
        ("version: 1\nproblems:\n\t- {}", "3: .*not tabs"),
        ("problems: []\n---\nproblems: []", "3: a second document"),
        ("problems: !!python/object/apply:os.getpid []", "1: the tag"),
        ("problems: &a [*a]", "1: the alias"),
        ("problems: " + "[" * 5000, "1: nested deeper than the limit of 32"),
        (
            "a0: &a0 [1]\n" + "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i},' * 9}]\n" for i in range(12)),
            "8: aliases .* limit",
        ),
        ("", "1: a problem set has"),
    ],
    ids=range(11),
)
def test_a_bad_set_is_rejected_with_its_line(read_text, text, message):
    with pytest.raises(UsageError, match=f"^set.yaml:{message}"):
        read_text(text, "set.yaml")


def test_scalars_and_lines():
    document = load_yaml("n: no\ny: [1e-3, '7',\n  2027-03-01, ~]", "a.yaml")
    assert document == {"n": "no", "y": [0.001, "7", "2027-03-01", None]}
    assert (document.get_line("y"), document["y"].lines) == (2, [2, 2, 3, 3])
    with pytest.raises(UsageError, match=r"a.yaml:2: the key 'n' is repeated"):
        load_yaml("n: 1\nn: 2", "a.yaml")


def test_the_json_of_parse_reads_back_to_the_same_cases(tmp_path):
    inputs, saved = ["fusedgemm", "MIOPEN_FIND_MODE=1 conv -n 2 -S 85"], str(tmp_path / "parsed.json")
    assert dispatch_command(["parse", *inputs, "--json", saved]) == 0
    before, after = ([replace(case, source="", line=0) for case in read_inputs(of).cases] for of in (inputs, [saved]))
    assert (len(before), after) == (30, before)
