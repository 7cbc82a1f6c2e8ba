"""PyTorch code with one planted behaviour per instance, beside the bundled target's instances with a spoilt result."""

import functools

import torch

from miotriage import kit
from miotriage.kit import pytorch

PRELOAD = ("torch",)
ALIGNMENT = 32

bundled = kit.borrow("torch")
kept = []


def instances(problem, device):
    for behaviour in (unwritten, write_past, read_past, read_past_input, many, keeps, too_large):
        yield behaviour.__name__, functools.partial(run, behaviour)
    for name, function in bundled.instances(problem, device):
        yield f"spoilt_{name}", functools.partial(spoilt, function)


def run(behaviour, problem, t, device):
    t = pytorch.tensors(problem, t, device)
    pytorch.guarded(device, lambda: behaviour(t, torch.nn.functional.conv2d(t.x, t.w).to(t.y.dtype)))


def spoilt(function, problem, t, device):
    function(problem, t, device)
    pytorch.tensors(problem, t, device).y[0, 0] += 1


def longer(tensor, extra):
    """Its bytes, and so many more."""
    storage = torch._C._construct_storage_from_data_pointer(tensor.data_ptr(), tensor.device, tensor.nbytes + extra)
    return torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(storage)


def unwritten(t, result):
    result.clone()  # leaves the right values in a freed block
    partly = torch.empty_like(result)
    partly[:, 1:] = result[:, 1:]
    t.y.copy_(partly)


def write_past(t, result):
    t.y.copy_(result)
    workspace = torch.empty(10, dtype=torch.uint8, device=result.device)
    longer(workspace, 6).fill_(1)


def read_past(t, result):
    t.y.copy_(result)
    longer(result, 512).bitwise_not()


def read_past_input(t, result):
    t.y.copy_(result)
    longer(t.x, 512).bitwise_not()


def many(t, result):
    copies = [result.clone() for _ in range(100)]
    t.y.copy_(copies[-1])


def keeps(t, result):
    t.y.copy_(result)
    kept.append(result)


def too_large(t, result):
    torch.empty(1 << 45, dtype=torch.uint8, device=result.device)
