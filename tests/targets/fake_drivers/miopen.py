"""Prints what MIOpenDriver prints, as its source describes it. It computes nothing: `-n` picks what happens.

ConvBad faults where 8 does not divide k, unless STAND_IN_SOUND is set. STAND_IN_SLOW multiplies every time.
"""

import os
import sys
import time

SOLVERS = {"ConvGood": 11, "ConvBad": 85}
VERIFIED = {"1": "Forward Convolution", "2": "Backward Convolution Data", "4": "Backward Convolution Weights"}
MODERN = "STAND_IN_OLD" not in os.environ

if "--help" in sys.argv:
    print("MIOpen Driver Input Flags:\n --batchsize -n")
    print(" --gpubuffer_check -~\n --init_output_nan -N" * MODERN)
    sys.exit(0)
flags = dict(zip(sys.argv[2::2], sys.argv[3::2], strict=True))
if log := os.environ.get("STAND_IN_LOG"):
    with open(log, "a") as file:  # noqa: PTH123 (importing pathlib would double the time of each call)
        print({"flags": flags, "env": {k: v for k, v in os.environ.items() if "MIOPEN" in k}}, file=file)
if not MODERN and "--gpubuffer_check" in flags:
    sys.exit(print("Long Name: gpubuffer_check Not Found !", end=""))

print("MIOpenDriver", *sys.argv[1:])
n, what = int(flags["-n"]), VERIFIED[flags["-F"]]
pin = flags.get("-S") or os.environ.get("MIOPEN_DEBUG_FIND_ONLY_SOLVER")
solver = next((name for name, number in SOLVERS.items() if pin in (name, str(number))), "ConvGood")
if "-S" in flags:
    print(f"Forward Conv solutions available: {len(SOLVERS)}")
    for name, number in SOLVERS.items():
        print(f"- id: {number} algo: 1, time: 0.5 ms, ws: 0, name: {name}", flush=True)
    if pin.isdecimal() and int(pin) not in (0, *SOLVERS.values()):
        sys.exit("invalid solution id")
has_injected_fault = solver == "ConvBad" and int(flags["-k"]) % 8 and "STAND_IN_SOUND" not in os.environ
if has_injected_fault or (n == 102 and flags.get("--gpubuffer_check") == "1"):
    print(
        "Memory access fault by GPU node-1 (Agent handle: 0x1) on address 0x7f00. Reason: Page not present.",
        file=sys.stderr,
    )
    os.abort()
if n == 103:
    time.sleep(60)
if flags.get("-t") == "1":
    ms = (0.25 if solver == "ConvGood" else 0.5) * float(os.environ.get("STAND_IN_SLOW", "1"))
    print(f"MIOpen Forward Conv. Algorithm: 1, Solution: {SOLVERS[solver]}/{solver}")
    print(f"GPU Kernel Time Forward Conv. Elapsed: {ms} ms (average)")
if flags["-V"] == "1" and n != 104:
    print(f"{what} FAILED: 0.5 > 0.0082" if n == 101 else f"{what} Verifies OK on GPU reference (1e-05 < 0.0082)")
