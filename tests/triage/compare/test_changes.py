import itertools
import json
from dataclasses import replace

import pytest
from factories import create_case, create_result, create_run

from miotriage.problems import Distribution
from miotriage.render.report.view_compare import create_compare_report
from miotriage.timing.sampling import TimingComparison
from miotriage.timing.statistics import Interval
from miotriage.triage.compare.changes import ComparedRuns, apply_speed, compare_verdicts
from miotriage.triage.compare.comparison import compare_stored
from miotriage.triage.compare.summary import summarize_comparison


def create_side(text):
    """ "pass fault" is instance a passing and instance b faulting; "-" is an instance that this side lacks."""
    return [
        create_instance_result(verdict, name)
        for name, verdict in zip("abc", text.split(), strict=False)
        if verdict != "-"
    ]


def compute_exit_status(*changes):
    return summarize_comparison(ComparedRuns(create_run([]), create_run([]), list(changes))).exit_status


def compare_cases(cases, old, new):
    return summarize_comparison(compare_stored(cases, old, new))


def create_instance_result(verdict, instance):
    return (
        create_result("crash", instance, launcher_error=True)
        if verdict == "launcher"
        else create_result(verdict, instance)
    )


@pytest.mark.parametrize(
    ("old", "new", "change", "status"),
    [
        ("pass", "pass", "same", 0),
        ("pass", "mismatch", "broken", 1),
        ("pass", "unsupported", "dropped", 1),
        ("pass", "error", "undecided", 125),
        ("fault", "pass", "fixed", 0),
        ("fault", "fault", "still_failing", 0),
        ("fault", "hang", "broken", 1),
        ("mismatch", "fault", "broken", 1),
        ("mismatch", "flaky", "still_failing", 0),
        ("flaky", "mismatch", "still_failing", 0),
        ("fault", "unsupported", "dropped", 1),
        ("fault", "error", "undecided", 125),
        ("unsupported", "pass", "added", 0),
        ("unsupported", "flaky", "broken", 1),
        ("unsupported", "unsupported", "undecided", 125),
        ("unsupported", "error", "undecided", 125),
        ("error", "pass", "undecided", 125),
        ("error", "crash", "broken", 1),
        ("error", "unsupported", "undecided", 125),
        ("pass", "pass fault", "broken", 1),
        ("fault pass", "fault mismatch", "broken", 1),
        ("fault pass", "pass mismatch", "broken", 1),
        ("fault pass", "- pass", "fixed", 0),
        ("fault pass", "fault error", "undecided", 125),
        ("pass pass", "pass error", "undecided", 125),
        ("pass pass", "pass", "same", 0),
        ("pass unsupported", "pass unsupported", "undecided", 125),
        ("pass unsupported", "pass pass", "same", 0),
        ("pass fault", "pass unsupported", "undecided", 125),
        ("pass pass", "pass unsupported", "undecided", 125),
        ("fault fault", "fault error", "undecided", 125),
        ("fault error", "pass pass", "undecided", 125),
        ("fault mismatch", "fault fault", "broken", 1),
        ("fault mismatch", "fault pass", "still_failing", 0),
        ("fault unsupported", "fault fault", "broken", 1),
        ("fault", "fault mismatch", "broken", 1),
        ("fault", "- fault", "still_failing", 0),
        ("mismatch", "- fault", "broken", 1),
        ("fault pass", "fault", "dropped", 1),
        ("launcher", "pass", "undecided", 125),
        ("launcher", "launcher", "undecided", 125),
        ("launcher", "unsupported", "undecided", 125),
        ("launcher", "crash", "broken", 1),
        ("launcher fault", "pass pass", "undecided", 125),
        ("pass", "launcher", "broken", 1),
        ("crash", "launcher", "broken", 1),
    ],
)
def test_verdicts(old, new, change, status):
    actual = compare_verdicts(create_case(), create_side(old), create_side(new))
    assert (actual.change, compute_exit_status(actual)) == (change, status)


