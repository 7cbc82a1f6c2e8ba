"""The CUDA compiler and the tracer's reading of PTX. These need no GPU."""

import os
import subprocess
import sys

import pytest
from devices.compilers import require_compiler
from devices.harness import DIRECTORY, find_marked_line

from miotriage.devices.errors import CompileError, GuardFault, KernelCrash, OutOfMemory
from miotriage.devices.gpu.errors import translate_gpu_error
from miotriage.devices.source import Source
from miotriage.devices.tracing.ptx.accesses import VARIABLE, parse_accesses
from miotriage.devices.tracing.ptx.origins import find_pointer_origins
from miotriage.devices.tracing.ptx.parser import Instruction, Module
from miotriage.devices.tracing.ptx.rewriter import instrument_kernel
from miotriage.locations import PACKAGE

TYPES = {"%rd1": "b64", "%rd2": "b64", "%r1": "b32", "%r2": "b32", "%p1": "pred", "table": VARIABLE}
TILE = "sync.aligned"


@pytest.fixture
def cuda():
    return require_compiler("cuda")


def parse_access(text):
    """The last access of the instruction: for a copy, its source."""
    return parse_accesses(Instruction.parse_statement(text), TYPES.get)[-1]


def create_module(body, before=""):
    return Module(f""".version 8.0
.target sm_80
.address_size 64
{before}
.visible .entry k(.param .u64 k_param_0, .param .u64 k_param_1, .param .align 8 .b8 k_param_2[24])
{{
.reg .b64 %rd<9>; .reg .b32 %r<9>; .reg .pred %p<2>;
{body}
ret;
}}""")


def list_site_lines(binary):
    return {(f"{site.line.path.name}:{site.line.number}", site.writes) for site in binary.sites}


@pytest.mark.parametrize(
    ("text", "writes", "size"),
    [
        ("ld.global.nc.L2::128B.v4.u32 {%r1, %r2, %r1, %r2}, [%rd1+-16];", False, 16),
        ("ld.global.L2::cache_hint.b64 %rd2, [%rd1], %rd2;", False, 8),
        ("@!%p1 ld.volatile.s8 %r1, [ %rd1 + 3 ];", False, 1),
        ("ld.global.v8.f32 {a, b, c, d, e, f, g, h}, [%rd1];", False, 32),
        ("ld.acquire.gpu.b128 wide, [%rd1];", False, 16),
        ("ldu.global.v2.f64 {a, b}, [%rd1];", False, 16),
        ("st.global.cs.v2.u16 [%rd1], {a, b};", True, 4),
        ("atom.add.noftz.f16 h, [%rd1], h;", True, 2),
        ("atom.global.cas.b64 %rd2, [%rd1], 0, 1;", True, 8),
        ("red.global.add.noftz.v4.bf16x2 [%rd1], {a, b, c, d};", True, 16),
        ("cp.async.ca.shared::cta.global [%r1], [%rd1], 4;", False, 4),
        (f"wmma.load.a.{TILE}.row.m16n16k8.global.tf32 {{a}}, [%rd1];", False, 512),
    ],
)
def test_the_size_and_direction_of_an_access(text, writes, size):
    access = parse_access(text)
    assert (access.base, access.writes, access.size) == ("%rd1", writes, size)


@pytest.mark.parametrize(
    ("opcode", "count", "size"),
    [
        (f"load.a.{TILE}.row.m32n8k16.f16", 32, 32),
        (f"load.a.{TILE}.col.m32n8k16.f16", 16, 64),
        (f"load.b.{TILE}.row.m32n8k16.global.bf16", 16, 16),
        (f"load.b.{TILE}.col.m8n8k32.s4", 8, 16),
        (f"load.c.{TILE}.col.m8n32k16.f32", 32, 32),
    ],
)
def test_the_rows_of_a_tile(opcode, count, size):
    access = parse_access(f"wmma.{opcode} {{a, b}}, [%rd1], %r1;")
    assert (access.rows.count, access.size) == (count, size)


