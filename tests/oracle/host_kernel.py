"""Emulates a kernel on the host: reads a verifier's inputs from the device and writes outputs back."""

import functools

import ml_dtypes  # noqa: F401
import numpy as np
import pytest

from miotriage.devices.registry import import_device_class
from miotriage.oracle.oracle import Oracle
from miotriage.problems import DTYPES, Case

ORDINARY = ("integer", "real")  # the data sets of moderate, finite values


@functools.cache
def open_device(name):
    return import_device_class(name)(0, 2)


def get_numpy_dtype(dtype):
    return np.dtype(DTYPES[dtype].numpy_name)


def round_to_dtype(values, dtype):
    """As the type stores them: floats to nearest, and saturating if they have 8 bits; integers wrapped."""
    if DTYPES[dtype].integer:
        return np.rint(values).astype(np.int64).astype(get_numpy_dtype(dtype))
    largest = DTYPES[dtype].largest if DTYPES[dtype].itemsize == 1 else np.inf
    return np.clip(values, -largest, largest).astype(get_numpy_dtype(dtype))


class VerifierHarness:
    """One verifier with its buffers allocated and filled."""

    def __init__(self, device, problem, verifier, placement="rear", launch=0):
        self.device, self.problem, self.verifier, self.tensors = device, problem, verifier, problem.tensors
        device.arena.release_all_buffers()
        self.buffers = {
            name: device.arena.allocate_buffer(name, tensor.nbytes, placement, alignment=16, writable=tensor.written)
            for name, tensor in self.tensors.items()
        }
        verifier.fill_buffers(self.buffers, launch)

    def read_bytes(self, address, nbytes):
        return np.array(self.device.copy_to_host(self.device.create_view(address, np.dtype(np.uint8), (nbytes,), (1,))))

    def write_bytes(self, address, data):
        memory = self.device.create_view(address, np.dtype(np.uint8), (len(data),), (1,))
        if self.device.name == "cpu":
            memory[:] = data
        else:
            memory.set(data)

    def invert_byte(self, address):
        self.write_bytes(address, ~self.read_bytes(address, 1))

    def _create_view(self, name):
        tensor, kind = self.tensors[name], get_numpy_dtype(self.tensors[name].dtype)
        data = self.read_bytes(self.buffers[name].address, tensor.nbytes)
        return data, np.ndarray(tensor.shape, kind, data, 0, [stride * kind.itemsize for stride in tensor.strides])

    def read_tensor(self, name):
        with np.errstate(invalid="ignore"):
            return self._create_view(name)[1].astype(np.float64)

    def read_inputs(self):
        return {name: self.read_tensor(name) for name, tensor in self.tensors.items() if not tensor.written}

    def write_tensor(self, name, values, where=True):
        data, view = self._create_view(name)
        np.copyto(view, round_to_dtype(values, self.tensors[name].dtype).reshape(view.shape), where=where)
        self.write_bytes(self.buffers[name].address, data)

    def run_kernel(self, kernel):
        with np.errstate(invalid="ignore", over="ignore"):
            for name, values in kernel(self.problem, self.read_inputs()).items():
                self.write_tensor(name, values)
        return self

    def check_buffers(self, scratch=()):
        return self.verifier.check_buffers(list(scratch))


def iter_harnesses(device_name, problem, *, seed=0, tolerance=1.0, data=None, placement="rear", names=None):
    """`names` selects data sets; by default, all."""
    device = open_device(device_name)
    for launch, verifier in enumerate(Oracle(device, tolerance).get_verifiers(Case(problem, data=data or {}), seed)):
        if not names or verifier.name in names:
            yield VerifierHarness(device, problem, verifier, placement, launch)


def find_mismatches(device_name, problem, kernel, **options):
    """The mismatch, or None, that each verifier reports for the output of `kernel`."""
    results = [
        harness.run_kernel(kernel).check_buffers() for harness in iter_harnesses(device_name, problem, **options)
    ]
    assert not any(result.invalid_access for result in results)
    return [result.mismatch for result in results]


def apply_epilogue(problem, sums, inputs):
    epilogue = problem.epilogue
    if not epilogue:
        return sums
    x = epilogue.alpha * sums
    if epilogue.bias:
        bias = inputs["bias"]
        if problem.op == "conv":
            bias = bias.reshape(-1, *[1] * problem.rank)
        x = x + epilogue.beta * bias
    a, b = epilogue.activation_alpha, epilogue.activation_beta
    x = {
        "none": lambda: x,
        "relu": lambda: np.maximum(x, 0),
        "tanh": lambda: np.tanh(x),
        "sigmoid": lambda: (1 + np.tanh(x / 2)) / 2,
        "leaky_relu": lambda: np.where(x >= 0, x, a * x),
        "hard_sigmoid": lambda: np.clip(a * x + b, 0, 1),
    }[epilogue.activation]()
    return x + inputs["residual"].reshape(x.shape) if epilogue.residual else x


def compute_exact(problem, inputs):
    """In float64, from the problem's own fields: it shares nothing with `problem.reductions`."""
    if problem.op == "gemm":
        return {"y": apply_epilogue(problem, inputs["a"] @ inputs["b"], inputs)}
    return _compute_pytorch_conv(problem, inputs)


def _compute_pytorch_conv(problem, inputs):
    torch = pytest.importorskip("torch")
    torch.set_num_threads(1)  # the problems are tiny, and idle threads spin
    functional = torch.nn.functional
    shapes = {"x": (problem.n, problem.c, *problem.input), "w": problem.tensors["w"].shape}
    x, w = (torch.from_numpy(inputs.get(name, np.zeros(shape)).reshape(shape)) for name, shape in shapes.items())
    x.requires_grad_()
    w.requires_grad_()
    options = {"stride": problem.stride, "dilation": problem.dilation, "groups": problem.groups}
    sides = list(zip(problem.pad, problem.pad_end, strict=True))
    if problem.transposed:
        y = getattr(functional, f"conv_transpose{problem.rank}d")(x, w, output_padding=problem.output_pad, **options)
        y = y[(..., *(slice(lead, lead + size) for (lead, _), size in zip(sides, problem.output, strict=True)))]
    else:
        padded = functional.pad(x, [side for pair in reversed(sides) for side in pair])
        y = getattr(functional, f"conv{problem.rank}d")(padded, w, **options)
    if problem.direction == "fwd":
        return {"y": apply_epilogue(problem, y.detach().numpy(), inputs)}
    gradient = inputs["y"].reshape(y.shape)
    name, variable = ("x", x) if problem.direction == "bwd_data" else ("w", w)
    results = {name: torch.autograd.grad(y, variable, torch.from_numpy(gradient))[0].numpy()}
    if problem.bias_gradient:
        results["bias"] = gradient.sum(axis=(0, *range(2, gradient.ndim)))
    return results
