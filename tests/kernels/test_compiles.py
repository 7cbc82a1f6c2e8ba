"""Every bundled kernel compiles for every GPU that is supported. No GPU is needed, only the compilers."""

from collections import defaultdict
from functools import cache
from itertools import starmap
from types import SimpleNamespace

import numpy as np
import pytest
from devices.compilers import require_compiler

from miotriage.devices.source import Source
from miotriage.devices.target_device import TargetDevice
from miotriage.formats.reading import read_inputs
from miotriage.locations import KERNELS, PACKAGE
from miotriage.oracle.oracle import list_oracle_kernels
from miotriage.problems import DIRECTIONS, Conv, Gemm
from miotriage.targets.python.launcher import PythonLauncher

BACKENDS = {"sm_80": "cuda", "sm_90": "cuda", "gfx90a": "hip", "gfx942": "hip", "gfx1100": "hip"}
DIRECTORIES = sorted({file.parent for file in KERNELS.rglob("*.cu") if (file.parent / "target.py").exists()})
DIRECTORIES.remove(KERNELS / "templates" / "host")  # it launches through host code
SMALL_DIRECTORIES = [directory for directory in DIRECTORIES if directory.name != "igemm"]
USED_ONLY_ON = {"hopper.cu": {"sm_90"}, "pack.cu": set(BACKENDS) - {"gfx1100"}}


class Recorder(TargetDevice):
    """Launches nothing, and records the requested kernels."""

    def __init__(self, arch, directory):
        super().__init__(SimpleNamespace(name=BACKENDS[arch], arch=arch, multiprocessors=108), directory)
        self.requests = []

    def kernel(self, *arguments, **options):
        kernel = super().kernel(*arguments, **options)
        self.requests.append((kernel.source, kernel.name))
        return lambda *arguments, **options: None

    def scratch(self, nbytes):
        return np.empty(nbytes, np.uint8)


def create_convolution(dtype="fp16", direction="fwd", groups=1):
    shape = {"n": 32, "c": 64, "k": 64, "input": (28, 28), "filter": (3, 3), "pad": (1, 1)}
    return Conv(direction=direction, dtype=dtype, groups=groups, **shape)


# Beyond one build of each kernel, problems whose type selects other code, and the archs that they are compiled
# for.
MORE_PROBLEMS = {
    "direct": {create_convolution("fp8"): BACKENDS},
    "igemm": {
        create_convolution("bf16"): ("sm_80", "gfx942"),
        create_convolution("fp32"): ("sm_90",),
        create_convolution("fp8", groups=64): ("sm_90",),
    },
}


@cache
def list_problems():
    smoke = [case.problem for case in read_inputs(["smoke"]).cases]
    return [
        *(create_convolution(direction=direction) for direction in DIRECTIONS),
        *smoke,
        Gemm(dtype="fp16", m=64, n=64, k=64),
    ]


def record_kernel_requests(target, arch, problem):
    """The kernels of the target's own directory that any instance launches."""
    tensors = SimpleNamespace(**{name: np.empty(tensor.nbytes, np.uint8) for name, tensor in problem.tensors.items()})
    recorder = Recorder(arch, target.directory)
    for function in target.list_instances(problem, recorder).values():
        with target.activate_modules():
            function(problem, tensors, recorder)
    return [request for request in recorder.requests if request[0].path.parent == target.directory]


@cache
def list_builds(directory, arch):
    target, first_builds = PythonLauncher(directory), {}
    for problem in list_problems():
        for source, name in record_kernel_requests(target, arch, problem):
            first_builds.setdefault((source.path, name), (source, name))
    more = [problem for problem, archs in MORE_PROBLEMS.get(directory.name, {}).items() if arch in archs]
    return [*first_builds.values(), *(record_kernel_requests(target, arch, problem)[-1] for problem in more)]


def compile_binary(source, name, arch, **options):
    compiler = require_compiler(BACKENDS[arch])
    arch = compiler.format_architecture(*divmod(int(arch[3:]), 10)) if BACKENDS[arch] == "cuda" else arch
    binary = compiler.compile_kernel(source, name, arch, **options)
    assert binary.image.startswith(b"\x7fELF")
    return binary


def assert_all_compile(builds, arch):
    assert builds
    for source, name in builds:
        compile_binary(source, name, arch)
        if arch == "sm_90" and source.path.is_relative_to(KERNELS):
            traced = compile_binary(source, name, arch, traced=True)
            assert traced.untraced is None
            assert any(site.writes for site in traced.sites)


def wrap_in_namespace(source, name):
    """A file's source, wrapped so that it can be concatenated with other files."""
    macros = [(key, value) for key, value in source.defines if not key.startswith("KIT_")]
    text = source.path.read_text().replace('extern "C" ', "")
    lines = (
        *(line for line in text.splitlines() if line.startswith("#include")),
        *(f"#define {key} {value}" for key, value in macros),
        f'namespace {name} {{\n#line 1 "{source.path}"\n{text}\n}}',
        *(f"#undef {key}" for key, _ in macros),
    )
    return "\n".join(lines) + "\n"


@pytest.mark.slow
@pytest.mark.parametrize("arch", BACKENDS)
def test_igemm_compiles(arch):
    assert_all_compile(list_builds(KERNELS / "igemm", arch), arch)


@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
@pytest.mark.parametrize("directory", SMALL_DIRECTORIES, ids=lambda directory: directory.name)
def test_small_target_compiles_for_nvidia(directory, arch):
    assert_all_compile(list_builds(directory, arch), arch)


@pytest.mark.parametrize("arch", ["gfx90a", "gfx942", "gfx1100"])
def test_the_small_targets_compile_for_amd(arch, tmp_path):
    """Starting hipRTC dominates the time, so files with the same kit types are compiled together."""
    groups = defaultdict(list)
    for directory in SMALL_DIRECTORIES:
        for source, name in list_builds(directory, arch):
            groups[tuple(macro for macro in source.defines if macro[0].startswith("KIT_"))].append((source, name))
    for number, (types, builds) in enumerate(groups.items()):
        spaces = {source: f"file{index}" for index, (source, _) in enumerate(builds)}
        path = tmp_path / f"together{number}.cu"
        path.write_text("".join(starmap(wrap_in_namespace, spaces.items())) + 'extern "C" __global__ void last() {}\n')
        image = compile_binary(Source(path, types, builds[0][0].options), "last", arch).image
        for source, name in builds:
            assert f"{spaces[source]}{len(name)}{name}".encode() in image


@pytest.mark.parametrize("directory", DIRECTORIES, ids=lambda directory: directory.name)
def test_every_kernel_file_is_compiled(directory):
    for arch in BACKENDS:
        expected = {file for file in directory.glob("*.cu") if arch in USED_ONLY_ON.get(file.name, BACKENDS)}
        assert {source.path for source, _ in list_builds(directory, arch)} == expected


@pytest.mark.parametrize("arch", BACKENDS)
def test_oracle_and_timing_kernels_compile(arch):
    builds = list_oracle_kernels(SimpleNamespace(name=BACKENDS[arch], arch=arch))
    builds += [(Source(PACKAGE / "devices" / "gpu" / "timing.cu"), name) for name in ("hold", "flush")]
    assert_all_compile(builds, arch)
