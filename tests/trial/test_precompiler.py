from small_targets import write_target

from miotriage import cache
from miotriage.devices.null import NullDevice
from miotriage.devices.registry import Instrumentation, import_device_class
from miotriage.problems import Conv
from miotriage.trial.precompiler import Precompiler, list_kernels
from miotriage.workers.precompile_list import PrecompileList

TARGET = """
def instances(problem):
    yield "first", lambda problem, t, device: launch("A", problem, t, device)
    yield "second", lambda problem, t, device: launch("B", problem, t, device)

def launch(letter, problem, t, device):
    workspace = device.scratch(t.x.size)
    device.kernel("idle.cu", "idle", {letter: problem.n % 3})((1,), (1,), (workspace,))
    if problem.n == 2:
        t.y[...] = 0
"""


def create_list(directory, instance):
    (directory / "target.py").write_text(TARGET)
    (directory / "idle.cu").write_text('extern "C" __global__ void idle(char* workspace) {}')
    return PrecompileList(directory, [Conv(n=n, c=1, k=1, input=(1, 1), filter=(1, 1)) for n in (1, 2, 4, 3)], instance)


def test_each_kernel_of_the_selected_instance_is_listed_once_even_after_a_call_that_needs_real_tensors(tmp_path):
    kernels = list_kernels(create_list(tmp_path, 1), NullDevice("cuda", "sm_90", 132, None))
    assert [source.defines for source, _ in kernels] == [(("B", value),) for value in "120"]


def test_a_run_finds_its_kernels_compiled(tmp_path):
    pending, device = create_list(tmp_path, 0), import_device_class("cpu")(0, 1)
    del pending.problems[1:]
    pending.write_file(tmp_path / "list")
    precompiler = Precompiler(device, tmp_path / "list")
    precompiler.start_process()
    precompiler.start_process()
    assert [process.wait() for process in precompiler.processes.values()] == [0]

    misses = []
    cache.miss_listeners.append(lambda: misses.append(1))
    try:
        ((source, name),) = list_kernels(pending, NullDevice.from_device(device))
        for instrumentation in (Instrumentation.NONE, Instrumentation.BOUNDS):
            device.get_kernel(source, name, instrumentation)
        assert not misses
    finally:
        cache.miss_listeners.pop()


def test_host_functions_are_listed(tmp_path):
    pending = create_list(tmp_path, 0)
    write_target(pending.directory, 'device.host_function("conv.cu", "scale")(t.x, device.stream)')
    ((program, name),) = list_kernels(pending, NullDevice("cuda", "sm_90", 132, None))
    assert ([source.path.name for source in program.sources], name) == (["conv.cu"], "scale")
