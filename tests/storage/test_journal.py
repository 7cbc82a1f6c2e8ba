import json
import random
import resource
import tempfile
from dataclasses import replace
from pathlib import Path

import pytest
from factories import create_result, create_run
from hypothesis import given, settings
from hypothesis import strategies as st
from program import run_miotriage, run_miotriage_json
from small_targets import get_verdicts_by_n, write_list, write_target
from strategies import problems

from miotriage.errors import UsageError
from miotriage.problems import Case
from miotriage.results.verdict import Verdict
from miotriage.storage.journal import Journal, read_run
from miotriage.targets.revision import run_git

ARGUMENTS = ("run", "list.txt", "--target", "mine", "--device", "cpu", "--out", "out")


@pytest.fixture(scope="module")
def tmp_path(tmp_path_factory):
    """One for all, so that the run is made and its kernel compiled once."""
    return tmp_path_factory.mktemp("journal")


@pytest.fixture(scope="module")
def journal_text(tmp_path):
    """A run in which the second instance fails for n = 2."""
    (tmp_path / "outside.py").write_text("BAD = 2\n")
    write_target(
        tmp_path / "mine",
        instances='yield "a", run\nyield "b", run if problem.n != outside.BAD else lambda *_: None',
        top=f"import sys; sys.path.append({str(tmp_path)!r}); import outside\n",
    )
    write_list(tmp_path / "list.txt", [1, 2, 3])
    assert run_miotriage(*ARGUMENTS, "--seed", 7, cwd=tmp_path).returncode == 1
    return (tmp_path / "out" / "journal.jsonl").read_bytes()


@pytest.fixture
def finished(tmp_path, journal_text):
    journal = tmp_path / "out" / "journal.jsonl"
    journal.write_bytes(journal_text)
    return journal


def test_the_header_records_the_seed_target_and_device(finished):
    first = json.loads(finished.read_text().splitlines()[0])
    assert first["version"] == 1
    assert (first["run"]["seed"], first["run"]["target"], len(first["run"]["source_hash"])) == (7, "mine", 16)
    assert all(first["run"]["device"][key] for key in ("name", "model", "driver", "compiler"))


def test_a_journal_cut_anywhere_keeps_its_whole_lines_and_never_passes(finished):
    text = finished.read_bytes()
    for length in random.Random(0).sample(range(text.index(b"\n") + 1, len(text) - 1), 300):
        finished.write_bytes(text[:length])
        run = read_run(finished.parent)
        assert len(run.results) >= text[: text.rfind(b"\n", 0, length)].count(b'"verdict"')
        assert run.exit_status != 0


@st.composite
def draw_entries(draw):
    """Cases of distinct problems, each with the results of its instances."""
    entries = []
    for problem in draw(st.lists(problems(), min_size=1, max_size=3, unique=True)):
        case = Case(problem, name=draw(st.text(max_size=8)), line=draw(st.integers(0, 99)))
        instances = draw(st.lists(st.text(min_size=1, max_size=8), min_size=1, max_size=2, unique=True))
        results = [
            create_result(draw(st.sampled_from(Verdict)), instance, message=draw(st.text(max_size=20)))
            for instance in instances
        ]
        entries.append((case, [replace(result, problem=problem, process="1", turn=2) for result in results]))
    return entries


HEADER = create_run([]).header


def write_journal(directory, entries):
    """Returns the offset of the newline after the header, and after each result and finished problem."""
    path, result_ends, problem_ends = directory / "journal.jsonl", [], {}
    with Journal(directory) as journal:
        journal.write_header(HEADER.replace_fields(planned=len(entries)))
        header_end = path.stat().st_size - 1
        for case, results in entries:
            for result in results:
                journal.write_result(case, result)
                result_ends.append((result, path.stat().st_size - 1))
            journal.write_finished(case)
            problem_ends[case.problem] = path.stat().st_size - 1
    return header_end, result_ends, problem_ends


@given(draw_entries())
def test_cases_and_results_round_trip(entries):
    with tempfile.TemporaryDirectory() as directory:
        write_journal(Path(directory), entries)
        run = read_run(Path(directory))
    assert [vars(case) for case in run.cases.values()] == [vars(case) for case, _ in entries]
    assert run.results == [result for _, results in entries for result in results]
    assert run.finished == {case.problem for case, _ in entries}


