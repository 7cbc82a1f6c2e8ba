import os
import subprocess

import pytest

from miotriage.render.text import escape_control_characters, format_shell_command


@pytest.mark.parametrize("path", [b"plain", b"k\xff x", b"\xe9'\x80$HOME", "\u00e9".encode() + b"\xfe7"])
def test_printed_command_passes_the_original_bytes(path):
    command = escape_control_characters(format_shell_command(["printf", "%s", os.fsdecode(path)]))
    assert subprocess.run(["sh", "-c", command], capture_output=True, check=True).stdout == path
