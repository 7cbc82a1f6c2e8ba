import json

import pytest

from miotriage.problems import Distribution, Epilogue, Gemm


def create_tensor(*shape, seed=1):
    return {"shape": list(shape), "dtype": "float16", "dist": "normal", "seed": seed, "scale": 0.125}


def create_case(name="one", bias=(5,), metrics=(), **attributes):
    inputs = {"A": create_tensor(3, 4), "B": create_tensor(5, 4, seed=2), "C": create_tensor(*bias, seed=3)}
    return {
        "name": name,
        "preset": "smoke",
        "vars": {"dtype": "float16", "M": 3},
        "attrs": {"transB": 1, **attributes},
        "inputs": inputs,
        "outputs": {"Y": {"shape": [3, 5], "dtype": "float16"}},
        "bench": {"metrics": [{"type": kind, "value": value} for kind, value in metrics]},
        "provenance": {"notes": 'a "} ]" in text'},
    }


def create_document(*cases, indent=1):
    return json.dumps({"cases": cases}, indent=indent)


def test_everything_in_a_case_is_kept(read_text):
    metrics = [("gflops", "2 * args.M * (4 + 16)"), ("bandwidth", "dtypeBytes(args.dtype) * numel(shapes.A)")]
    reading = read_text(
        create_document(create_case(metrics=metrics, alpha=0.5, beta=2, activation="HardSigmoid", activation_beta=0.25))
    )
    (found,) = reading.cases
    epilogue = Epilogue(0.5, 2, "channel", "hard_sigmoid", 0.2, 0.25)
    assert found.problem == Gemm(dtype="fp16", m=3, n=5, k=4, trans_b=True, epilogue=epilogue)
    assert (found.name, found.preset, found.line, found.flops, found.bytes_moved) == ("one", "smoke", 3, 120, 24)
    assert found.data == {name: Distribution("normal", seed, 0.125) for seed, name in enumerate(("a", "b", "bias"), 1)}
    assert "0.2, is assumed" in reading.notes[0]


def test_forms_of_one_file(read_problems):
    cases = [create_case(), create_case("two", alpha=2)]
    expected = read_problems(create_document(*cases, indent=None))
    assert len(expected) == 2
    barred = "".join(f"| {line.strip()} |\n" for line in create_document(*cases).splitlines())
    assert read_problems(f"The cases:\n{barred}|\n|\nThanks") == expected
    assert read_problems(create_document(*cases, indent="\t"), "bench.json") == expected
    assert read_problems(json.dumps(cases)) == expected


@pytest.mark.parametrize(
    ("shape", "kind"), [((), "scalar"), ((1, 1), "scalar"), ((1, 5), "channel"), ((3, 1), "row"), ((3, 5), "full")]
)
def test_bias_shapes(read_problems, shape, kind):
    assert read_problems(create_document(create_case(bias=shape)))[0].epilogue.bias == kind


@pytest.mark.parametrize(
    ("bad", "reason"),
    [
        (create_case(bias=(3,)), "does not broadcast"),
        (create_case(transB=0), "A has K = 4, but B has K = 5"),
        (create_case(activation="Gelu"), "activation must be one of"),
        (create_case(transb=1), "unknown key 'transb'"),
    ],
)
def test_a_bad_case_does_not_affect_the_others(read_text, bad, reason):
    reading = read_text(create_document(bad, create_case("two")))
    assert [found.name for found in reading.cases] == ["two"]
    assert [reason in entry.reason for entry in reading.skipped] == [True]


def test_truncated_file_is_reported(read_text):
    reading = read_text(create_document(create_case(), create_case("two", alpha=2))[:-200])
    assert (len(reading.cases), ["cut off" in entry.reason for entry in reading.skipped]) == (1, [True])


@pytest.mark.parametrize("value", ["__import__('os').getpid()", "9 ** 9 ** 9", "args.__class__", "(" * 400, "1 / 0"])
def test_metrics_are_never_run_as_code(read_text, value):
    reading = read_text(create_document(create_case(metrics=[("gflops", value)])))
    assert (reading.cases[0].flops, "cannot evaluate" in reading.notes[0]) == (None, True)


def test_data_that_is_not_run_is_invalid(read_text):
    other = create_case("two")
    other["inputs"]["A"]["seed"] = 9
    reading = read_text(create_document(create_case(), other))
    assert [(found.name, found.data["a"].seed) for found in reading.cases] == [("one", 1)]
    assert [(entry.invalid, "with different data" in entry.reason) for entry in reading.skipped] == [(True, True)]


def test_spaces_around_a_label_are_removed(read_text):
    fusedgemm = create_document(create_case(" one") | {"preset": " smoke "})
    for text in (fusedgemm, '{op: gemm, m: 1, n: 1, k: 1, name: "one ", preset: " smoke "}'):
        assert [(case.name, case.preset) for case in read_text(text).cases] == [("one", "smoke")]
