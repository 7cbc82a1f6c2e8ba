"""A target as it was at a git revision. The user's work tree, index and HEAD are only read."""

import os
import re
import shutil
import subprocess
from functools import cache
from pathlib import Path

from miotriage.errors import UsageError
from miotriage.temporary import TemporaryDirectory

_BUILD_OUTPUT_LINES = 15
_SOURCE_SUFFIXES = (".py", ".cu", ".cuh", ".hip", ".cpp", ".h", ".hpp")
# Inside a git hook these variables would aim every command at the user's own index.
_REPOSITORY_VARIABLES = ("GIT_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY")
# What a checkout needs to convert files as the user's does, and to fetch the blobs that a partial clone lacks.
_INHERITED_SETTING = re.compile(r"(remote|url|http|credential|filter)\..*|core\.(sshcommand|autocrlf|eol)")
_LFS_POINTER = re.compile(rb"version https://git-lfs\S+\n(?:ext-.*\n)*oid sha256:([0-9a-f]{64})\n")


class BuildError(UsageError):
    """This revision cannot be judged; another may be."""


def run_git(directory: Path, *arguments: str, standard_input: str = "") -> str:
    environment = _get_environment() | {"GIT_LFS_SKIP_SMUDGE": "1"}
    if (directory / "HEAD").is_file() and (directory / "objects").is_dir() and "modules" in directory.parts:
        environment |= {"GIT_DIR": ".", "GIT_WORK_TREE": "."}  # a removed submodule's core.worktree does not exist
    try:
        completed_process = subprocess.run(
            ["git", "-C", str(directory), *arguments],
            input=os.fsencode(standard_input),
            capture_output=True,
            env=environment,
        )
    except FileNotFoundError:
        raise UsageError("revisions need git, which is not installed") from None
    if completed_process.returncode:
        raise UsageError(
            f"git {arguments[0]} failed in {directory}: {completed_process.stderr.decode(errors='replace').strip()}"
        )
    return os.fsdecode(completed_process.stdout).strip()


def _get_environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name not in _REPOSITORY_VARIABLES}


def find_repository(directory: Path) -> Path:
    return Path(run_git(directory, "rev-parse", "--show-toplevel"))