@pytest.mark.parametrize(
    ("qualifier", "operands", "source_size", "ignore_source"),
    [("", ", %r2", "%r2", None), ("", ", %p1", None, "%p1"), (".L2::cache_hint", ", %rd2", None, None)],
)
def test_the_last_operand_of_an_asynchronous_copy(qualifier, operands, source_size, ignore_source):
    access = parse_access(f"cp.async.cg.shared.global{qualifier} [%r1], [%rd1], 16{operands};")
    assert (access.source_size, access.ignore_source) == (source_size, ignore_source)


@pytest.mark.parametrize(
    "text",
    [
        "ld.shared::cluster.f32 a, [%r1];",
        "st.local.u32 [%rd1], 1;",
        "ld.const.u32 %r1, [%rd1];",
        "ld.global.u32 %r1, [table+4];",
        "ldmatrix.sync.aligned.m8n8.x1.b16 {%r1}, [%rd1];",
        "mbarrier.try_wait.parity.b64 %p1, [%rd1], 0;",
        "cp.async.mbarrier.arrive.b64 [%rd1];",
        "cp.async.bulk.prefetch.L2.global [%rd1], 64;",
        "prefetch.global.L2 [%rd1];",
        f"wmma.store.d.{TILE}.row.m16n16k16.shared.f32 [%r1], {{a}}, 16;",
    ],
)
def test_non_global_instructions_have_no_access(text):
    assert instrument_kernel(create_module(text, ".global .b8 table[8];"), "k", lambda path: False).untraced is None


@pytest.mark.parametrize(
    "text",
    [
        "tex.1d.v4.f32.s32 {a, b, c, d}, [%rd1, {%r1}];",
        "sust.b.1d.b32.trap [%rd1, {%r1}], {%r2};",
        "multimem.st.global.f32 [%rd1], a;",
        "st.async.release.gpu.global.u32 [%rd1], 1;",
        "discard.global.L2 [%rd1], 128;",
        "invented.next.year [%rd1];",
        "ld.global.u32 %r1, [4096];",
        "ld.global.u32 %r1, [declared_in_a_way_unknown];",
    ],
)
def test_an_unknown_instruction_sets_untraced(text):
    assert text.split()[0] in instrument_kernel(create_module(text), "k", lambda path: False).untraced


def test_an_opcode_does_not_reference_the_kernel_of_that_name():
    module = create_module("add.s32 %r1, %r1, 1;", ".visible .entry add() { ret; }")
    assert "add" not in module.find_reachable_names("k")


def test_only_a_reachable_external_call_sets_untraced():
    before = ".extern .func elsewhere();\n.func unused() { .reg .b64 a; discard.L2 [a], 128; ret; }"
    assert (
        "elsewhere"
        in instrument_kernel(create_module("call.uni elsewhere, ();", before), "k", lambda path: False).untraced
    )
    assert instrument_kernel(create_module("", before), "k", lambda path: False).untraced is None


@pytest.mark.parametrize(
    ("body", "origin"),
    [
        ("mad.wide.s32 %rd3, %r1, 4, %rd1;", ("[k_param_0]", 4)),
        ("cvt.s64.s32 %rd4, %r1; shl.b64 %rd5, %rd4, 3; sub.s64 %rd3, %rd1, %rd5;", ("[k_param_0]", 8)),
        ("mov.u64 %rd3, %rd1; AGAIN: add.s64 %rd3, %rd3, 6; @%p1 bra AGAIN;", ("[k_param_0]", 2)),
        ("ld.param.u64 %rd3, [k_param_2+8];", ("[k_param_2+8]", 32)),
        ("add.s64 %rd3, %rd1, %rd2;", None),
        ("sub.s64 %rd4, %rd2, %rd1; add.s64 %rd3, %rd1, %rd4;", None),
        ("selp.b64 %rd3, %rd1, %rd2, %p1;", None),
        ("mov.u64 %rd3, %rd1; @%p1 mov.u64 %rd3, %rd2;", None),
        ("mov.u64 %rd3, %rd1; AGAIN: ld.global.v2.u64 {%rd3, %rd4}, [%rd3]; bra AGAIN;", None),
        ("cvt.u64.u32 %rd4, %r1; shl.b64 %rd5, %rd4, 32; add.s64 %rd3, %rd1, %rd5;", None),
        ("mov.u64 %rd4, 4; AGAIN: add.s64 %rd3, %rd1, %rd4; mov.u64 %rd4, %rd2; bra AGAIN;", None),
    ],
)
def test_an_address_has_an_origin_only_if_all_assignments_agree(body, origin):
    module = create_module(f"ld.param.u64 %rd1, [k_param_0]; ld.param.u64 %rd2, [k_param_1]; {body}")
    assert find_pointer_origins(module.functions["k"]).get("%rd3") == origin


