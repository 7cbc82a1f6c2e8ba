"""Reproduces a kernel failure on an NVIDIA GPU. It needs CuPy and nothing else; the kernels' sources are at its end.

    python reproduce.py                              exits with 1 if the failure shows, 0 if not, 2 if it cannot tell
    compute-sanitizer python reproduce.py --plain    with ordinary allocations instead of guard pages
    python reproduce.py --sources DIRECTORY          compiles what is in DIRECTORY, writing it first: edit, and rerun

The first form compiles the embedded sources, so test a kernel's fix with --sources. The launch parameters are recorded
values: a fix in the launcher shows only in the command of command.txt.

Each buffer borders unmapped memory, so that an invalid access faults. Outputs and margins start as 0xFF bytes.
Written by miotriage.
"""

import argparse
import ctypes
import itertools
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

Record = dict[str, Any]

FINDING: Record = {}

UNDETECTABLE_MESSAGE = (
    "the output is correct, but this defect need not change it. The miotriage command in command.txt detects it; "
    "compute-sanitizer --tool racecheck, synccheck or memcheck may, on this script with --plain"
)
POISON = 0xFF
GUARD_BYTES = 1 << 35
HANG_TIMEOUT_SECONDS = 10
RETAINED: list[Any] = []  # once a kernel has faulted or hangs, freeing anything would only add errors or block
STORAGE = {
    "fp32": "f4",
    "tf32": "f4",
    "fp16": "f2",
    "bf16": "u2",
    "fp8": "u1",
    "bf8": "u1",
    "int8": "i1",
    "int32": "i4",
}


def decode_values(raw: np.ndarray, dtype: str) -> np.ndarray:
    stored = raw.view(STORAGE[dtype])
    if dtype == "bf16":
        stored = (stored.astype("u4") << 16).view("f4")
    elif dtype == "bf8":
        stored = (stored.astype("u2") << 8).view("f2")
    elif dtype == "fp8":  # E4M3 fits an fp16's fields, with a bias that is smaller by 8
        half = ((stored.astype("u2") & 0x80) << 8 | (stored.astype("u2") & 0x7F) << 7).view("f2")
        stored = np.where(stored & 0x7F == 0x7F, np.nan, half * 256.0)
    with np.errstate(invalid="ignore"):
        return stored.astype("f8")


def encode_values(values: np.ndarray, dtype: str) -> np.ndarray:
    """`values` must be exactly representable in `dtype`."""
    if dtype == "bf16":
        values = values.astype("f4").view("u4") >> 16
    elif dtype == "bf8":
        values = values.astype("f2").view("u2") >> 8
    elif dtype == "fp8":
        half = (values / 256).astype("f2").view("u2")
        values = (half >> 8 & 0x80) | (half >> 7 & 0x7F)
    return values.astype(STORAGE[dtype]).view("u1")


def draw_inputs(seed: int) -> Record:
    """The bytes of every input: signs, whose sums are exact, or normal values that every type involved can hold."""
    random, inputs = np.random.default_rng(seed), {}
    for name, buffer in FINDING["buffers"].items():
        if buffer["role"] == "input":
            count = buffer["bytes"] // np.dtype(STORAGE[buffer["dtype"]]).itemsize
            values: np.ndarray = random.integers(0, 2, count, np.int8) * 2 - 1
            if FINDING["real_data"] and not buffer["dtype"].startswith("int"):
                fraction, exponent = np.frexp(random.uniform(1 / 16, 2, count))
                values = values * np.ldexp(
                    np.round(np.ldexp(fraction, buffer["precision"])), exponent - buffer["precision"]
                )
            inputs[name] = encode_values(values, buffer["dtype"])
    return inputs


def view_operand(contents: Record, operand: tuple[Any, ...]) -> np.ndarray:
    """A tensor along six axes: outer, group, channel, depth, height, width."""
    name, dtype, shape, strides = operand
    values = decode_values(contents[name], dtype) if name else np.ones(1)
    return np.lib.stride_tricks.as_strided(values, shape, [8 * stride for stride in strides])