@settings(max_examples=60)
@given(draw_entries(), st.data())
def test_truncation_at_any_byte_keeps_every_complete_record_before_and_after_a_resume(entries, data):
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        header_end, result_ends, problem_ends = write_journal(directory, entries)
        path = directory / "journal.jsonl"
        content = path.read_bytes()
        line_ends = [header_end, *(end for _, end in result_ends), *problem_ends.values()]
        boundaries = [end + offset for end in line_ends for offset in (-1, 0, 1) if end + offset >= header_end]
        length = data.draw(st.integers(header_end, len(content)) | st.sampled_from(boundaries))
        path.write_bytes(content[:length])
        truncated = read_run(directory)
        with Journal(directory) as journal:
            journal.write_header(truncated.header)
        for run in (truncated, read_run(directory)):
            assert run.results == [result for result, end in result_ends if end <= length]
            assert run.finished == {problem for problem, end in problem_ends.items() if end <= length}
            assert run.exit_status != 0 or length >= len(content) - 1


def test_resume_finishes_a_problem_that_was_cut_between_its_instances(finished, tmp_path):
    text = finished.read_bytes()
    finished.write_bytes(text[: text.index(b'"mismatch"')])
    status, document = run_miotriage_json(*ARGUMENTS, "--seed", 7, "--resume", cwd=tmp_path)
    assert (status, [r["verdict"] for r in document["results"]]) == (1, ["pass"] * 3 + ["mismatch"] + ["pass"] * 2)
    assert [result.to_json() for result in read_run(finished.parent).results] == document["results"]


def test_a_hang_is_tried_again_under_another_timeout(finished, tmp_path):
    finished.write_bytes(finished.read_bytes().replace(b'"mismatch"', b'"hang"'))
    for options, verdict in (((), "hang"), (("--timeout", 100), "mismatch")):
        _, document = run_miotriage_json(*ARGUMENTS, "--seed", 7, "--resume", *options, cwd=tmp_path)
        assert document["results"][3]["verdict"] == verdict


def test_resume_repeats_a_pass_that_was_stored_without_the_race_check(finished, tmp_path):
    records = [json.loads(line) for line in finished.read_text().splitlines()]
    for record in records:
        for key in ("races_checked", "races_unchecked"):
            record.get("detail", {}).pop(key, None)
    finished.write_text("".join(json.dumps(record) + "\n" for record in records))
    _, document = run_miotriage_json(*ARGUMENTS, "--seed", 7, "--resume", cwd=tmp_path)
    passes = [result["detail"] for result in document["results"] if result["verdict"] == "pass"]
    assert ["races_checked" in detail for detail in passes] == [True] * 5


def test_damage_in_the_middle_is_not_passed_over(finished):
    finished.write_bytes(finished.read_bytes().replace(b'"mismatch"', b"mismatch"))
    with pytest.raises(UsageError, match="damaged"):
        read_run(finished.parent)


def test_resume_refuses_what_would_mix_results(finished, tmp_path):
    def get_usage_error(*arguments):
        before = finished.read_bytes()
        completed = run_miotriage(*ARGUMENTS, *arguments, cwd=tmp_path)
        assert (completed.returncode, finished.read_bytes()) == (2, before)
        return completed.stderr

    assert "already holds a run" in get_usage_error("--seed", 7)
    assert "seed 7" in get_usage_error("--resume")
    for path in (tmp_path / "mine" / "scale.h", tmp_path / "outside.py"):
        original = path.read_text()
        path.write_text(original + "\n")
        assert path.name in get_usage_error("--seed", 7, "--resume")
        path.write_text(original)


def test_a_full_disk_stops_the_run_and_loses_nothing(finished, tmp_path):
    write_list(tmp_path / "long.txt", range(3, 200))
    arguments = ("run", "long.txt", *ARGUMENTS[2:-1], "limited")

    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    completed = run_miotriage(*arguments, cwd=tmp_path, preexec_fn=limit_files)
    assert completed.returncode == 125
    assert "cannot write" in completed.stderr
    assert 0 < len(read_run(tmp_path / "limited").finished) < 197
    status, document = run_miotriage_json(*arguments, "--resume", cwd=tmp_path)
    assert (status, get_verdicts_by_n(document)) == (0, dict.fromkeys(range(3, 200), "pass"))


def test_a_revision_resumes_in_a_new_checkout_whose_build_embeds_its_path(tmp_path):
    repository = tmp_path / "repository"
    write_target(repository / "mine", "open(os.path.dirname(__file__) + '/../built.txt')\nt.y[...] = t.x * t.w")
    run_git(repository, "init")
    run_git(repository, "add", "--all")
    run_git(repository, "-c", "user.name=Test", "-c", "user.email=test@example.invalid", "commit", "-m", "Add")
    write_list(repository / "list.txt", [1])
    arguments = ("run", "list.txt", "--target", "mine@HEAD", "--device", "cpu", "--out", "out", "--resume")
    for _ in range(2):
        completed = run_miotriage(*arguments, "--build", "pwd | tee built.h > ../built.txt", cwd=repository)
        assert completed.returncode == 0, completed.stderr
    assert (repository / "out/journal.jsonl").read_text().count('"verdict"') == 1