@pytest.mark.parametrize(
    ("file", "name", "marks"),
    [
        ("contract.cu", "multiply", [("tile read", False), ("tile write", True)]),
        ("contract.cu", "call", [("callee", False)]),
        ("contract.cu", "count", [("atomic", True)]),
        ("inline_ptx.cu", "copy_async", [("sized copy", False)]),
        ("inline_ptx.cu", "copy_async_unless", [("optional copy", False)]),
        ("inline_ptx.cu", "sum_in_asm", [("asm loop", False)]),
        ("inline_ptx.cu", "either_space", [("generic", False)]),
    ],
)
def test_traced_kernels_assemble_and_have_source_lines(cuda, file, name, marks):
    binary = cuda.compile_kernel(Source(DIRECTORY / file), name, "sm_90a", traced=True)
    assert binary.untraced is None
    assert list_site_lines(binary) >= {(find_marked_line(DIRECTORY / file, mark), writes) for mark, writes in marks}


def test_a_function_called_through_a_constant_table_is_traced(cuda):
    binary = cuda.compile_kernel(Source(DIRECTORY / "inline_ptx.cu"), "dispatch", "sm_90a", traced=True)
    assert binary.untraced is None
    assert (find_marked_line(DIRECTORY / "inline_ptx.cu", "through a table"), False) in list_site_lines(binary)


def test_the_declaration_distinguishes_a_variable_from_a_register():
    module = create_module("ld.global.u32 %r1, [table+4];", ".global .attribute(.managed) .align 4 .b8 table[8];")
    traced = instrument_kernel(module, "k", lambda path: False)
    assert (traced.untraced, traced.sites) == (None, ())


def test_an_access_is_attributed_to_a_user_header_in_any_directory(cuda, tmp_path):
    directory = tmp_path / "größe {a}; b"
    directory.mkdir()
    (directory / "get.h").write_text("__device__ inline int get(const int* x) {\n    return __ldg(x);\n}\n")
    (directory / "k.cu").write_text('#include "get.h"\n__global__ void k(int* x) { x[1] = get(x); }\n')
    binary = cuda.compile_kernel(Source(directory / "k.cu"), "k", "sm_80", traced=True)
    assert list_site_lines(binary) == {("get.h:2", False), ("k.cu:2", True)}
    assert {site.line.path.parent for site in binary.sites} == {directory}


def test_parameters_and_variables_are_parsed_from_ptx(cuda):
    binary = cuda.compile_kernel(Source(DIRECTORY / "cuda_dialect.cu"), "mix<__half>", "sm_80")
    assert (binary.parameter_sizes, binary.variables) == ((8, 8, 16, 8), ("launches",))


def test_an_edited_header_or_define_is_recompiled(cuda, tmp_path):
    (tmp_path / "k.cu").write_text('#include "type.h"\n__global__ void k(T a, U b) {}\n')
    for header, define in [("short", "char"), ("double", "char"), ("double", "int")]:
        (tmp_path / "type.h").write_text(f"using T = {header};\n")
        binary = cuda.compile_kernel(Source(tmp_path / "k.cu", (("U", define),)), "k", "sm_80")
        sizes = {"char": 1, "short": 2, "int": 4, "double": 8}
        assert binary.parameter_sizes == (sizes[header], sizes[define])


