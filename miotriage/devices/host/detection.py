"""Tells whether a kernel's file also contains host code, which NVRTC and hipRTC do not compile."""

import re
import subprocess

from miotriage.devices.source import Source
from miotriage.devices.toolchain import get_compiler_command
from miotriage.locations import PACKAGE

_HOST_HEADER = re.compile(
    rb"#\s*include\s*<(?:\w*stream|vector|string|memory|map|chrono|random|stdexcept|time\.h|unistd\.h|sys/|cublas|thrust/).*"
)
_HOST_CODE = re.compile(rb"<<<|\b(?:main|(?:cuda|hip)[A-Z]\w*)\s*\(|\b(?:cuda|hip)(?:Stream|Error)_t\b|HOST_HEADER")
_DIRECTIVE = re.compile(rb"^\s*#\s*(?:include|error|pragma)\b.*", re.MULTILINE)


def has_host_code(source: Source) -> bool:
    """Ignores comments, and the branches that `source`'s defines exclude. Headers are read in no particular order."""
    contents = source.scan_includes().contents
    texts = [text for path, text in reversed(contents.items()) if text and not path.startswith(f"{PACKAGE}/")]
    text = _DIRECTIVE.sub(b"", _HOST_HEADER.sub(b"HOST_HEADER", b"\n".join(texts)))
    if not _HOST_CODE.search(text):
        return False
    defines = ["-D__CUDACC__", "-D__CUDACC_RTC__", *(flag for flag in source.flags if flag.startswith("-D"))]
    try:
        command = *get_compiler_command(), "-E", "-P", "-x", "c++", *defines, "-"
        return bool(_HOST_CODE.search(subprocess.run(command, input=text, capture_output=True).stdout))
    except OSError:
        return True
