import shlex
import subprocess
from contextlib import nullcontext

import pytest
from program import run_miotriage, run_miotriage_json
from small_targets import format_pointwise_command, write_target
from triage.fake_executor import OVER_READ, Bug, FakeExecutor, bisect_problems, create_conv

from miotriage.errors import UsageError
from miotriage.problems import Case
from miotriage.results.result import Job
from miotriage.targets.revision import BuildError
from miotriage.triage.bisect.bisection import Limits, bisect_failures
from miotriage.triage.bisect.commits import CommitSearch, History

PROBLEMS = [create_conv(n=4, c=8, k=20), create_conv(n=4, c=8, k=16)]
BUG = Bug("k % 8 != 0", "fault", OVER_READ)


class Repository:
    def __init__(self, directory):
        self.directory = directory
        self.run_git("init", "-q", "-b", "main")

    def run_git(self, *arguments):
        command = ["git", "-c", "user.name=t", "-c", "user.email=t@example.com", *arguments]
        return subprocess.run(command, cwd=self.directory, check=True, capture_output=True, text=True).stdout.strip()

    def commit_all(self, message="change"):
        self.run_git("add", "-A")
        self.run_git("commit", "-q", "--allow-empty", "-m", message)
        return self.run_git("rev-parse", "HEAD")

    def find_first_commit(self, good, create_executor_at):
        history = History.from_revisions(self.directory, good, "HEAD")
        findings = bisect_problems(create_executor_at(history.bad), PROBLEMS, rules=False).findings
        search = CommitSearch(history, lambda commit: nullcontext(create_executor_at(commit)), findings)
        return search.find_first_commit(findings[0])


@pytest.fixture(scope="module")
def line(tmp_path_factory):
    repository = Repository(tmp_path_factory.mktemp("line"))
    return repository, [repository.commit_all(f"commit {number}") for number in range(17)]


@pytest.mark.parametrize("first_bad_index", [1, 6, 16])
def test_first_bad_commit_is_found_though_its_line_moves(line, first_bad_index):
    repository, commits = line
    opened = []

    def create_executor_at(commit):
        opened.append(number := commits.index(commit))
        return FakeExecutor(
            *[Bug(BUG.trigger, "fault", OVER_READ | {"where": f"conv.cu:{number}"})] * (number >= first_bad_index)
        )

    assert repository.find_first_commit(commits[0], create_executor_at)[:2] == (
        commits[first_bad_index],
        f"commit {first_bad_index}",
    )
    assert len(opened) <= 6


@pytest.mark.parametrize(("broken", "expected"), [((7, 8, 9), (6, 10)), ((7, 8), None), ((11, 12), None)])
def test_commits_that_do_not_build_are_skipped(line, broken, expected):
    repository, commits = line

    def create_executor_at(commit):
        if commits.index(commit) in broken:
            raise BuildError("no")
        return FakeExecutor(*[BUG] * (commits.index(commit) >= 10))

    found = repository.find_first_commit(commits[0], create_executor_at).commit
    assert found == ("..".join(commits[end] for end in expected) if expected else commits[10])


def test_revision_that_does_not_start_is_skipped_and_at_the_good_end_reported(line):
    repository, commits = line

    def create_executor_at(commit):
        if commit == commits[9]:
            raise UsageError("cannot use the driver")
        return FakeExecutor(*[BUG] * (commits.index(commit) >= 10))

    assert repository.find_first_commit(commits[0], create_executor_at).commit == f"{commits[8]}..{commits[10]}"
    assert repository.find_first_commit(commits[9], create_executor_at)[:2] == (
        None,
        "it cannot be judged at the good end: cannot use the driver",
    )


@pytest.mark.parametrize(
    ("detail", "expected"),
    [
        ({}, (6,)),  # the same fault, where it was not traced
        (OVER_READ | {"tensor": "x"}, (8,)),
        (OVER_READ | {"tensor": "y", "access": "write", "others": ["read past the end of w"]}, (5, 8)),
    ],
)
def test_fault_that_looks_different_in_between(line, detail, expected):
    repository, commits = line

    def create_executor_at(commit):
        number = commits.index(commit)
        return FakeExecutor(*[BUG if number >= 8 else Bug(BUG.trigger, "fault", detail)] * (number >= 6))

    assert repository.find_first_commit(commits[0], create_executor_at).commit == "..".join(
        commits[end] for end in expected
    )


