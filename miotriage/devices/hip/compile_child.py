"""One hipRTC compilation, as a standalone script. It reads JSON from standard input and writes to a directory."""

import json
import os
import sys
from pathlib import Path

from rocm.bindings import hiprtc


def compile_program(output_directory: Path, text: str, flags: list[str], expression: str | None) -> None:
    _, program = hiprtc.hiprtcCreateProgram(os.fsencode(text), b"miotriage_program.hip", 0, [], [])
    if expression:
        hiprtc.hiprtcAddNameExpression(program, expression.encode())
    (status,) = hiprtc.hiprtcCompileProgram(program, len(flags), list(map(os.fsencode, flags)))
    result: dict[str, str | None] = {"log": None, "symbol": None}
    if status:
        log = bytearray(hiprtc.hiprtcGetProgramLogSize(program)[1])
        if log:
            hiprtc.hiprtcGetProgramLog(program, log)
        result["log"] = log.rstrip(b"\0").decode(errors="replace") or status.name
    else:
        image = bytearray(hiprtc.hiprtcGetCodeSize(program)[1])
        hiprtc.hiprtcGetCode(program, image)
        (output_directory / "image").write_bytes(image)
        if expression:
            result["symbol"] = str(hiprtc.hiprtcGetLoweredName(program, expression.encode())[1])
    (output_directory / "maps").write_bytes(Path("/proc/self/maps").read_bytes())
    (output_directory / "result.json").write_text(json.dumps(result))


if __name__ == "__main__":
    compile_program(Path(sys.argv[1]), **json.load(sys.stdin))
