from datetime import date

import pytest
from factories import write_problems, write_target

from miotriage.errors import UsageError
from miotriage.locations import CONFIGS
from miotriage.triage.gate.checklist import read_checklist

VALID_CHECKLIST = """\
name: Release 4.4
target: ../mine
checks:
  - name: Correct
    problems: list.txt
    where: k > 1
    instance: 0
    timeout: 30
  - name: Quick
    problems: [list.txt, smoke]
    baseline: direct
    max_slowdown_percent: 7.5
waivers:
  - where: k == 2
    verdict: mismatch
    reason: tracked
    expires: 2027-03-01
"""


@pytest.fixture
def read_text(tmp_path, monkeypatch):
    write_target(tmp_path / "mine", {})
    (tmp_path / "ci").mkdir()
    write_problems(tmp_path / "ci/list.txt", 1, 2, 3)
    monkeypatch.chdir(tmp_path)

    def read_text(text, encoding="utf-8", **options):
        (tmp_path / "ci/release.yaml").write_bytes(text.encode(encoding))
        return read_checklist(tmp_path / "ci/release.yaml", **options)

    return read_text


@pytest.mark.parametrize(("newline", "encoding"), [("\n", "utf-8"), ("\r\n", "utf-8-sig"), ("\r\n", "utf-16")])
def test_paths_are_relative_to_the_file_and_labels_to_the_user(read_text, tmp_path, newline, encoding):
    checklist = read_text(VALID_CHECKLIST.replace("\n", newline), encoding)
    correct, quick = checklist.checks
    assert [case.problem.k for case in correct.parsed_input.cases] == [2, 3]
    assert (correct.target.directory, correct.target.label) == (tmp_path / "mine", "mine")
    assert (correct.instance, correct.timeout, correct.baseline) == (0, 30, None)
    assert (quick.baseline.label, quick.max_slowdown_percent, quick.instance) == ("direct", 7.5, None)
    assert checklist.waivers[0].expires == date(2027, 3, 1)


@pytest.mark.parametrize("limit_text", ["'7.5'", "7.5%", "7.5 %"])
def test_a_limit_may_be_quoted_or_carry_its_sign(read_text, limit_text):
    assert read_text(VALID_CHECKLIST.replace("7.5", limit_text)).checks[1].max_slowdown_percent == 7.5


def test_the_version_may_be_quoted(read_text):
    assert read_text(f'version: "1"\n{VALID_CHECKLIST}').name == "Release 4.4"


def test_a_driver_s_paths_are_relative_to_the_file_too(read_text, tmp_path):
    (tmp_path / "ci/old/lib").mkdir(parents=True)
    (tmp_path / "ci/old/driver").touch(0o755)
    target = read_text(VALID_CHECKLIST.replace("../mine", "driver:env LIB=old/lib old/driver")).checks[0].target
    assert target.argv == ("env", f"LIB={tmp_path}/ci/old/lib", f"{tmp_path}/ci/old/driver")


