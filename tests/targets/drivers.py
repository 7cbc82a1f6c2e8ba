"""The scripted stand-ins as targets."""

import shlex
import sys
from pathlib import Path


def format_fake_command(name, *variables):
    """Its command."""
    script = Path(__file__).parent / "fake_drivers" / f"{name}.py"
    return shlex.join([*(["env", *variables] if variables else []), sys.executable, "-S", str(script)])


MIOPEN, CK = (f"driver:{format_fake_command(name)}" for name in ("miopen", "ck"))


def conv(n, k=8):
    return f"MIOpenDriver convfp16 -n {n} -c 2 -H 4 -W 4 -k {k} -y 3 -x 3 -F 1"