def test_two_wrong_results_in_one_finding_each_get_their_commit(line):
    repository, commits = line
    bugs = {4: Bug("k == 12"), 11: Bug("n > 30")}

    def create_executor_at(commit):
        return FakeExecutor(*(bug for since, bug in bugs.items() if commits.index(commit) >= since))

    (finding,) = bisect_problems(
        create_executor_at(commits[-1]), [create_conv(n=2, k=12), create_conv(n=50, k=5)]
    ).findings
    history = History.from_revisions(repository.directory, commits[0], "HEAD")
    search = CommitSearch(history, lambda commit: nullcontext(create_executor_at(commit)), [finding])
    finding.commit_search = search.find_first_commit(finding)
    assert [search_result.commit for search_result in (finding.commit_search, *search.list_other_commits(finding))] == [
        commits[4],
        commits[11],
    ]


def test_smallest_problem_that_always_failed_is_not_the_reproducer(line):
    repository, commits = line
    old = Bug("k < 4", "fault", OVER_READ)
    search_result = repository.find_first_commit(
        commits[0], lambda commit: FakeExecutor(BUG if commits.index(commit) >= 5 else old)
    )
    assert (search_result.commit, search_result.reproducer.problem) == (commits[5], PROBLEMS[0])


def test_no_commit_is_reported_for_what_fails_at_the_good_end(line):
    repository, commits = line
    assert repository.find_first_commit(commits[0], lambda commit: FakeExecutor(BUG))[:2] == (
        None,
        "it fails at the good end too",
    )


def test_bug_that_came_with_the_support_for_its_problems(line):
    repository, commits = line
    search_result = repository.find_first_commit(
        commits[0], lambda at: FakeExecutor(BUG, instances=lambda _: ["a"] * (at in commits[3:]))
    )
    assert search_result.commit == commits[3]


@pytest.mark.parametrize(
    ("good", "message"), [("HEAD", "wrong way round"), ("HEAD~3", "same commit"), ("v9", "no revision")]
)
def test_bad_ends(line, good, message):
    with pytest.raises(UsageError, match=message):
        History.from_revisions(line[0].directory, good, "HEAD~3")


def test_bug_from_a_merged_branch_with_a_release_branch_as_the_good_end(tmp_path):
    repository = Repository(tmp_path)
    repository.commit_all()
    for branch in ("release", "feature"):
        repository.run_git("checkout", "-q", "-b", branch, "main")
        _, first_bad_index, _ = (repository.commit_all(f"{branch} {number}") for number in range(3))
    repository.run_git("checkout", "-q", "main")
    repository.commit_all()
    repository.run_git("merge", "-q", "--no-ff", "feature", "-m", "merge")
    repository.commit_all()
    search_result = repository.find_first_commit(
        "release", lambda at: FakeExecutor(*[BUG] * (first_bad_index in repository.run_git("rev-list", at)))
    )
    assert search_result[:2] == (first_bad_index, "feature 1")


def create_bug(verdict, **detail):
    return Bug(BUG.trigger, verdict, detail)


def create_over_read(source_line):
    return create_bug("fault", **OVER_READ, excerpt={"first": 18, "lines": [source_line]})


TRAP = create_bug("crash", message="trap (conv.cu:4, fwd, block (0, 0, 0))")
LAUNCHER_ERROR = create_bug("crash", launcher_error=True)


@pytest.mark.parametrize(
    ("earlier_bug", "bug"),
    [
        (LAUNCHER_ERROR, TRAP),
        (LAUNCHER_ERROR, BUG),
        (TRAP, BUG),
        (create_bug("hang"), TRAP),
        (create_bug("crash", message="the process was ended by signal 6 (Aborted)"), TRAP),
        (create_bug("mismatch", kind="unwritten"), create_bug("mismatch", kind="wrong")),
    ],
)
def test_commit_that_fails_in_another_way_is_skipped(line, earlier_bug, bug):
    repository, commits = line
    bugs = [[]] * 7 + [[earlier_bug]] * 2 + [[bug]] * 8
    search_result = repository.find_first_commit(commits[0], lambda commit: FakeExecutor(*bugs[commits.index(commit)]))
    assert search_result.suspects == tuple(commits[7:10])


@pytest.mark.parametrize(
    ("permanent_bug", "bug"),
    [
        (create_bug("mismatch", data="non_finite"), create_bug("mismatch", data="integer")),
        (create_bug("fault", kind="race", where="conv.cu:9", others=["another race"]), create_over_read("a = w[i];")),
    ],
)
def test_failure_that_a_trial_reports_later_hides_no_commit(line, permanent_bug, bug):
    repository, commits = line
    bugs = [[permanent_bug]] * 9 + [[bug, permanent_bug]] * 8
    search_result = repository.find_first_commit(commits[0], lambda commit: FakeExecutor(*bugs[commits.index(commit)]))
    assert search_result.commit == commits[9]