def resolve_commit(directory: Path, revision: str) -> str:
    repository = find_repository(directory)
    try:
        return run_git(repository, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")
    except UsageError:
        is_shallow = run_git(repository, "rev-parse", "--is-shallow-repository") == "true"
        advice = "; it is a shallow clone, which `git fetch --unshallow` completes" if is_shallow else ""
        raise UsageError(f"{repository} has no revision {revision!r}{advice}") from None


def has_edits(directory: Path) -> bool:
    """Whether a tracked file of its repository differs from HEAD. The option keeps git from refreshing the index."""
    return bool(run_git(directory, "--no-optional-locks", "status", "--porcelain", "--untracked-files=no"))


def check_out_directory(directory: Path, revision: str, build: str | None = None) -> Path:
    """The target's directory within a private copy of its repository, which lasts until the program ends."""
    directory = directory.resolve()
    repository = find_repository(directory)
    checkout = check_out_repository(repository, resolve_commit(directory, revision))
    copy = (checkout / directory.relative_to(repository)).resolve()
    if not copy.is_relative_to(checkout) or copy.is_file():
        raise BuildError(f"at {revision}, {directory.name} is not a directory inside the repository")
    if not copy.is_dir():
        # A directory made for target.py alone launches code from elsewhere in the repository. One with code of its own
        # is simply too new, unless the build brings that code.
        own = sorted(
            path.name for path in directory.iterdir() if path.suffix in _SOURCE_SUFFIXES and path.name != "target.py"
        )
        if own and not build:
            raise BuildError(
                f"{directory.name} does not exist at {revision}, and only target.py is taken from the work tree, "
                f"not {own[0]}. If that holds none of the code to be judged, copy it in with --build"
            )
        copy.mkdir(parents=True)
    if not (copy / "target.py").exists():
        if not (directory / "target.py").exists():
            raise UsageError(f"{directory} has no target.py, neither at {revision} nor in the work tree")
        shutil.copy(directory / "target.py", copy)
    if build:
        run_build(build, copy, revision)
    return copy


@cache
def check_out_repository(repository: Path, commit: str) -> Path:
    tree = TemporaryDirectory(f"miotriage-{commit[:8]}-").path.resolve()
    git_directory = repository / run_git(repository, "rev-parse", "--git-common-dir")
    _initialize_repository(tree, repository, git_directory)
    try:
        run_git(tree, "checkout", "--quiet", "--detach", commit)
    except UsageError as error:
        raise BuildError(f"cannot check out {commit[:12]} of {repository}: {error}") from None
    # git exits with 0 where it could not read a blob or write a file.
    if missing_path := run_git(tree, "ls-files", "--deleted", "-z").partition("\0")[0]:
        raise BuildError(f"cannot check out {missing_path} at {commit[:12]}: {repository} lacks its content")
    for path in filter(None, run_git(tree, "ls-files", "-z", ":(attr:filter=lfs)").split("\0")):
        if object_id := read_lfs_pointer(tree / path):
            stored_path = git_directory / "lfs/objects" / object_id[:2] / object_id[2:4] / object_id
            if stored_path.is_file():
                shutil.copyfile(stored_path, tree / path)
    for entry in run_git(tree, "ls-files", "--stage", "-z").split("\0"):
        mode, _, rest = entry.partition(" ")
        if mode == "160000":  # a submodule, taken from the user's copy so that nothing is fetched
            pinned, path = rest.split(" ")[0], rest.split("\t", 1)[1]
            name = _get_submodule_name(tree, path)  # it stays the same when the submodule is moved
            sources = git_directory / "modules" / name / "HEAD", repository / path / ".git"
            if source := next((source.parent for source in sources if source.exists()), None):
                shutil.copytree(check_out_repository(source, pinned), tree / path, symlinks=True, dirs_exist_ok=True)
    return tree


def _get_submodule_name(checkout: Path, path: str) -> str:
    has_settings = (checkout / ".gitmodules").is_file()
    listing = run_git(checkout, "config", "--file", ".gitmodules", "--list", "-z") if has_settings else ""
    match = re.search(rf"(?:^|\0)submodule\.([^\0\n]+)\.path\n{re.escape(path)}\0", listing)
    return match[1] if match else path


def read_lfs_pointer(path: Path) -> str | None:
    """The object ID, if `path` holds a Git LFS pointer instead of the content."""
    if not path.is_file() or path.stat().st_size > 1024:
        return None
    match = _LFS_POINTER.match(path.read_bytes())
    return match[1].decode() if match else None


def _initialize_repository(tree: Path, repository: Path, git_directory: Path) -> None:
    """Borrows the objects of `repository`. `git clone --shared` does not for a shallow clone."""
    object_format = run_git(repository, "rev-parse", "--show-object-format")
    run_git(tree, "init", "--quiet", "--template=", f"--object-format={object_format}")
    (tree / ".git/objects/info/alternates").write_bytes(os.fsencode(git_directory / "objects") + b"\n")
    if (git_directory / "shallow").exists():
        shutil.copyfile(git_directory / "shallow", tree / ".git/shallow")
    settings = [
        entry.partition("\n")[::2] for entry in run_git(repository, "config", "--local", "--list", "-z").split("\0")
    ]
    inherited = [(name, value) for name, value in settings if _INHERITED_SETTING.fullmatch(name)]
    inherited += [(f"remote.{value}.promisor", "true") for name, value in settings if name == "extensions.partialclone"]
    for name, value in (*inherited, ("core.hooksPath", os.devnull), ("core.sparseCheckout", "false")):
        run_git(tree, "config", "--add", name, value)
    tags = run_git(repository, "for-each-ref", "--format=create %(refname) %(objectname)", "refs/tags")
    if tags:  # a build may call `git describe`
        run_git(tree, "update-ref", "--stdin", standard_input=tags + "\n")


@cache
def run_build(command: str, directory: Path, revision: str) -> None:
    completed_process = subprocess.run(
        command,
        shell=True,  # the user typed it as a shell command
        cwd=directory,
        env=_get_environment(),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
    if completed_process.returncode:
        output = "\n".join(completed_process.stdout.splitlines()[-_BUILD_OUTPUT_LINES:])
        raise BuildError(f"the build of {revision} ended with status {completed_process.returncode}\n{output}".strip())
