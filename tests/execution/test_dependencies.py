"""`--resume`, `merge` and revisions see what the target's process loads."""

import hashlib
import json
import os
import shutil
import subprocess

import pytest
from factories import create_result, create_run, store_run
from small_targets import write_target

from miotriage.errors import UsageError
from miotriage.execution.executor import JobExecutor
from miotriage.execution.run import run_cases
from miotriage.problems import Case, Conv
from miotriage.render.report.view_run import create_run_report
from miotriage.render.terminal.run_summary import format_run_summary
from miotriage.results.dependency_keys import remove_mtime
from miotriage.results.settings import Settings
from miotriage.storage.journal import read_run
from miotriage.storage.merge import merge_runs
from miotriage.targets.digests import compute_file_digest
from miotriage.targets.revision import BuildError, run_git
from miotriage.targets.spec import resolve_target

PROBLEM = Conv(n=2, c=1, k=1, input=(1, 1), filter=(1, 1))
CORRECT = "t.y[...] = t.x * t.w"


def run_target(target, directory=None, *, case=None, resume=True):
    """The run, and the cases that it did not take from the journal."""
    spec = target if hasattr(target, "label") else resolve_target(str(target))
    pending = []
    with JobExecutor(spec, Settings("cpu")) as executor:
        return run_cases(
            [case or Case(PROBLEM)], executor, directory, resume=resume, on_pending=pending.extend
        ), pending


def compile_source(path, source, *options):
    path.parent.mkdir(parents=True, exist_ok=True)
    subprocess.run(["g++", "-x", "c", "-", "-x", "none", "-o", path, *options], input=source.encode(), check=True)


def build_library(path, value=1):
    compile_source(path, f"int get_value(void) {{ return {value}; }}", "-shared", "-fPIC")


def build_driver(path, library):
    source = 'int get_value(void), puts(const char*); int main() { puts("MIOpenDriver"); return get_value(); }'
    compile_source(path, source, f"-L{library.parent}", "-lvalue", f"-Wl,-rpath,{library.parent}")


def commit_all(repository):
    run_git(repository, "init")
    run_git(repository, "add", "--all")
    run_git(repository, "-c", "user.name=Test", "-c", "user.email=test@example.invalid", "commit", "-m", "Change")
    return run_git(repository, "rev-parse", "HEAD")


@pytest.mark.parametrize("ending", [CORRECT, "os.abort()"], ids=["pass", "worker_dies"])
def test_resume_refuses_each_changed_dependency(tmp_path, monkeypatch, ending):
    build_library(tmp_path / "lib/libvalue.so")
    source = "int get_value(void); int get_outer(void) { return get_value(); }"
    link_options = f"-L{tmp_path}/lib", "-lvalue", f"-Wl,-rpath,{tmp_path}/lib"
    compile_source(tmp_path / "libouter.so", source, "-shared", "-fPIC", *link_options)
    (tmp_path / "site-packages").mkdir()
    (tmp_path / "site-packages/installed.py").write_text("")
    (tmp_path / "tuning.txt").write_text("1")
    (tmp_path / "tool.sh").write_text("true")
    body = f"""
        import installed
        ctypes.CDLL("{tmp_path}/libouter.so").get_outer()
        open("{tmp_path}/tuning.txt").read(), os.path.exists("missing")
        open("{tmp_path}/output.txt", "w").write(str(os.getpid())), open("{tmp_path}/output.txt").read()
        subprocess.run(["sh", "{tmp_path}/tool.sh"], env=dict(os.environ))
        os.getenv("TILE_SIZE")
        {ending}
    """
    target = write_target(tmp_path / "mine", body, top=f"import sys; sys.path.append('{tmp_path}/site-packages')\n")
    run_target(target, tmp_path / "out")
    (tmp_path / "output.txt").unlink()
    monkeypatch.setenv("UNREAD_VARIABLE", "1")
    assert run_target(target, tmp_path / "out")[1] == []

    for name in ("lib/libvalue.so", "site-packages/installed.py", "tuning.txt", "tool.sh"):
        original = (tmp_path / name).read_bytes()
        (tmp_path / name).write_bytes(original + b"\n")
        with pytest.raises(UsageError, match=name):
            run_target(target, tmp_path / "out")
        (tmp_path / name).write_bytes(original)
    for name in ("TILE_SIZE", "CUDNN_CONV_WSCAP_DBG", "LD_LIBRARY_PATH"):
        with monkeypatch.context() as context:
            context.setenv(name, "8")
            with pytest.raises(UsageError, match=name):
                run_target(target, tmp_path / "out")


