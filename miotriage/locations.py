"""The paths of bundled files, the cache and ROCm."""

import os
import pathlib
import shlex
import shutil
import sys
from pathlib import Path

PACKAGE = Path(__file__).resolve().parent
# A wheel has kernels/ and configs/ inside the package; a checkout has them beside it.
_BUNDLE = PACKAGE / "bundled" if (PACKAGE / "bundled").is_dir() else PACKAGE.parent
KERNELS = _BUNDLE / "kernels"
CONFIGS = _BUNDLE / "configs"
if sys.version_info < (3, 13):  # 3.13 pickles a path with this module's name, and a worker may run on another version
    sys.modules.setdefault("pathlib._local", pathlib)
ROCM = Path(os.environ.get("ROCM_PATH") or "/opt/rocm")


def find_rocm_program(name: str) -> str | None:
    return shutil.which(name) or shutil.which(name, path=ROCM / "bin")


def format_install_command(extra: str) -> str:
    """The command that adds `extra` to this installation. Outside a checkout, pip reads the installed metadata."""
    project = ["--editable", f"{_BUNDLE}[{extra}]"] if PACKAGE.parent == _BUNDLE else [f"miotriage[{extra}]"]
    return shlex.join([sys.executable, "-m", "pip", "install", *project])


def list_project_arguments() -> list[str]:
    """The arguments of `pip install` that give another interpreter this miotriage."""
    if PACKAGE.parent == _BUNDLE:
        return ["--editable", str(_BUNDLE)]
    import json
    from importlib.metadata import Distribution

    installed = next(iter(Distribution.discover(name="miotriage", path=[str(PACKAGE.parent)])), None)
    if not (origin := json.loads((installed and installed.read_text("direct_url.json")) or "{}")):
        return [f"miotriage=={installed.version}" if installed else "miotriage"]
    vcs = origin.get("vcs_info")
    return [f"{vcs['vcs']}+{origin['url']}@{vcs['commit_id']}" if vcs else origin["url"]]


def get_cache_directory() -> Path:
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("MIOTRIAGE_CACHE") or user_cache / "miotriage").absolute()
