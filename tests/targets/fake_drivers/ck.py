"""Prints what ckProfiler's grouped_conv_fwd prints, as its source describes it. N picks what happens."""

import os
import sys

INSTANCES = ["DeviceConv<256, 128, Default>", "DeviceConv<64, 64, OddC>"]
MODERN = "STAND_IN_OLD" not in os.environ

arguments = sys.argv[1:]
if arguments[0] != "grouped_conv_fwd":
    sys.exit(f"cannot find operation: {arguments[0]}")
count = next((i for i, argument in enumerate(arguments) if argument.startswith("--") and MODERN), len(arguments))
if count - 1 != 23 + MODERN:
    print("arg1: tensor operation (grouped_conv_fwd: Grouped Convolution Forward)")
    sys.exit(1)
if "--list-instances" in arguments:
    print("Valid instances for this problem:", *(f"[{i}] {name}" for i, name in enumerate(INSTANCES)), sep="\n")
    sys.exit(0)
verify, _, _, timed, _, _, n = map(int, arguments[3 + MODERN : 10 + MODERN])
chosen = [INSTANCES[int(arguments[-1]) if n != 5 else 0]] if "--instance" in arguments else INSTANCES
rates = "0.125 ms, 1.5 TFlops, 20 GB/s" if timed else "0 ms, inf TFlops, inf GB/s"
print("found 2 instances")
for name in chosen if n != 4 else []:
    print(f"Perf:   {rates}, {name}", flush=True)
    if verify and name == INSTANCES[1] and (n == 3 or timed):  # it adds to its output, which timing does not clear
        print("Error: Incorrect results! out[3] != ref[3]: 1 != 2\nmax err: 1, number of errors: 1", file=sys.stderr)
print(f"Best configuration parameters:\nname: {chosen[0]}\navg_time: 0.125\ntflops: 1.5\nGB/s: 20")