@pytest.mark.parametrize(
    ("text", "options", "start"),
    [
        ("\n__global__ void k() { missing(); }", (), "k.cu:2: error"),
        ("\n\n#include <absent.h>", (), "k.cu:3: error"),
        ("__device__ void k() {}", (), "k.cu: no kernel k"),
        ("__global__ void k() {}", ("--no-such-flag",), "k.cu: .*no-such-flag"),
        ('__global__ void k() { asm("nonsense;"); }', (), "k.cu: .*nonsense"),
    ],
)
def test_compile_errors_start_with_the_file(cuda, tmp_path, text, options, start):
    (tmp_path / "k.cu").write_text(text)
    with pytest.raises(CompileError, match=f"^{tmp_path}/{start}"):
        cuda.compile_kernel(Source(tmp_path / "k.cu", options=options), "k", "sm_80")


def test_a_files_kernels_share_one_compilation(cuda, tmp_path, monkeypatch):
    (tmp_path / "k.cu").write_text('__global__ void k(int) {}\nextern "C" __global__ void k2(char*) {}\n')
    source = Source(tmp_path / "k.cu")
    assert cuda.compile_kernel(source, "k", "sm_80").parameter_sizes == (4,)
    monkeypatch.setattr(cuda, "_compile_file", lambda *_: pytest.fail("compiled again"))
    assert cuda.compile_kernel(source, "k2", "sm_80", traced=True).parameter_sizes == (8,)


def run_python(code):
    environment = os.environ | {"PYTHONPATH": str(PACKAGE.parent)}
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, env=environment)


def test_a_warm_cache_loads_no_compiler(cuda):
    if cuda.get_compiler_version().count(".") < 2:
        pytest.skip("only a wheel's NVRTC has a version that can be read without loading it")
    cuda.compile_kernel(Source(DIRECTORY / "contract.cu"), "call", "sm_90a", traced=True)
    process = run_python(f"""
import sys
from miotriage.devices.cuda.compiler import *
compile_kernel(Source(Path({str(DIRECTORY / "contract.cu")!r})), "call", "sm_90a", traced=True)
print([name for name in sys.modules if name.startswith("cuda.")])""")
    assert process.stdout.strip() == "[]"


@pytest.mark.parametrize(("device", "missing", "extra"), [("cuda", "cupy", "cuda13"), ("hip", "rocm", "rocm")])
def test_a_missing_library_names_the_install_command(device, missing, extra):
    process = run_python(f"import sys; sys.modules[{missing!r}] = None; import miotriage.devices.{device}.device")
    assert "DeviceUnavailable" in process.stderr and f"[{extra}]'`" in process.stderr


@pytest.mark.parametrize(
    ("message", "kind"),
    [
        ("cudaErrorIllegalAddress: an illegal memory access was encountered", GuardFault),
        ("Triton Error [CUDA]: an illegal memory access was encountered", GuardFault),
        ("cuMemMap: CUDA_ERROR_ILLEGAL_ADDRESS", GuardFault),
        ("CUDA error: misaligned address\nCompile with TORCH_USE_CUDA_DSA", KernelCrash),
        ("cudaErrorLaunchFailure: unspecified launch failure", KernelCrash),
        ("CUDA error: invalid configuration argument", KernelCrash),
        ("CUDA out of memory. Tried to allocate 2.00 GiB", OutOfMemory),
        ("hipMemCreate: hipErrorOutOfMemory", OutOfMemory),
        ("expected a tensor of four dimensions", type(None)),
    ],
)
def test_runtime_messages_translate_to_device_errors(message, kind):
    assert type(translate_gpu_error(RuntimeError(message))) is kind