@pytest.mark.parametrize(
    ("earlier_bug", "bug"),
    [
        (create_over_read("a = w[i + 1];"), create_over_read("b = w[j + 8];")),
        (create_bug("mismatch", count=1), create_bug("mismatch", count=20)),
        (create_bug("crash", message="trap (conv.cu:2, fwd, block (1, 0, 0))"), TRAP),
    ],
)
@pytest.mark.parametrize(("was_fixed", "expected_index"), [(True, 14), (False, 2)])
def test_similar_failure_is_reported_only_if_it_lasted(line, earlier_bug, bug, was_fixed, expected_index):
    repository, commits = line
    bugs = [[]] * 2 + [[earlier_bug]] * 11 + [[] if was_fixed else [earlier_bug]] + [[bug]] * 3
    search_result = repository.find_first_commit(commits[0], lambda commit: FakeExecutor(*bugs[commits.index(commit)]))
    assert search_result.commit == commits[expected_index]


def test_launcher_error_reports_no_commit(line):
    repository, commits = line
    search_result = repository.find_first_commit(
        commits[0], lambda commit: FakeExecutor(*[LAUNCHER_ERROR] * (commit in commits[5:]))
    )
    assert search_result.commit is None and "launcher" in search_result.note


def test_every_input_problem_is_tried_at_good_end_with_its_own_settings(line):
    repository, commits = line
    cases = {create_conv(k=k): Case(create_conv(k=k), environment={"MIOPEN_FIND_MODE": str(k)}) for k in range(1, 21)}
    old_bug = Bug("True", job_filter=lambda job: job.case.environment != {"MIOPEN_FIND_MODE": "14"})

    def create_executor(commit):
        return FakeExecutor(Bug("True") if commit in commits[5:] else old_bug)

    executor = create_executor(commits[-1])
    results = [results[0] for results in executor.run_sequence([Job(case) for case in cases.values()])]
    (finding,) = bisect_failures(results, executor, cases=cases, limits=Limits(rules=False)).findings
    history = History.from_revisions(repository.directory, commits[0], "HEAD")
    search_result = CommitSearch(
        history, lambda commit: nullcontext(create_executor(commit)), [finding]
    ).find_first_commit(finding)
    assert (search_result.commit, search_result.reproducer.problem) == (commits[5], create_conv(k=14))


@pytest.mark.parametrize("options", [("--target", "mine", "--good", "HEAD~1"), ("--target", "mine@HEAD@{0}")])
def test_reproducer_passes_once_work_tree_is_fixed(tmp_path, options):
    repository = Repository(tmp_path)
    for body in ("convolve(problem, t, device)", "convolve(problem, t, device, extra=1)"):
        write_target(tmp_path / "mine", body)
        repository.commit_all()
    _, document = run_miotriage_json(
        "bisect", format_pointwise_command(1), *options, "--device", "cpu", "--no-rules", cwd=tmp_path
    )
    (finding,) = document["findings"]
    write_target(tmp_path / "mine")
    commands = (shlex.split(finding[key])[1:] for key in ("reproducer", "revision_reproducer"))
    assert [run_miotriage(*command, "--device", "cpu", cwd=tmp_path).returncode for command in commands] == [0, 1]


def test_command_finds_a_commit_and_does_not_change_the_checkout(tmp_path):
    repository = Repository(tmp_path)
    directory = write_target(tmp_path / "kernels" / "mine")
    good = repository.commit_all()
    (directory / "BROKEN").touch()
    repository.commit_all()
    (directory / "BROKEN").unlink()
    repository.commit_all()
    write_target(directory, "convolve(problem, t, device, extra=int(problem.n > 4))")
    first_bad_index = repository.commit_all("Unroll the tail")
    repository.commit_all()
    (directory / "conv.cu").write_text("work in progress")
    repository.run_git("add", "-A")
    (tmp_path / ".git" / "info" / "exclude").write_text("reports\n")

    def get_state():
        return [
            repository.run_git(*command.split())
            for command in ("status --porcelain", "reflog", "show-ref", "diff --cached")
        ]

    before = get_state()
    arguments = (
        format_pointwise_command(9),
        "--target",
        "kernels/mine",
        "--device",
        "cpu",
        "--no-rules",
        "--good",
        good,
    )
    status, document = run_miotriage_json("bisect", *arguments, "--build", "test ! -e BROKEN", cwd=tmp_path)
    (finding,) = document["findings"]
    assert (status, finding["commit"], finding["minimal"]["n"]) == (1, first_bad_index, 5)
    assert finding["commit_search"]["note"] == "Unroll the tail"
    assert get_state() == before
    assert run_miotriage("bisect", *arguments, "--build", "false", cwd=tmp_path).returncode == 2
