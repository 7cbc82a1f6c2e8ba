"""The oracle's kernels compile for GPUs, and take arguments of the sizes that Python packs."""

import io
from types import SimpleNamespace

import pytest
from devices.compilers import require_compiler

from miotriage.devices.source import Source
from miotriage.locations import PACKAGE
from miotriage.oracle import structs
from miotriage.oracle.oracle import list_oracle_kernels

POINTER = 8
PARAMETERS = {
    "reference": (structs.PRODUCT.size, POINTER),
    "fill": (structs.FILL.size,),
    "check": (structs.CHECK.size,),
}


def list_kernels(device_name, arch):
    return list_oracle_kernels(SimpleNamespace(name=device_name, arch=arch))


@pytest.mark.parametrize("arch", ["sm_75", "sm_80"])
def test_nvidia_parameter_sizes_match_the_structs(arch):
    compile_kernel = require_compiler("cuda").compile_kernel
    for source, name in list_kernels("cuda", arch):
        assert compile_kernel(source, name, arch).parameter_sizes == PARAMETERS[name]


def test_amd_parameter_sizes_match_the_structs():
    compile_kernel = require_compiler("hip").compile_kernel
    kernels = list_kernels("hip", "gfx942")
    assert {name: compile_kernel(source, name, "gfx942").parameter_sizes for source, name in kernels} == PARAMETERS


@pytest.mark.parametrize("arch", ["gfx90a", "gfx942", "gfx1100"])
def test_amd_machine_code_depends_on_sign_of_pivot(tmp_path, arch):
    """Where LLVM folds the subtraction into v_dot4_u32_u8, it emits the same code for `pivot` and `-pivot`."""
    compiler = require_compiler("hip")
    from elftools.elf.elffile import ELFFile

    (tmp_path / "k.cu").write_text(f"""#include "{PACKAGE}/oracle/kernels/generator.cuh"
    __global__ void k(float* y, const GeneratorParameters* draws, const u64* keys) {{
        GeneratorParameters draw = draws[threadIdx.x];
        draw.pivot = SIGN draw.pivot;
        y[threadIdx.x] = generate_unit_value<REALS>(draw, keys[threadIdx.x]);
    }}""")
    images = (compiler.compile_kernel(Source(tmp_path / "k.cu", (("SIGN", sign),)), "k", arch).image for sign in "+-")
    positive, negative = (ELFFile(io.BytesIO(image)).get_section_by_name(".text").data() for image in images)
    assert positive != negative


def test_argument_structs_fit_the_parameter_space_of_every_gpu():
    assert max(map(sum, PARAMETERS.values())) <= 4096