def test_resume_sees_a_drivers_library_and_perf_db(tmp_path, monkeypatch):
    monkeypatch.setenv("MIOPEN_USER_DB_PATH", str(tmp_path))
    build_library(library := tmp_path / "lib/libvalue.so")
    build_driver(tmp_path / "driver", library)
    target = f"driver:{tmp_path}/driver"
    run_target(target, tmp_path / "out")
    journal = tmp_path / "out/journal.jsonl"
    journal.write_bytes(journal.read_bytes().replace(b'"verdict":"error"', b'"verdict":"crash"'))
    assert run_target(target, tmp_path / "out")[1] == []
    (tmp_path / "gfx942.udb.txt").write_text("tuned")
    with pytest.raises(UsageError, match="perf-db"):
        run_target(target, tmp_path / "out")
    (tmp_path / "gfx942.udb.txt").unlink()
    build_library(library, 2)
    with pytest.raises(UsageError, match="libvalue"):
        run_target(target, tmp_path / "out")


def test_resume_retries_after_a_missing_module_is_installed(tmp_path):
    target = write_target(tmp_path / "mine", CORRECT, top=f"import sys; sys.path.append('{tmp_path}'); import later\n")
    assert run_target(target, tmp_path / "out")[0].exit_status == 125
    (tmp_path / "later.py").touch()
    assert [
        (run.exit_status, len(pending)) for run, pending in (run_target(target, tmp_path / "out") for _ in "12")
    ] == [(0, 1), (0, 0)]


def test_resume_runs_a_problem_again_under_other_pins(tmp_path):
    target = write_target(tmp_path / "mine", CORRECT)
    pinned = Case(PROBLEM, environment={"MIOPEN_DEBUG_CONV_GEMM": "0"})
    assert [len(run_target(target, tmp_path / "out", case=case)[1]) for case in (None, pinned, pinned)] == [1, 1, 0]


def test_header_and_reports_name_libraries_and_only_kernel_selecting_variables(tmp_path, monkeypatch):
    for name in ("DATABASE_URL", "TRITON_API_KEY"):
        monkeypatch.setenv(name, "hunter2")
    monkeypatch.setenv("MIOPEN_FIND_MODE", "1")
    target = write_target(tmp_path / "mine", CORRECT, top="import os, triton; os.environ['DATABASE_URL']\n")
    (target / "triton.py").write_text("__version__ = '3.9'")
    run_target(target, tmp_path / "out")
    run = run_target(target, tmp_path / "out")[0]
    assert run.header.libraries == read_run(tmp_path / "out").header.libraries == {"Triton": "3.9"}
    assert "MIOPEN_FIND_MODE=1" in format_run_summary(run)
    assert ("Libraries", "Triton 3.9") in create_run_report(run).properties
    assert "DATABASE_URL" not in json.dumps(run.header.to_json())
    assert "hunter2" not in (tmp_path / "out/journal.jsonl").read_text()


