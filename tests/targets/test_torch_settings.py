"""The `torch` target's switches, in a process where other code has set PyTorch's newer precision settings."""

import runpy
import subprocess
import sys
from importlib.util import find_spec
from types import SimpleNamespace

import pytest

from miotriage.locations import KERNELS


def check_tf32_settings():
    import torch

    override_settings = runpy.run_path(str(KERNELS / "torch/settings.py"))["override_settings"]
    cudnn, matmul = torch.backends.cudnn, torch.backends.cuda.matmul
    for initial in ("tf32", "ieee"), ("ieee", "tf32"), ("tf32", "tf32"):
        cudnn.conv.fp32_precision, matmul.fp32_precision = initial
        for dtype, precision in ("fp32", "ieee"), ("tf32", "tf32"):
            with override_settings(SimpleNamespace(dtype=dtype)):
                assert (cudnn.conv.fp32_precision, matmul.fp32_precision) == (precision, precision)
                assert (cudnn.allow_tf32, matmul.allow_tf32) == (dtype == "tf32",) * 2
            assert (cudnn.conv.fp32_precision, matmul.fp32_precision) == initial


@pytest.mark.skipif(not find_spec("torch"), reason="PyTorch is not installed")
def test_tf32_follows_dtype_whatever_fp32_precision_was():
    subprocess.run([sys.executable, __file__], check=True)  # keeps PyTorch out of pytest's process


if __name__ == "__main__":
    check_tf32_settings()
