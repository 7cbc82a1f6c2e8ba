"""Time to the SSD list's verdict, whole process, beside a PyTorch script and compute-sanitizer. Needs an NVIDIA GPU."""

import argparse
import statistics
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from benchmarks.harness import ROOT, create_scratch_directory, print_table, run_command, run_miotriage

LIST = ("run", "ssd_fp16", "--instance", 0, "--device", "cuda")


@contextmanager
def sample_gpu_memory() -> Iterator[list[int]]:
    """The GPU's used memory in MiB, every 20 ms; the list fills when the block ends."""
    query = ["nvidia-smi", "--id=0", "--query-gpu=memory.used", "--format=csv,noheader,nounits", "--loop-ms=20"]
    samples: list[int] = []
    with subprocess.Popen(query, stdout=subprocess.PIPE, text=True) as watcher:
        try:
            yield samples
        finally:
            watcher.terminate()
        samples += map(int, watcher.communicate()[0].split())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3, help="of the warm run and of the script, in turn")
    repeats = parser.parse_args().repeats
    with create_scratch_directory() as directory:
        cache = {"MIOTRIAGE_CACHE": str(directory / "cache"), "CUDA_CACHE_PATH": str(directory / "driver-cache")}
        run_miotriage("parse", "ssd_fp16", "--json", directory / "problems.json")
        with sample_gpu_memory() as used:
            cold = run_miotriage(*LIST, environment=cache).seconds
        print(f"cold {cold:.2f} s, at most {max(used)} MiB", flush=True)
        script = (sys.executable, ROOT / "benchmarks" / "torch_check.py", directory / "problems.json")
        miotriage_times, script_times = [], []
        for _ in range(repeats):
            miotriage_times.append(run_miotriage(*LIST, environment=cache).seconds)
            script_times.append(run_command(script).seconds)
            print(f"warm {miotriage_times[-1]:.2f} s, PyTorch {script_times[-1]:.2f} s", flush=True)
        sanitizer = ("compute-sanitizer", "--error-exitcode", 1, *script, "--launch-only")
        sanitized = run_command(sanitizer, environment={"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}).seconds
    warm, script_median = statistics.median(miotriage_times), statistics.median(script_times)
    rows = [
        ("miotriage, warm cache", warm, 1, " ".join(f"{seconds:.2f}" for seconds in miotriage_times)),
        ("miotriage, cold cache", cold, cold / warm, f"at most {max(used) / 1024:.1f} GiB of GPU memory"),
        ("PyTorch script", script_median, script_median / warm, " ".join(f"{seconds:.2f}" for seconds in script_times)),
        (
            "the script, then its launches under compute-sanitizer",
            script_median + sanitized,
            (script_median + sanitized) / warm,
            "",
        ),
    ]
    print_table("Time to verdict on ssd_fp16", rows, ("", "seconds", "against ours", ""))


if __name__ == "__main__":
    main()