def test_journal_without_setup_records_resumes_and_merges(tmp_path):
    target = write_target(tmp_path / "mine", CORRECT)
    run_target(target, tmp_path / "new")
    header, source_files, *records = map(json.loads, (tmp_path / "new/journal.jsonl").read_text().splitlines())
    del header["first"], header["run"]["environment"], header["run"]["libraries"]
    records = [header, source_files, *(record for record in records if "files" not in record)]
    (tmp_path / "old").mkdir()
    (tmp_path / "old/journal.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    assert merge_runs([tmp_path / "old", tmp_path / "new"]).exit_status == 0
    assert [run_target(target, tmp_path / "old")[1] for _ in "12"] == [[], []]


@pytest.mark.new_interpreter
def test_merge_accepts_identical_installations_only(tmp_path, monkeypatch):
    target = write_target(tmp_path / "mine", CORRECT, top="import installed\n")
    for index, (name, value) in enumerate((("a", 1), ("b", 1), ("c", 2))):
        module = tmp_path / name / "site-packages/installed.py"
        module.parent.mkdir(parents=True)
        module.write_text(f"VALUE = {value}\n" + "#" * 200_000)
        os.utime(module, (index, index))
        with monkeypatch.context() as context:
            context.syspath_prepend(module.parent)
            context.setenv("PYTHONPATH", str(module.parent))
            run_target(target, tmp_path / name / "out")
    assert merge_runs([tmp_path / "a/out", tmp_path / "b/out"]).exit_status == 0
    with pytest.raises(UsageError, match=r"installed\.py"):
        merge_runs([tmp_path / "a/out", tmp_path / "c/out"])


def test_large_installed_file_has_a_stat_signature(tmp_path):
    path = tmp_path / "site-packages/libbig.so"
    path.parent.mkdir()
    path.write_bytes(bytes(1 << 20))
    before = compute_file_digest(path)
    os.utime(path, (1, 1))
    assert before != compute_file_digest(path)
    assert remove_mtime(before) == remove_mtime(compute_file_digest(path))


@pytest.mark.parametrize("has_first_key", [True, False])
def test_concatenated_journals_are_refused(tmp_path, has_first_key):
    journals = [store_run(create_run([create_result(verdict)]), tmp_path / verdict) for verdict in ("mismatch", "pass")]
    content = b"".join((directory / "journal.jsonl").read_bytes() for directory in journals)
    (tmp_path / "journal.jsonl").write_bytes(content if has_first_key else content.replace(b',"first":true', b""))
    with pytest.raises(UsageError, match="several runs"):
        read_run(tmp_path)


def test_merge_of_shards_that_leave_something_untested_is_no_pass(tmp_path):
    def store_shard(name, results, shard, digest="list", problems=1):
        whole = {"digest": digest, "problems": problems}
        return store_run(create_run(results, inputs=[], shard=shard, whole=whole), tmp_path / name)

    first = store_shard("first", [create_result("pass")], "1/2")
    assert merge_runs([store_shard("empty", [], "1/1", problems=0)]).exit_status == 125
    with pytest.raises(UsageError, match="different lists"):
        merge_runs([first, store_shard("other_list", [create_result("pass", k=4)], "2/2", "other")])
    with pytest.raises(UsageError, match="overlap"):
        merge_runs([first, store_shard("other_count", [create_result("pass")], "1/3")])
    unlisted = store_shard("unlisted", [create_result("error", None)], "1/2")
    journal = first / "journal.jsonl"
    journal.write_bytes(b"".join(journal.read_bytes().splitlines(keepends=True)[:-1]))
    assert merge_runs([unlisted, first]).exit_status == 125


@pytest.mark.parametrize(
    ("statement", "verdict"),
    [
        ("ctypes.CDLL('{}/build/libvalue.so')", "error"),
        ("ctypes.CDLL('{}/build/libvalue.so'); os.abort()", "error"),
        ("open('{}/build/tuning.txt')", "error"),
        ("subprocess.run('{}/build/tool')", "error"),
        ("open('{}/mine/scale.h')", "pass"),
        ("open('{}/environment/share/data.txt')", "pass"),
        ("open('{}/environment/site-packages/project.py')", "error"),
    ],
)
def test_revision_uses_nothing_of_the_work_tree(tmp_path, statement, verdict):
    write_target(tmp_path / "mine", f"{statement.format(tmp_path)}\n{CORRECT}")
    commit_all(tmp_path)
    files = {
        "build/tuning.txt": "1",
        "environment/pyvenv.cfg": "",
        "environment/share/data.txt": "",
        "environment/site-packages/project.py": "",
        "environment/site-packages/project-1.dist-info/RECORD": "project.py,,\n",
        "environment/site-packages/project-1.dist-info/direct_url.json": json.dumps(
            {"url": tmp_path.as_uri(), "dir_info": {}}
        ),
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    shutil.copy("/bin/true", tmp_path / "build/tool")
    if "CDLL" in statement:
        build_library(tmp_path / "build/libvalue.so")
    assert [each.verdict for each in run_target(f"{tmp_path}/mine@HEAD")[0].results] == [verdict]


def test_driver_at_a_revision_uses_no_library_of_the_work_tree(tmp_path, monkeypatch):
    (tmp_path / "README").touch()
    commit_all(tmp_path)
    build_library(library := tmp_path / "lib/libvalue.so")
    build_driver(tmp_path / "driver", library)
    monkeypatch.chdir(tmp_path)
    spec = resolve_target("driver:./driver").check_out_revision("HEAD", f"cp {tmp_path}/driver .")
    assert f"work tree's {library}" in run_target(spec)[0].results[0].detail.message


@pytest.mark.parametrize("option", ["--filter=blob:none", "--depth=2", "--sparse"])
def test_incomplete_clone_gives_the_revisions_own_files(tmp_path, option):
    origin = tmp_path / "origin"
    write_target(origin / "mine")
    (origin / os.fsdecode(b"caf\xe9.txt")).touch()
    commit_all(origin)
    for text in ("old", "new"):
        (origin / "mine/scale.h").write_text(text)
        commit_all(origin)
    run_git(origin, "config", "uploadpack.allowFilter", "true")
    run_git(tmp_path, "clone", option, origin.as_uri(), "clone")
    (tmp_path / "clone/mine").mkdir(exist_ok=True)
    if option.startswith("--filter"):
        origin.rename(tmp_path / "unreachable")
        with pytest.raises(BuildError, match="cannot check out"):
            resolve_target("clone/mine@HEAD~", base=tmp_path)
        (tmp_path / "unreachable").rename(origin)
    spec = resolve_target("clone/mine@HEAD~", base=tmp_path)
    assert ((spec.directory / "scale.h").read_text(), spec.uses_work_tree_launcher) == ("old", False)


def test_lfs_pointer_is_replaced_by_its_object_or_is_an_error(tmp_path):
    object_id = hashlib.sha256(b"content").hexdigest()
    target = write_target(tmp_path / "mine", f"open(os.path.dirname(__file__) + '/weights.bin')\n{CORRECT}")
    (target / "weights.bin").write_text(f"version https://git-lfs.github.com/spec/v1\noid sha256:{object_id}\nsize 7\n")
    (target / ".gitattributes").write_text("*.bin filter=lfs\n")
    commit_all(tmp_path)
    assert "LFS pointer" in run_target(f"{target}@HEAD")[0].results[0].detail.message
    stored_path = tmp_path / ".git/lfs/objects" / object_id[:2] / object_id[2:4] / object_id
    stored_path.parent.mkdir(parents=True)
    stored_path.write_text("content")
    (tmp_path / "README").touch()
    commit_all(tmp_path)
    assert (resolve_target(f"{target}@HEAD").directory / "weights.bin").read_text() == "content"


def test_revision_may_put_its_own_module_before_the_work_trees(tmp_path, monkeypatch):
    top = "import os, sys; sys.path.insert(0, os.path.dirname(__file__) + '/..'); import project\n"
    write_target(tmp_path / "mine", CORRECT, top=top)
    (tmp_path / "project.py").write_text("")
    commit_all(tmp_path)
    (tmp_path / "project.py").write_text("raise ImportError")
    monkeypatch.syspath_prepend(tmp_path)
    assert run_target(f"{tmp_path}/mine@HEAD")[0].exit_status == 0


def test_driver_at_a_revision_searches_the_checkout_for_data(tmp_path, monkeypatch):
    (tmp_path / "README").touch()
    commit_all(tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MIOPEN_SYSTEM_DB_PATH", f"{tmp_path}/kernels")
    spec = resolve_target("driver:A=1 ./driver").check_out_revision("HEAD", "true")
    assert spec.argv[0] == "env"
    assert spec.argv[-3:] == (f"MIOPEN_SYSTEM_DB_PATH={spec.cwd}/kernels", "A=1", "./driver")


def test_each_journal_of_one_executor_has_every_dependency(tmp_path):
    with JobExecutor(resolve_target(str(write_target(tmp_path / "mine", CORRECT))), Settings("cpu")) as executor:
        for name in ("first", "second"):
            run_cases([Case(PROBLEM)], executor, tmp_path / name)
    assert read_run(tmp_path / "first").files == read_run(tmp_path / "second").files


def test_merge_refuses_a_rebuild_that_differs_only_in_the_middle(tmp_path):
    path = tmp_path / "site-packages/libtable.so"
    target = write_target(tmp_path / "mine", CORRECT, top=f"import ctypes; ctypes.CDLL('{path}')\n")
    for name, value in (("first", 1), ("same", 1), ("rebuilt", 2)):
        source = f"const int table[100000] = {{[50000] = {value}}};"
        compile_source(path, source, "-shared", "-fPIC", "-s", "-Wl,--build-id=none")
        with JobExecutor(resolve_target(str(target)), Settings("cpu")) as executor:
            for _ in "12":
                run_cases([Case(PROBLEM)], executor, tmp_path / name, resume=True, header_fields={"shard": "1/1"})
    assert merge_runs([tmp_path / "first", tmp_path / "same"]).exit_status == 0
    with pytest.raises(UsageError, match=r"content of libtable\.so"):
        merge_runs([tmp_path / "first", tmp_path / "rebuilt"])


@pytest.mark.parametrize("command", ["status", "mv library moved", "rm library", "submodule deinit library"])
def test_revision_has_its_own_commit_of_a_submodule(tmp_path, command):
    origin, project = tmp_path / "origin", tmp_path / "project"
    write_target(origin)
    commit_all(origin)
    write_target(project / "mine")
    run_git(project, "init")
    run_git(project, "-c", "protocol.file.allow=always", "submodule", "add", "--name", "a.name", str(origin), "library")
    commit = commit_all(project)
    (project / "library/scale.h").write_text("newer")
    commit_all(project / "library")
    commit_all(project)
    run_git(project, *command.split())
    checkout = resolve_target(f"{project}/mine@{commit}").directory.parent
    assert (checkout / "library/scale.h").read_text() == "#define SCALE 1\n"


@pytest.mark.parametrize(
    ("name", "statement"),
    [
        ("mine/launches.log", "open(path, 'a+').write(text)"),
        ("mine/cache.json", "open(path + '.tmp', 'w').write(text); os.replace(path + '.tmp', path)"),
        ("mine/cache.json", "try: open(path)\nexcept OSError: open(path, 'w').write(text)"),
        ("cache.json", "try: open(path)\nexcept OSError: open(path, 'w').write(text)"),
    ],
)
def test_file_that_the_target_creates_does_not_prevent_resume(tmp_path, name, statement):
    target = write_target(tmp_path / "mine", f"path, text = '{tmp_path / name}', 'text'\n{statement}\n{CORRECT}")
    assert run_target(target, tmp_path / "out")[0].exit_status == 0
    (tmp_path / name).write_text("from a later launch")
    assert run_target(target, tmp_path / "out")[1] == []


def test_existing_file_that_the_target_reads_and_rewrites_is_a_dependency(tmp_path):
    (path := tmp_path / "tuning.json").write_text("1")
    target = write_target(
        tmp_path / "mine", f"text = open('{path}').read(); open('{path}', 'w').write(text)\n{CORRECT}"
    )
    run_target(target, tmp_path / "out")
    path.write_text("2")
    with pytest.raises(UsageError, match=r"tuning\.json"):
        run_target(target, tmp_path / "out")


def test_merge_ignores_a_generated_file_but_no_source_file(tmp_path):
    target = write_target(
        tmp_path / "mine", f"open('{tmp_path}/mine/cache.json', 'w').write(str(os.getpid()))\n{CORRECT}"
    )
    for name in ("first", "second"):
        run_target(target, tmp_path / name)
    assert merge_runs([tmp_path / "first", tmp_path / "second"]).exit_status == 0
    for name in ("scale.h", "new.h"):
        (target / "scale.h").write_text("#define SCALE 1\n")
        (target / name).write_text("edited")
        run_target(target, tmp_path / name)
        with pytest.raises(UsageError, match="source"):
            merge_runs([tmp_path / "first", tmp_path / name])
