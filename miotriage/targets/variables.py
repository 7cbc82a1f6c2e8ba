"""Which environment variables a result depends on, and what may be stored of them."""

import hashlib
import os
import re
from collections.abc import Mapping

_KERNEL_SELECTING = re.compile(
    r"(MIOPEN|CK|ROCBLAS|HIPBLAS|HIPBLASLT|TENSILE|CUDNN|CUBLAS|CUBLASLT|CUPY|TORCH|PYTORCH|TORCHINDUCTOR|TRITON"
    r"|ONEDNN|DNNL|MKLDNN|ATEN)_\w+|NVIDIA_TF32_OVERRIDE|CUDA_(FORCE|DISABLE)_PTX_JIT|(CUDA|HIP)_LAUNCH_BLOCKING"
    r"|HSA_OVERRIDE_GFX_VERSION|HSA_XNACK|AMD_SERIALIZE_KERNEL|DISABLE_ADDMM_(CUDA|HIP)_LT|MKL_CBWR"
    r"|MKL_ENABLE_INSTRUCTIONS"
)
_SECRET = re.compile(
    r"(^|_)(TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIALS?|AUTH|(API|ACCESS|PRIVATE|LICENSE)_?KEY)(_|$)", re.I
)
# Other software shares the prefixes (a Triton server), and caches, logs and NCCL select no kernel.
_UNPUBLISHED = re.compile(r"_(KEY|PASS|USER|USERNAME|URL|URI|HOST|HOME)$|CACHE_(DIR|PATH)|_LOG|_NCCL_")
_PER_PROCESS = re.compile(r"\w+_VISIBLE_DEVICES|LD_DEBUG(_OUTPUT)?|TMPDIR|TEMP|TMP|COLUMNS|LINES|TERM|_")

SEARCH_PATH_VARIABLES = ("PYTHONPATH", "LD_LIBRARY_PATH", "LD_PRELOAD", "ROCM_PATH", "CUDA_PATH")
PATH_LIST_VARIABLES = ("PATH", *SEARCH_PATH_VARIABLES)
_SWITCH = re.compile(r"\d{0,3}(,\d)*|true|false|on|off|yes|no", re.I)  # too short to be a credential


def get_published_variables(variables: Mapping[str, str]) -> dict[str, str]:
    """The only inherited variables whose values reach a run header or a report."""
    return {name: value for name, value in sorted(variables.items()) if _is_kernel_selecting(name)}


def is_publishable(name: str, value: str) -> bool:
    """Whether a value of --env does. A variable of unknown meaning may hold a credential under any name."""
    is_switch = bool(_SWITCH.fullmatch(value)) and not _SECRET.search(name)
    return is_switch or name in (*PATH_LIST_VARIABLES, "CXX") or _is_kernel_selecting(name)


def _is_kernel_selecting(name: str) -> bool:
    return bool(_KERNEL_SELECTING.fullmatch(name)) and not _SECRET.search(name) and not _UNPUBLISHED.search(name)


def compute_variable_digest(name: str, value: str | None) -> str:
    """Slow to compute and too short to confirm a guess. Of a credential it tells only that it is set."""
    if value is None or _PER_PROCESS.fullmatch(name):
        return ""
    if _SECRET.search(name):
        return "set"
    iterations = 1 if name in SEARCH_PATH_VARIABLES else 20_000
    return hashlib.pbkdf2_hmac("sha256", os.fsencode(value), os.fsencode(name), iterations, 3).hex()