def test_set_gives_a_script_its_variables(read_text, tmp_path):
    (tmp_path / "ci/list.txt").write_text("MIOpenDriver conv -n $N -c 1 -H 4 -W 4 -k 2 -y 1 -x 1 -F 1\n")
    (check,) = read_text("target: direct\nchecks:\n- {name: A, problems: list.txt, set: {N: 7}}").checks
    assert [case.problem.n for case in check.parsed_input.cases] == [7]


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("waivers:", "waiver:", ":13: unknown key 'waiver'; did you mean waivers"),
        ("max_slowdown_percent", "max_slowdown", ":12: unknown key 'max_slowdown'"),
        ("    verdict", "    verdikt", ":15: unknown key 'verdikt'"),
        ("    timeout: 30", "    where: k > 2", ":8: the key 'where' is repeated"),
        ("waivers:", "checks:", "the key 'checks' is repeated"),
        ("problems: list.txt", 'problems: [list.txt, "404:\\nNot Found"]', ":5: input 2 "),
        ("k > 1", "k > 99", ":6: this check selects no problem"),
        ("k > 1", "kk > 1", ":6: "),
        ("where: k > 1", "where:", ":6: where is empty"),
        ("problems: list.txt", "problems: lost.txt", ":5: no such file"),
        ("problems: list.txt", "problems: []", ":5: problems takes"),
        ("problems: list.txt", "problems: '-'", ":5: problems takes"),
        ("problems: list.txt", "problems: MIOpenDriver conv -n abc", ":5: the input holds no valid"),
        ("target: ../mine\n", "", "target is missing"),
        ("../mine", "../yours", ":2: no target"),
        ("    baseline: direct\n", "", ":11: max_slowdown_percent needs a baseline"),
        ("baseline: direct", "baseline:", ":11: baseline is empty"),
        ("7.5", "7,5", ":12: max_slowdown_percent must be a finite number"),
        ("7.5", "-1", ":12: max_slowdown_percent must"),
        ("7.5", "1e999", ":12: max_slowdown_percent must"),
        ("max_slowdown_percent: 7.5", "max_error_ratio: 0.5", ":12: max_error_ratio is the new error divided"),
        ("timeout: 30", "max_error_ratio: 2", ":8: max_error_ratio needs a baseline"),
        ("7.5", "nan", ":12: max_slowdown_percent must"),
        ("7.5", "true", ":12: max_slowdown_percent must"),
        ("timeout: 30", "timeout: 0", ":8: timeout must"),
        ("timeout: 30", "set: [N]", ":8: set takes"),
        ("instance: 0", "instance: -1", ":7: instance takes"),
        ("name: Quick", "name: Correct", ":9: two checks are named"),
        ("name: Quick", "name: [a]", ":9: name must be a single string"),
        ("    reason: tracked\n", "", "reason is missing"),
        ("reason: tracked", "reason: ' '", ":16: reason is empty"),
        ("    expires: 2027-03-01\n", "", "expires is missing"),
        ("2027-03-01", "01/03/2027", ":17: expires must be a date written YYYY-MM-DD"),
        ("2027-03-01", "2027-02-30", ":17: expires must"),
        ("verdict: mismatch", "verdict: pass", ":15: verdict must be one of"),
        ("name: Release 4.4", "version: 2", ":1: this miotriage reads checklists of version 1"),
        (VALID_CHECKLIST, "target: direct\nchecks: []", "checks is empty"),
        (VALID_CHECKLIST, "target: direct\nchecks: smoke", "checks must be a list"),
        (VALID_CHECKLIST, "", "is not a checklist"),
    ],
    ids=lambda text: text[:24],
)
def test_invalid_checklists_are_errors_with_their_line(read_text, old, new, expected):
    assert old in VALID_CHECKLIST
    with pytest.raises(UsageError) as raised:
        read_text(VALID_CHECKLIST.replace(old, new))
    assert expected in str(raised.value)


def test_name_filters_select_checks_and_each_must_match(read_text):
    checklist = read_text(VALID_CHECKLIST, name_filters=["quick"])
    assert ([check.name for check in checklist.checks], checklist.excluded_names) == (["Quick"], ("Correct",))
    with pytest.raises(UsageError, match="matches none"):
        read_text(VALID_CHECKLIST, name_filters=["quick", "quack"])


def test_the_bundled_checklist_has_a_part_for_the_cpu():
    checklist = read_checklist(CONFIGS / "release_checklist.yaml", ["small"])
    assert checklist.excluded_names
    assert max(case.problem.flops for check in checklist.checks for case in check.parsed_input.cases) < 1e8


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (f"build: make\n{VALID_CHECKLIST}", {}),
        (VALID_CHECKLIST.replace("timeout: 30", "build: make"), {}),
        (VALID_CHECKLIST, {"build": "make"}),
        (VALID_CHECKLIST, {"build": "make", "name_filters": ["Correct"]}),
    ],
)
def test_build_without_a_revision_is_a_usage_error(read_text, text, options):
    with pytest.raises(UsageError, match="build runs only in a revision"):
        read_text(text, **options)


def test_shared_build_may_serve_a_check_that_only_excludes(read_text):
    text = "build: make\n" + VALID_CHECKLIST.replace("baseline: direct", "baseline: ../mine@v1")
    assert [check.name for check in read_text(text, name_filters=["Correct"]).checks] == ["Correct"]
