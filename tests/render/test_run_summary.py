from pathlib import Path

from factories import create_result, create_run

from miotriage.render.terminal.run_summary import format_reproducer, format_run_summary, list_failure_groups


def test_failures_are_grouped_by_signature_with_one_command_each():
    faults = [create_result("fault", k=k, where="a.cu:7", message=f"{k} bytes") for k in (9, 3, 5)]
    run = create_run(
        [
            create_result("mismatch", k=1),
            create_result("fault", k=2, where="a.cu:8"),
            *faults,
            create_result("pass", k=4),
        ]
    )
    run.directory = Path("my run")
    *lines, report_hint, bisect_hint = format_run_summary(run).split("\n\n")[1].splitlines()
    assert lines[::2] == [
        "fault: 3 bytes  [a]     3 of 6 problems",
        "fault: message of fault  [a]     1 of 6 problems",
        "mismatch: message of mismatch  [a]     1 of 6 problems",
    ]
    assert [line.partition(" -k ")[2].split()[0] for line in lines[1::2]] == ["3", "2", "1"]
    assert report_hint.endswith("miotriage report 'my run'")
    assert "miotriage bisect" in bisect_hint


def test_instances_of_one_problem_count_as_one_problem():
    summary = format_run_summary(create_run([create_result("fault", "a"), create_result("fault", "b")]))
    assert "[a, b]     1 of 1 problem\n" in summary
    assert "To list every failure" not in summary


def test_the_reproducer_of_a_cpu_run_selects_the_cpu():
    commands = [
        format_reproducer(create_result("fault"), create_run([], device=device).header) for device in ("cpu", "cuda")
    ]
    assert [command.endswith(" --device cpu") for command in commands] == [True, False]


def test_kinds_arrays_and_special_inputs_are_separate_groups():
    shared = {"tensor": "shared", "array": "a_tile", "where": "a.cu:7"}
    faults = [shared, shared | {"array": "b_tile"}, shared | {"kind": "race"}, shared | {"kind": "uninitialized"}]
    mismatches = [{"data": "integer"}, {"data": "wide_range"}, {"data": "non_finite"}, {"cache_key": "w"}]
    results = [
        create_result(verdict, k=k, **detail)
        for verdict, details in (("fault", faults), ("mismatch", mismatches))
        for k, detail in enumerate(details, 1)
    ]
    equivalent = [create_result("fault", kind="out_of_bounds", **shared), create_result("mismatch", data="real")]
    assert len(list_failure_groups(results)) == len(list_failure_groups(results + equivalent)) == 8


def test_summary_counts_the_traced_passes_without_a_race_check():
    passes = [create_result("pass", k=k, traced=True, races_unchecked="it uses clusters") for k in (1, 2)]
    summary = format_run_summary(create_run([*passes, create_result("pass", traced=True, races_checked=True)]))
    assert "Races were not checked in 2 of the passes: it uses clusters." in summary


def test_summary_counts_the_passes_with_an_incomplete_race_check():
    result = create_result("pass", traced=True, races_checked=True, races_incomplete="a log was full")
    assert "Races were checked in part in 1 of the passes: a log was full." in format_run_summary(create_run([result]))