def compute_reference(inputs: Record, reduction: Record) -> tuple[Any, np.ndarray]:
    """In float64: response[n, g, k, o] = sum of image[n, g, c, o * stride - pad + f * dilation] * weights[k, g, c, f],
    solved for one of the three. A GEMM is the same with no spatial extent."""
    written = {"fwd": "response", "bwd_data": "image", "bwd_weight": "weights"}[reduction["direction"]]
    names = ("image", "weights", "response")
    arrays = {
        name: np.zeros(reduction[name][2]) if name == written else view_operand(inputs, reduction[name])
        for name in names
    }
    image, weights, response = arrays.values()
    for tap in itertools.product(*map(range, weights.shape[3:])):
        image_index: list[Any] = [...]
        response_index: list[Any] = [...]
        for axis, step in enumerate(reduction["stride"]):
            shift = tap[axis] * reduction["dilation"][axis] - reduction["pad"][axis]
            first = max(0, -(shift // step))
            count = max(0, min(response.shape[3 + axis], (image.shape[3 + axis] - 1 - shift) // step + 1) - first)
            response_index.append(slice(first, first + count))
            image_index.append(slice(first * step + shift, (first + count) * step + shift, step))
        pixels, outputs = image[tuple(image_index)], response[tuple(response_index)]
        filters = weights[:, :, :, tap[0], tap[1], tap[2]]
        if outputs.size == 0:
            continue
        if written == "response":
            outputs += np.einsum("ngcdhw,kgc->ngkdhw", pixels, filters)
        elif written == "image":
            pixels += np.einsum("ngkdhw,kgc->ngcdhw", outputs, filters)
        else:
            filters += np.einsum("ngkdhw,ngcdhw->kgc", outputs, pixels)
    return reduction[written], apply_epilogue(arrays[written], inputs, reduction)


def apply_epilogue(sums: np.ndarray, inputs: Record, reduction: Record) -> np.ndarray:
    if epilogue := reduction["epilogue"]:
        sums = epilogue["alpha"] * sums + (
            epilogue["beta"] * view_operand(inputs, reduction["bias"]) if reduction["bias"] else 0
        )
        slope, offset = epilogue["activation_alpha"], epilogue["activation_beta"]
        sums = {
            "none": lambda: sums,
            "relu": lambda: np.maximum(sums, 0),
            "tanh": lambda: np.tanh(sums),
            "sigmoid": lambda: 0.5 + 0.5 * np.tanh(sums / 2),
            "leaky_relu": lambda: np.where(sums < 0, slope * sums, sums),
            "hard_sigmoid": lambda: np.clip(slope * sums + offset, 0, 1),
        }[epilogue["activation"]]() + (view_operand(inputs, reduction["residual"]) if reduction["residual"] else 0)
    largest = reduction["largest"]
    if reduction["roundoff"]:
        return np.clip(sums, -largest, largest)
    return (np.rint(sums) + largest + 1) % (2 * largest + 2) - largest - 1  # integers wrap


def list_mismatches(inputs: Record, outputs: Record) -> Iterator[str]:
    for reduction in FINDING["sums"]:
        operand, expected = compute_reference(inputs, reduction)
        actual = view_operand(outputs, operand)
        bound = 0.25 + 2 * reduction["roundoff"] * abs(expected)
        if FINDING["real_data"] and reduction["roundoff"]:
            typical = np.sqrt(np.mean(expected**2))  # it grows as the root of the terms, and so does fp32's own error
            bound = (abs(expected) + typical) * (4 * reduction["roundoff"] + 2.0**-20 * max(typical, 1))
        wrong = np.argwhere(~(abs(actual - expected) <= bound))
        if len(wrong):
            index = tuple(wrong[0])
            element = f"{operand[0]}[{np.dot(index, operand[3])}]"
            count = f"{len(wrong)} of {actual.size}"
            yield f"{count} elements are wrong; {element} is {actual[index]}, not {expected[index]}"


def compile_kernels(cupy: Any, arch: str) -> dict[Any, Any]:
    """A cubin and the symbols in it, for each file and set of flags. Paths are relative to the working directory."""
    from cuda.pathfinder import find_nvidia_header_directory  # it comes with CuPy

    nvrtc, built = cupy.cuda.nvrtc, {}
    units: dict[tuple[str, ...], set[str]] = {}
    toolkit = list(filter(None, map(find_nvidia_header_directory, ("cudart", "nvcc", "cccl"))))
    for step in FINDING["steps"]:
        if "kernel" in step:
            units.setdefault((step["file"], *step["flags"]), set()).add(step["kernel"])
    for (file, *flags), names in units.items():
        program = nvrtc.createProgram(Path(file).read_text(encoding="utf-8"), file, [], [])
        for name in names:
            nvrtc.addNameExpression(program, name)
        includes = [f"-I{directory}" for directory in (Path(file).parent, *FINDING["includes"], *toolkit)]
        options = [f"-arch={arch}", "-DMIOTRIAGE_CUDA=1", "-lineinfo", "-default-device", "-w", *flags, *includes]
        try:
            nvrtc.compileProgram(program, options)
        except nvrtc.NVRTCError:
            raise RuntimeError(nvrtc.getProgramLog(program)) from None
        built[(file, *flags)] = nvrtc.getCUBIN(program), {name: nvrtc.getLoweredName(program, name) for name in names}
    return built


def allocate_guarded(cupy: Any, nbytes: int, alignment: int) -> tuple[Any, int]:
    """Mapped bytes in the middle of unmapped address space, and the offset of the buffer in them."""
    driver, size, address = ctypes.CDLL("libcuda.so.1"), ctypes.c_size_t, ctypes.c_uint64

    def call_driver(name: str, *arguments: object) -> None:
        if status := getattr(driver, name)(*arguments):
            raise RuntimeError(f"{name} failed with CUDA error {status}")

    gpu = cupy.cuda.Device().id
    pinned_on_gpu, read_and_write = (ctypes.c_int * 8)(1, 0, 1, gpu), (ctypes.c_int * 3)(1, gpu, 3)
    page, base, memory = size(), address(), address()
    call_driver("cuMemGetAllocationGranularity", ctypes.byref(page), pinned_on_gpu, 0)
    mapped = (nbytes + alignment) // page.value * page.value + page.value
    call_driver(
        "cuMemAddressReserve", ctypes.byref(base), size(mapped + 2 * GUARD_BYTES), size(0), address(0), address(0)
    )
    start = address(base.value + GUARD_BYTES)
    call_driver("cuMemCreate", ctypes.byref(memory), size(mapped), pinned_on_gpu, address(0))
    call_driver("cuMemMap", start, size(mapped), size(0), memory, address(0))
    call_driver("cuMemSetAccess", start, size(mapped), read_and_write, size(1))
    pointer = cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(start.value, mapped, None, gpu), 0)
    offset = 0 if FINDING["side"] == "before" else (mapped - nbytes) // alignment * alignment
    return cupy.ndarray((mapped,), "u1", pointer), offset


def allocate_unguarded(cupy: Any, nbytes: int, alignment: int) -> tuple[Any, int]:
    return cupy.ndarray((nbytes,), "u1", cupy.cuda.MemoryPointer(cupy.cuda.Memory(nbytes), 0)), 0


def create_argument(buffers: Record, kind: str, *parts: Any) -> Any:
    if kind == "pointer":
        return np.uint64(buffers[parts[0]].data.ptr + parts[1])
    if kind != "struct":
        return np.dtype(kind).type(parts[0])
    raw = bytearray.fromhex(parts[0])
    for index, pointer in parts[1].items():
        raw[index : index + 8] = create_argument(buffers, "pointer", *pointer).tobytes()
    return np.frombuffer(raw, [("bytes", "u1", (len(raw),))])


def run_step(cupy: Any, kernels: dict[Any, Any], buffers: Record, step: Record) -> str | None:
    """The failure message, or None."""
    if "zero" in step:
        buffers[step["zero"]][step["start"] : step["stop"]].data.memset(0, step["stop"] - step["start"])
        return None
    module, symbols = kernels[(step["file"], *step["flags"])]
    kernel, driver = module.get_function(symbols[step["kernel"]]), cupy.cuda.driver
    try:
        driver.funcSetAttribute(kernel.ptr, driver.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, step["shared"])
        kernel(
            step["grid"],
            step["block"],
            tuple(create_argument(buffers, *each) for each in step["arguments"]),
            step["shared"],
        )
        deadline = time.monotonic() + HANG_TIMEOUT_SECONDS
        while FINDING["verdict"] == "hang" and not cupy.cuda.Stream.null.done:
            if time.monotonic() > deadline:
                return f"{step['kernel']} has not ended after {HANG_TIMEOUT_SECONDS} s"
        cupy.cuda.runtime.deviceSynchronize()
    except (driver.CUDADriverError, cupy.cuda.runtime.CUDARuntimeError) as error:
        if "isaligned" in str(error) and min(buffer["align"] for buffer in FINDING["buffers"].values()) < 16:
            raise RuntimeError(
                "this read is too short to reach a guard page: use compute-sanitizer with --plain"
            ) from None
        return f"{step['kernel']}: {error}"
    return None


def list_invalid_writes(inputs: Record, spans: Record, buffers: Record) -> Iterator[str]:
    for name, (span, offset) in spans.items():
        before, after = span[:offset].get(), span[offset + buffers[name].size :].get()
        for side, margin in (("in front of", before[::-1]), ("past the end of", after)):
            if len(changed := np.flatnonzero(margin != POISON)):
                yield f"a write {changed[-1] + 1} bytes {side} {name}"
        if name in inputs and not np.array_equal(buffers[name].get(), inputs[name]):
            yield f"a write to {name}, which is an input"
        described = FINDING["buffers"][name]
        if described["role"] == "output":
            width = np.dtype(STORAGE[described["dtype"]]).itemsize
            if np.prod(described["shape"]) * width < described["bytes"]:
                gaps, strides = buffers[name].get(), [*(width * stride for stride in described["strides"]), 1]
                np.lib.stride_tricks.as_strided(gaps, (*described["shape"], width), strides)[...] = POISON
                if (gaps != POISON).any():
                    yield f"a write between the rows of {name}"


def find_first_failure(allocate: Callable[[Any, int, int], tuple[Any, int]]) -> str | None:
    import cupy

    capability = int(cupy.cuda.Device().compute_capability)
    cupy.cuda.runtime.free(0)  # makes the context
    kernels = {}
    for unit, (cubin, symbols) in compile_kernels(cupy, f"sm_{capability}{'a' * (capability >= 90)}").items():
        kernels[unit] = cupy.cuda.Module(), symbols
        kernels[unit][0].load(cubin)
    RETAINED.append(kernels)
    spans = {name: allocate(cupy, buffer["bytes"], buffer["align"]) for name, buffer in FINDING["buffers"].items()}
    buffers = {
        name: span[offset : offset + FINDING["buffers"][name]["bytes"]] for name, (span, offset) in spans.items()
    }
    RETAINED.append(spans)
    for seed in range(FINDING["rounds"]):
        inputs = draw_inputs(seed)
        for name, (span, _) in spans.items():
            span.data.memset(POISON, span.size)
            if name in inputs:
                buffers[name].set(inputs[name])
        if failure := next(filter(None, (run_step(cupy, kernels, buffers, step) for step in FINDING["steps"])), None):
            return failure
        outputs = {name: buffer.get() for name, buffer in buffers.items() if FINDING["sums"]}
        if failure := next(
            itertools.chain(list_invalid_writes(inputs, spans, buffers), list_mismatches(inputs, outputs)), None
        ):
            return failure
    return None


def write_sources(directory: Path) -> None:
    for name, text in SOURCES.items():
        if not (directory / name).exists():
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            (directory / name).write_text(text, encoding="utf-8")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--plain", action="store_true")
    parser.add_argument("--sources", type=Path, metavar="DIRECTORY")
    options = parser.parse_args()
    print(f"problem: {FINDING['problem']}\nexpected: {FINDING['verdict']}: {FINDING['seen']}", flush=True)
    with tempfile.TemporaryDirectory() as temporary:
        try:
            write_sources(options.sources or Path(temporary))
            os.chdir(options.sources or temporary)
            failure = find_first_failure(allocate_unguarded if options.plain else allocate_guarded)
        except Exception as error:  # uncaught, it would exit with 1, which means reproduced
            print(f"cannot tell: {type(error).__name__}: {error}", file=sys.stderr)
            return 2
    if not failure and FINDING["may_miss"]:
        print(f"cannot tell: {UNDETECTABLE_MESSAGE}", file=sys.stderr)
        return 2
    print(f"REPRODUCED: {failure}" if failure else "not reproduced", flush=True)
    return 1 if failure else 0


SOURCES: Record = {}

if __name__ == "__main__":
    os._exit(main())