def test_exit_0_requires_that_every_new_instance_was_judged_and_fails_only_as_before():
    verdicts = ("-", "pass", "fault", "mismatch", "launcher", "error", "unsupported")
    sides = [pair for pair in itertools.product(verdicts, repeat=2) if pair != ("-", "-")]
    exit_0_count = 0
    for old, new in itertools.product(sides, repeat=2):
        change = compare_verdicts(create_case(), create_side(" ".join(old)), create_side(" ".join(new)))
        if compute_exit_status(change) == 0:
            exit_0_count += 1
            assert not {"launcher", "error"} & {*old, *new} and "unsupported" not in new, (old, new)
            for old_verdict, new_verdict in zip(old, new, strict=True):
                assert new_verdict in ("-", "pass", old_verdict) or (old_verdict == "-" and new_verdict in old), (
                    old,
                    new,
                )
        elif old == new:
            assert change.change == "undecided", old
    assert exit_0_count > 50


def test_a_comparison_of_no_problem_is_not_judged():
    assert compute_exit_status() == 125


def test_broken_shows_the_instance_that_broke():
    actual = compare_verdicts(create_case(), create_side("fault pass"), create_side("fault mismatch"))
    assert [(each.instance, each.verdict) for each in (actual.old, actual.new)] == [("b", "pass"), ("b", "mismatch")]


@pytest.mark.parametrize(("ratio", "speed", "change"), [(2, "slower", "slower"), (0.5, "faster", "still_failing")])
def test_a_known_failure_does_not_hide_a_slowdown_of_the_correct_instance(ratio, speed, change):
    both = create_side("fault pass")
    measured = TimingComparison("b", "b", 1, ratio, Interval(ratio, ratio, ratio), 20, speed)
    assert apply_speed(compare_verdicts(create_case(), both, both), both, both, measured).change == change


def compare_results(old, new, **new_header):
    k_values = sorted({each.problem.k for each in old + new})
    return compare_cases([create_case(k, weight=k) for k in k_values], create_run(old), create_run(new, **new_header))


def test_stored_runs_need_a_wide_margin_and_are_sorted_by_severity():
    old = [create_result("pass", k=k, ms=1.0) for k in range(1, 7)]
    times = {1: 1.05, 2: 1.5, 3: 0.5, 4: 3.0, 5: 1.11}
    new = [*(create_result("pass", k=k, ms=ms) for k, ms in times.items()), create_result("fault", k=6)]
    document = json.loads(json.dumps(compare_results(old, new).to_json(), allow_nan=False))
    listed = [(change["problem"]["k"], change["change"]) for change in document["changes"]]
    assert listed == [(6, "broken"), (4, "slower"), (2, "slower"), (5, "undecided"), (3, "faster"), (1, "same")]
    assert document["timing"]["old"]["weighted_ms"] == 15
    assert document["timing"]["speedup"] == pytest.approx((1.05 * 1.5 * 0.5 * 3 * 1.11) ** -0.2)


def test_stored_runs_use_each_side_s_fastest_instance():
    old, new = ([create_result("pass", "a", ms=a), create_result("pass", "b", ms=b)] for a, b in ((1, 5), (9, 1)))
    (change,) = compare_results(old, new).changes
    assert (change.change, change.old.instance, change.new.instance) == ("same", "a", "b")


def test_different_devices_are_named_and_nothing_is_slower():
    comparison = compare_results([create_result("pass", ms=1)], [create_result("pass", ms=9)], model="A100")
    assert ([change.change for change in comparison.changes], comparison.exit_status) == (["undecided"], 0)
    assert "cuda (H100) against cuda (A100)" in comparison.notes[0]
    assert comparison.timing is None


def test_stored_runs_of_a_driver_may_come_from_any_device():
    old, new = (create_run([create_result("pass", ms=ms)], "driver", "its own choice") for ms in (1, 9))
    assert [change.change for change in compare_cases([create_case()], old, new).changes] == ["undecided"]


def test_untimed_runs_and_different_seeds_get_a_note():
    notes = compare_results([create_result("pass")], [create_result("pass", ms=9)], seed=4).notes
    assert ["--time" in notes[0], notes[1]] == [True, "The runs differ in seed: 0 against 4."]


