"""Lists the installed dependencies, and how to install the missing ones. It does not open a GPU."""

import os
import runpy
import shutil
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

from miotriage.locations import ROCM, find_rocm_program, format_install_command

_CUPY_FOR_CUDA = ("cupy-cuda13x", "cupy-cuda12x", "cupy")
_ROCM_ADVICE = "install ROCm 7, or set ROCM_PATH to it"
_DRIVER_REMEDIES = {
    "MIOpenDriver": "apt-get install miopen-hip",
    "ckProfiler": "make ckProfiler, in Composable Kernel's build directory",
}
_PYTORCH_ADVICE = "install a build for this GPU from https://pytorch.org/get-started/locally"


class Item(NamedTuple):
    name: str
    found: str | None  # its version or path
    purpose: str
    remedy: str
    required: bool = False  # by the chosen device


def list_dependencies(device: str) -> Iterator[Item]:
    compiler = shutil.which((os.environ.get("CXX") or "g++").split()[0])
    yield Item("g++", compiler, "the CPU device", "apt-get install g++", device == "cpu")
    if device != "hip":
        remedy = f"{format_install_command('cuda13')} (cuda12 for drivers before 580)"
        yield Item("CuPy", _find_version(*_CUPY_FOR_CUDA), "NVIDIA GPUs", remedy, device == "cuda")
        yield Item("cuda-bindings", _find_version("cuda-bindings"), "NVIDIA GPUs", remedy, device == "cuda")
    if device != "cuda":
        is_required, remedy = device == "hip", format_install_command("rocm")
        cupy = _find_version(*(name for name in _list_distributions() if name.startswith(("cupy-rocm", "amd-cupy"))))
        yield Item("CuPy for ROCm", cupy, "AMD GPUs", remedy, is_required)
        yield Item("rocm-bindings-hip", _find_version("rocm-bindings-hip"), "AMD GPUs", remedy, is_required)
        library = next(map(str, sorted(ROCM.glob("lib*/libhiprtc.so*"))), None)
        yield Item("hipRTC", library, "AMD GPUs", _ROCM_ADVICE, is_required)
        yield Item("hipcc", shutil.which("hipcc"), "CuPy on AMD GPUs", f'export PATH="{ROCM}/bin:$PATH"', is_required)
    if device == "hip":
        usable = "readable" if os.access("/dev/kfd", os.R_OK | os.W_OK) else None
        remedy = 'usermod -aG render,video "$USER"; in a container, --device /dev/kfd --device /dev/dri'
        yield Item("/dev/kfd", usable, "AMD GPUs", remedy, required=True)
    for program, remedy in _DRIVER_REMEDIES.items():
        yield Item(program, find_rocm_program(program), f"--target driver:{program}", remedy)
    yield _check_pytorch(device)
    yield Item("git", shutil.which("git"), "revisions and commit bisection", "apt-get install git")
    yield Item("Ray", _find_version("ray"), "--ray", format_install_command("ray"))


def _check_pytorch(device: str) -> Item:
    """A build for another GPU vendor counts as missing. The `torch` extra installs the NVIDIA build."""
    if device != "cpu" and (distribution := next(iter(metadata.distributions(name="torch")), None)):
        version_path = Path(str(distribution.locate_file("torch/version.py")))  # importing PyTorch would take seconds
        if version_path.is_file() and not runpy.run_path(str(version_path)).get(device):
            remedy = f"{distribution.version} is not built for {device}; {_PYTORCH_ADVICE}"
            return Item("PyTorch", None, "--target torch", remedy)
    remedy = _PYTORCH_ADVICE if device == "hip" else format_install_command("torch")
    return Item("PyTorch", _find_version("torch"), "--target torch", remedy)


def _list_distributions() -> list[str]:
    return [(distribution.name or "").lower().replace("_", "-") for distribution in metadata.distributions()]


def _find_version(*names: str) -> str | None:
    found = (distribution for name in names for distribution in metadata.distributions(name=name))
    return next((f"{distribution.name} {distribution.version}" for distribution in found), None)
