import subprocess

import pytest
from program import run_miotriage_json
from small_targets import format_pointwise_command, get_verdicts_by_n, write_target

from miotriage.errors import UsageError
from miotriage.execution.executor import JobExecutor
from miotriage.problems import Case, Conv
from miotriage.results.result import Job
from miotriage.results.settings import Settings
from miotriage.targets.revision import BuildError, has_edits
from miotriage.targets.spec import resolve_target
from miotriage.workers.protocol import ListInstancesRequest

CASE = Case(Conv(n=2, c=1, k=1, input=(1, 1), filter=(1, 1)))


def run_git(directory, *arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    return subprocess.run(["git", "-C", directory, *identity, *arguments], check=True, capture_output=True).stdout


def test_two_versions_with_like_named_modules_share_a_worker(tmp_path):
    specs = []
    for version in ("old", "new"):
        body = "import late\nyield early.NAME + late.NAME + sibling.NAME, run"
        directory = write_target(tmp_path / version, instances=body, top="import early\nfrom . import sibling\n")
        for module in ("early", "late", "sibling"):
            (directory / f"{module}.py").write_text(f"NAME = {version[0]!r}")
        specs.append(resolve_target(str(directory)))
    with JobExecutor(specs[0], Settings("cpu")) as executor:
        responses = [executor.submit_request(ListInstancesRequest(spec, CASE)) for spec in specs * 2]
    assert responses == [["ooo"], ["nnn"], ["ooo"], ["nnn"]]


def test_an_edited_header_is_compiled_again(tmp_path, device_name):
    directory = write_target(tmp_path / "mine")
    arguments = ("run", format_pointwise_command(4), "--target", directory, "--device", device_name)
    assert get_verdicts_by_n(run_miotriage_json(*arguments, cwd=tmp_path)[1]) == {4: "pass"}
    (directory / "scale.h").write_text("#define SCALE 2\n")
    assert get_verdicts_by_n(run_miotriage_json(*arguments, cwd=tmp_path)[1]) == {4: "mismatch"}


def test_the_users_directory_has_priority_over_a_bundled_target(tmp_path):
    assert resolve_target("igemm", base=tmp_path).bundled
    write_target(tmp_path / "igemm")
    assert resolve_target("igemm", base=tmp_path).directory == tmp_path / "igemm"


@pytest.mark.parametrize(("top", "verdict"), [("ALIGNMENT = 256", "pass"), ("", "crash"), ("ALIGNMENT = 24", "error")])
def test_alignment_is_what_the_target_asks_for(tmp_path, top, verdict):
    write_target(tmp_path, "assert t.x.ctypes.data % 256 == 0\nconvolve(problem, t, device)", top=top)
    with JobExecutor(resolve_target(str(tmp_path)), Settings("cpu")) as executor:
        assert executor.run_sequence([Job(CASE)])[0][0].verdict == verdict


def test_a_drivers_command_is_read_as_a_shell_would(monkeypatch):
    monkeypatch.setenv("HOME", "/home/me")
    argv = resolve_target("driver:LIBS=~/a:~/b ~/MIOpenDriver x~").argv
    assert argv == ("env", "LIBS=/home/me/a:/home/me/b", "/home/me/MIOpenDriver", "x~")


def test_a_revision_that_reads_the_work_tree_is_not_judged(tmp_path):
    top = f"import sys; sys.path.append({str(tmp_path)!r}); import installed\n"
    directory = write_target(tmp_path / "mine", "t.y[...] = t.x * t.w * installed.SCALE", top=top)
    (tmp_path / "installed.py").write_text("SCALE = 2")
    run_git(tmp_path, "init")
    run_git(tmp_path, "add", ".")
    run_git(tmp_path, "commit", "-m", "Wrong")

    def run_twice():
        with JobExecutor(resolve_target(f"{directory}@HEAD"), Settings("cpu")) as executor:
            return [results[0] for _, results in executor.run_jobs([Job(CASE)] * 2)]

    assert [result.verdict for result in run_twice()] == ["mismatch"] * 2
    (tmp_path / "installed.py").write_text("SCALE = 1")
    for result in run_twice():
        assert result.verdict == "error"
        assert "installed.py" in result.detail.message


def test_a_revision_is_read_without_touching_the_repository(tmp_path):
    directory = write_target(tmp_path / "kernels" / "mine")
    run_git(tmp_path, "init")
    run_git(tmp_path, "add", "kernels/mine/conv.cu", "kernels/mine/scale.h")
    run_git(tmp_path, "commit", "-m", "Before there was a target.py")
    (directory / "scale.h").write_text("#define SCALE 2\n")

    def read_all_files():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    before = read_all_files()
    assert has_edits(directory)
    spec = resolve_target(f"{directory}@HEAD", build="echo built > marker")
    assert (spec.directory / "scale.h").read_text() == "#define SCALE 1\n"
    assert (spec.directory / "target.py").read_text() == (directory / "target.py").read_text()
    assert (spec.directory / "marker").exists()
    assert read_all_files() == before
    with pytest.raises(BuildError, match="status 3"):
        resolve_target(f"{directory}@HEAD", build="exit 3")
    with pytest.raises(UsageError, match="no revision 'v9'"):
        resolve_target(f"{directory}@v9")


def test_a_directory_newer_than_the_revision_provides_only_its_target_py(tmp_path):
    (tmp_path / "conv.cu").write_text("old")
    run_git(tmp_path, "init")
    run_git(tmp_path, "add", ".")
    run_git(tmp_path, "commit", "-m", "Before there was a target")
    (tmp_path / "conv.cu").write_text("new")
    launcher = write_target(tmp_path / "own") / "target.py"
    (tmp_path / "ci/triage").mkdir(parents=True)
    (tmp_path / "ci/triage/target.py").write_text(launcher.read_text())
    spec = resolve_target("ci/triage@HEAD", base=tmp_path)
    assert (list(spec.files), spec.uses_work_tree_launcher) == (["target.py"], True)
    assert (spec.directory / "../../conv.cu").read_text() == "old"
    with pytest.raises(BuildError, match=r"own does not exist at HEAD.* not conv.cu"):
        resolve_target("own@HEAD", base=tmp_path)
    assert list(resolve_target("own@HEAD", base=tmp_path, build="true").files) == ["target.py"]
    run_git(tmp_path, "add", ".")
    run_git(tmp_path, "commit", "-m", "Add the targets")
    assert not has_edits(tmp_path)
    spec = resolve_target("ci/triage@HEAD", base=tmp_path)
    assert (spec.uses_work_tree_launcher, spec.commit) == (
        False,
        run_git(tmp_path, "rev-parse", "HEAD").decode().strip(),
    )