@pytest.mark.parametrize(
    ("old", "new", "new_header", "expected"),
    [
        ("mismatch", "pass", {"tolerance": 9.0}, ("undecided", 125)),
        ("pass", "pass", {"tolerance": 9.0}, ("undecided", 125)),
        ("pass", "mismatch", {"tolerance": 9.0}, ("broken", 1)),
        ("pass", "mismatch", {"tolerance": 0.5}, ("undecided", 125)),
        ("pass", "fault", {"tolerance": 0.5}, ("broken", 1)),
        ("mismatch", "pass", {"tolerance": 0.5}, ("fixed", 0)),
        ("mismatch", "pass", {"seed": 1}, ("undecided", 125)),
        ("fault", "pass", {"seed": 1}, ("fixed", 0)),
        ("pass", "pass", {"seed": 1}, ("same", 0)),
        ("pass", "mismatch", {"seed": 1}, ("broken", 1)),
        ("pass fault", "pass", {"instance": 0}, ("undecided", 125)),
        ("fault pass", "fault", {"instance": 0}, ("undecided", 125)),
        ("pass pass", "fault", {"instance": 0}, ("broken", 1)),
        ("hang", "pass", {"timeout": 900}, ("undecided", 125)),
        ("fault", "pass", {"device": "cpu"}, ("undecided", 125)),
        ("pass", "fault", {"device": "cpu"}, ("broken", 1)),
    ],
)
def test_a_change_that_the_settings_can_explain_is_undecided(old, new, new_header, expected):
    comparison = compare_results(create_side(old), create_side(new), **new_header)
    assert (comparison.changes[0].change, comparison.exit_status) == expected


@pytest.mark.parametrize("fields", [{"data": {"x": Distribution(scale=0.0)}}, {"solvers": ("a",)}])
def test_other_data_or_fewer_solvers_do_not_fix_a_mismatch(fields):
    old, new = (create_run(create_side(text), driver_command=["MIOpenDriver"]) for text in ("pass mismatch", "pass"))
    assert compare_cases([create_case()], old, new).changes[0].change == "fixed"
    new.cases[create_case().problem] = replace(create_case(), **fields)
    assert compare_cases([create_case()], old, new).exit_status == 125


def test_a_variant_that_the_new_run_omits_is_not_fixed():
    old, new = (create_run(create_side(text), driver_command=["MIOpenDriver"]) for text in ("pass fault", "pass"))
    old.cases[create_case().problem] = create_case(variants=({}, {"search": "1"}))
    assert compare_cases([create_case()], old, new).exit_status == 125


def test_a_known_failure_does_not_hide_a_slowdown_in_stored_runs():
    old, new = ([create_result("fault", "a"), create_result("pass", "b", ms=ms)] for ms in (1, 3))
    assert compare_results(old, new).changes[0].change == "slower"


def test_a_partly_timed_problem_is_not_slower():
    old = [create_result("pass", "a", ms=5), create_result("pass", "b", ms=1)]
    (change,) = compare_results(old, [create_result("pass", "a", ms=5), create_result("pass", "b")]).changes
    assert (change.change, change.speed) == ("same", None)


def test_a_stored_run_that_stopped_after_a_known_failure_is_not_judged():
    old, new = create_run(create_side("fault fault")), create_run(create_side("fault"))
    new.finished.clear()
    assert compare_cases([create_case()], old, new).exit_status == 125


def test_the_report_shows_libraries_and_variables_for_each_side_where_they_differ():
    old = create_run(create_side("pass"), libraries={"cuDNN": "9.1"})
    new = create_run(create_side("pass"), libraries={"cuDNN": "9.1"}, environment={"NVIDIA_TF32_OVERRIDE": "0"})
    fields = dict(create_compare_report(compare_cases([create_case()], old, new)).properties)
    assert fields["Libraries"] == "cuDNN 9.1"
    assert (fields["Old environment"], fields["New environment"]) == ("none recorded", "NVIDIA_TF32_OVERRIDE=0")


def test_a_problem_that_one_run_lacks_is_not_judged():
    comparison = compare_results([create_result("pass", k=1), create_result("pass", k=2)], [create_result("pass", k=1)])
    assert ([change.change for change in comparison.changes], comparison.exit_status) == (["undecided", "same"], 125)
