"""The tracer's analysis of shared arrays, local arrays and TMA descriptors in PTX. These need no GPU."""

import operator
import random
import re
import shutil
import struct

import numpy as np
import pytest
from devices.compilers import require_compiler
from devices.harness import DIRECTORY, find_marked_line

from miotriage.devices.gpu import compiling
from miotriage.devices.source import Source
from miotriage.devices.tracing.ptx.arrays import Array, list_arrays, list_local_arrays
from miotriage.devices.tracing.ptx.parser import Instruction, Module, parse_constant
from miotriage.devices.tracing.ptx.provenance import ProvenanceAnalysis
from miotriage.devices.tracing.ptx.records import RECORD, read_records
from miotriage.devices.tracing.ptx.rewriter import instrument_kernel
from miotriage.devices.tracing.ptx.tensor_maps import find_layout_mismatch

FRAME = ".local .align 8 .b8 __local_depot0[64]; .reg .b64 %SP, %SPL; mov.u64 %SPL, __local_depot0;"
ALL_ARRAYS = {"a", "b", "dynamic"}


def create_module(body):
    """%r1, %r2 and %r3 are the addresses of `a`, `b` and `dynamic`; %r4 is an index."""
    return Module(f""".version 8.0
.target sm_90
.address_size 64
.extern .shared .align 16 .b8 dynamic[];
.shared .align 4 .b8 unreferenced[4];
.visible .entry k(.param .u64 k_param_0)
{{
.reg .b64 %rd<9>; .reg .b32 %r<19>; .reg .pred %p<2>;
.shared .align 16 .b8 a[64]; .shared .f32 b[4][2];
mov.u32 %r1, a; mov.u32 %r2, b; mov.u32 %r3, dynamic; mov.u32 %r4, %tid.x;
{body}
ret;
}}
.file 1 "k.cu"
""")


def list_sites(body):
    return instrument_kernel(create_module(body), "k", lambda path: False).sites


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("mad.lo.s32 %r9, %r4, 4, %r1;", {"a"}),
        ("add.s32 %r5, %r2, 32; sub.s32 %r9, %r5, %r4;", {"b"}),
        ("add.s32 %r5, %r3, 1023; and.b32 %r9, %r5, -1024;", {"dynamic"}),
        ("shr.u32 %r5, %r1, 3; and.b32 %r6, %r5, 0x70; xor.b32 %r9, %r1, %r6;", {"a"}),
        ("add.s32 %r5, %r1, %r4; sub.s32 %r6, %r5, %r1; add.s32 %r9, %r2, %r6;", {"b"}),
        ("sub.s32 %r5, %r2, %r1; add.s32 %r6, %r1, %r4; add.s32 %r9, %r6, %r5;", {"b"}),
        ("mov.u32 %r9, %r1; AGAIN: add.s32 %r9, %r9, 4; @%p1 bra AGAIN;", {"a"}),
        ("ld.global.u32 %r5, [%rd1]; add.s32 %r9, %r2, %r5;", {"b"}),
        ("shfl.sync.idx.b32 %r9|%p1, %r1, 0, 31, -1;", {"a"}),
        ("selp.b32 %r9, %r1, %r2, %p1;", {"a", "b"}),
        ("mov.u32 %r9, %r1; @%p1 mov.u32 %r9, %r3;", {"a", "dynamic"}),
        ("{ .reg .b32 t; add.s32 t, %r1, %r4; mov.u32 %r9, t; } { .reg .b32 t; mov.u32 t, %r2; }", {"a"}),
        ("xor.b32 %r5, %r1, %r2; xor.b32 %r9, %r1, %r5;", ALL_ARRAYS),
        ("sub.s32 %r5, %r2, %r1; mad.lo.s32 %r9, %r4, %r5, %r1;", ALL_ARRAYS),
        ("sub.s32 %r5, %r2, %r1; mov.u32 %r9, %r1; AGAIN: add.s32 %r9, %r9, %r5; @%p1 bra AGAIN;", ALL_ARRAYS),
        ("ld.global.u32 %r9, [%rd1];", ALL_ARRAYS),
        ("selp.b32 %r9, %r1, %r4, %p1;", ALL_ARRAYS),
        ("mov.u32 %r9, %reserved_smem_offset_1;", set()),
    ],
)
def test_an_address_is_checked_against_the_arrays_that_it_may_point_into(body, expected):
    assert {site.array for site in list_sites(f"{body} st.shared.u32 [%r9], 0;") if site.writes} == expected


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("cvt.u64.u32 %rd1, %r2; cvta.shared.u64 %rd2, %rd1; mad.wide.u32 %rd3, %r4, 4, %rd2;", {"shared"}),
        ("cvt.u64.u32 %rd1, %r2; cvta.shared.u64 %rd2, %rd1; selp.b64 %rd3, %rd2, %rd4, %p1;", {"shared", "global"}),
        (f"{FRAME} add.u64 %rd1, %SP, 8; mad.wide.u32 %rd3, %r4, 4, %rd1;", {"local"}),
        (f"{FRAME} ld.global.u64 %rd3, [%rd1];", {"local", "global"}),
        (f"{FRAME} ld.param.u64 %rd3, [k_param_0];", {"global"}),
    ],
)
def test_a_generic_address_is_checked_in_each_possible_space(body, expected):
    assert {site.space for site in list_sites(f"{body} st.u32 [%rd3], 0;") if site.writes} == expected


@pytest.mark.parametrize(
    ("body", "is_checked"),
    [
        ("ld.shared.u32 %r5, [b+28];", False),
        ("ld.shared.u32 %r5, [b+32];", True),
        ("add.s32 %r6, %r2, 32; ld.shared.u32 %r5, [%r6+-4];", False),
        ("ld.shared.u32 %r5, [%r2+-4];", True),
        ("ld.shared.u32 %r5, [dynamic];", True),
        ("ld.shared.v4.u32 {%r5, %r6, %r7, %r8}, [b+20];", True),
        ('.pragma "used_bytes_mask 4095"; ld.shared.v4.u32 {%r5, %r6, %r7, %r8}, [b+20];', False),
        (f"{FRAME} add.u64 %rd1, %SPL, 0; add.u64 %rd2, %SPL, 16; ld.local.u32 %r5, [%rd1+12];", False),
        (f"{FRAME} add.u64 %rd1, %SPL, 0; add.u64 %rd2, %SPL, 16; ld.local.u32 %r5, [%rd1+16];", True),
    ],
)
def test_a_constant_address_is_checked_unless_it_is_in_bounds(body, is_checked):
    assert bool(list_sites(body)) == is_checked


@pytest.mark.parametrize(
    ("between", "check_count"),
    [("", 1), ("add.s32 %r5, %r5, 8;", 1), ("add.s32 %r5, %r5, %r4;", 2), ("@%p1 ret;", 2), ("JOIN:", 2)],
)
def test_accesses_share_a_check_only_within_a_basic_block_and_at_constant_distances(between, check_count):
    sites = list_sites(f"add.s32 %r5, %r1, %r4; ld.shared.u32 %r6, [%r5]; {between} st.shared.u32 [%r5+4], 0;")
    assert len({site.first_record for site in sites}) == check_count


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        (0, 8, {("k.cu:3", "after", 8)}),
        (0, 16, {("k.cu:3", "after", 16), ("k.cu:2", "after", 2)}),
        (9, 0, {("k.cu:1", "before", 9), ("k.cu:2", "before", 1)}),
    ],
)
def test_the_distance_of_each_access_is_derived_from_its_checks(before, after, expected):
    sites = list_sites("""add.s32 %r5, %r1, %r4;
        .loc 1 1 1
        ld.shared.u32 %r6, [%r5+-8];
        .loc 1 2 1
        ld.shared.u16 %r6, [%r5];
        .loc 1 3 1
        add.s32 %r7, %r5, 4; ld.shared.u64 %rd1, [%r7+4];""")
    records = np.zeros(2, RECORD)
    records["furthest"] = before, after
    accesses = list(read_records(records.view(np.uint8), sites, {}))
    assert {(access.where, access.side, access.bytes) for access in accesses} == expected
    assert {(access.tensor, access.array) for access in accesses} == {("shared", "a")}


def run_statements(statements, registers):
    """Interprets the integer instructions of `test_a_provenance_holds_wherever_the_arrays_are`."""
    operations = {"mov": lambda a: a, "neg": operator.neg, "add": operator.add, "sub": operator.sub}
    operations |= {"selp": lambda a, b, condition: a if condition else b, "mad": lambda a, b, c: a * b + c}
    for instruction in filter(None, map(Instruction.parse_statement, statements)):
        if instruction.mnemonic in operations and (not instruction.guard or registers[instruction.guard]):
            sources = (int(registers.get(operand, operand)) for operand in instruction.operands[1:])
            registers[instruction.operands[0]] = operations[instruction.mnemonic](*sources)
    return registers


def test_a_provenance_holds_wherever_the_arrays_are():
    """An address's offset from the array of its run-time mask must not depend on the arrays' addresses."""
    rng, masked_count = random.Random(1), 0
    templates = ["add.s32 {}, {}, {};", "sub.s32 {}, {}, {};", "selp.b32 {}, {}, {}, %p0;", "@%p1 mov.u32 {}, {};"]
    templates += ["mad.lo.s32 {}, {}, 4, {};", "neg.s32 {}, {};", "add.s32 {}, {}, 8;", "selp.b32 {}, {}, {}, %p1;"]
    for _ in range(300):
        body = [rng.choice(templates).format(*rng.choices(["%r1", "%r2", "%r4", "%r4"], k=3)) for _ in range(4)]
        function = create_module(f"{' '.join(body)} st.shared.u32 [%r1], 0;").functions["k"]
        analysis = ProvenanceAnalysis(function, list_arrays(function.variables, "shared"))
        if not (provenance := analysis.find_provenance(len(function.statements) - 3, 0)):
            continue
        masked_count += bool(provenance.mask_register)
        code = [
            line
            for index, text in enumerate(function.statements)
            for line in (*analysis.emit_mask_updates(index), text)
        ]
        inputs = {"%p0": rng.randrange(2), "%p1": rng.randrange(2), "%tid.x": 5, "dynamic": 0}
        offsets = []
        for addresses in {"a": 1024, "b": 4096}, {"a": 70000, "b": 2048}:
            registers = run_statements(code, inputs | addresses)
            mask = registers.get(provenance.mask_register, -1)
            arrays = (array for array, bit in zip(provenance.arrays, provenance.masks, strict=True) if mask & bit)
            offsets.append({(array, registers["%r1"] - addresses[array.symbol]) for array in arrays})
        assert offsets[0] & offsets[1], body
    assert masked_count > 10


@pytest.mark.parametrize(("condition", "mask"), [(1, 0b01), (0, 0b10)])
def test_the_mask_of_a_selected_pointer_has_one_array(condition, mask):
    function = create_module("selp.b32 %r5, %r1, %r2, %p1; add.s32 %r6, %r4, %r5; st.shared.u32 [%r6], 0;").functions[
        "k"
    ]
    analysis = ProvenanceAnalysis(function, list_arrays(function.variables, "shared"))
    code = [line for index in range(len(function.statements)) for line in analysis.emit_mask_updates(index)]
    mask_register = analysis.find_provenance(len(function.statements) - 3, 0).mask_register
    assert run_statements(code, {"%p1": condition})[mask_register] == mask


def test_a_frame_is_split_at_the_addresses_of_its_arrays():
    body = f"{FRAME} add.u64 %rd1, %SPL, 40; add.u64 %rd2, %SP, 16; add.s64 %rd3, %rd2, 4;"
    arrays = list_local_arrays(create_module(body).functions["k"])
    assert [(array.start, array.size, array.name) for array in arrays] == [
        (0, 16, None),
        (16, 24, None),
        (40, 24, None),
    ]


@pytest.mark.parametrize(
    "symbol",
    [
        "tile",
        "_ZZ4gemmE4tile",
        "_ZZ4gemmPfiE4tile_0",
        "_ZZ4gemmILi4EEvPfE4tile",
        "_ZN2ns4tileE",
        "_ZL4tile",
        "_Z4tileILi4EE",
    ],
)
def test_a_shared_array_has_its_source_name(symbol):
    assert Array("shared", symbol, 0, 4).name == "tile"


@pytest.mark.parametrize(("text", "value"), [("0+-16", -16), ("0-4", -4), ("0x1FU", 31), ("010", None), ("%r1", None)])
def test_constant_expressions(text, value):
    assert parse_constant(text) == value


def encode_descriptor(probe, stride_unit=16):
    formats = 0, 1, 2, 3, 4, 5, 6, 7, 9, 10, 8, 7, 8
    strides = [stride // stride_unit for stride in (*probe.strides, 0, 0, 0)][:4]
    box = [size - 1 for size in (*probe.box, 1, 1, 1, 1)][:5]
    return struct.pack(
        "<Q14I64x",
        probe.address,
        formats[probe.data_type] << 7 | probe.interleave << 11,
        *(stride & 0xFFFFFFFF for stride in strides),
        sum(stride >> 32 << 4 * index for index, stride in enumerate(strides)),
        *[size - 1 for size in (*probe.sizes, 1, 1, 1)][:5],
        sum(step - 1 << 3 * index for index, step in enumerate(probe.steps)) | box[0] << 24,
        int.from_bytes(bytes(box[1:]), "little"),
        (probe.pixel_count or 1) - 1,
    )


def test_a_changed_descriptor_layout_is_detected():
    assert find_layout_mismatch(encode_descriptor, 1 << 40) is None
    assert "stride" in find_layout_mismatch(lambda probe: encode_descriptor(probe, stride_unit=32), 1 << 40)
    assert "address" in find_layout_mismatch(lambda probe: bytes(128), 1 << 40)


@pytest.mark.parametrize("arch", ["sm_80", "sm_100a"])  # NVRTC has a different code generator from sm_100 on
def test_compiled_accesses_have_their_array(arch):
    expected = {"static write": "first", "dynamic write": "dynamic", "local write": None}
    path = DIRECTORY / "arrays.cu"
    binary = require_compiler("cuda").compile_kernel(Source(path), "access_arrays", arch, traced=True)
    assert binary.untraced is None
    actual = {(f"arrays.cu:{site.line.number}", site.array) for site in binary.sites if site.space != "global"}
    assert actual >= {(find_marked_line(path, mark), array) for mark, array in expected.items()}


@pytest.mark.parametrize(
    "name", re.findall(r"__global__ void .*?(\w+)\(\w+[ *]", (DIRECTORY / "bulk_copies.cu").read_text())
)
def test_bulk_and_tensor_copies_are_traced(name):
    binary = require_compiler("cuda").compile_kernel(Source(DIRECTORY / "bulk_copies.cu"), name, "sm_90a", traced=True)
    assert binary.untraced is None
    assert (binary.tensor_map_use is None) == name.endswith("bulk")


def test_the_compile_cache_key_covers_the_tracer(tmp_path, monkeypatch):
    devices = compiling.STANDARD_SHIMS.parent.parent
    shutil.copytree(devices, tmp_path / "devices", ignore=shutil.ignore_patterns("__pycache__"))
    monkeypatch.setattr(compiling, "STANDARD_SHIMS", tmp_path / "devices" / "gpu" / "include")
    monkeypatch.setattr(compiling, "_hash_package_files", compiling._hash_package_files.__wrapped__)
    (tmp_path / "k.cu").touch()
    monkeypatch.setenv("MIOTRIAGE_CACHE", str(tmp_path / "cache"))

    def get_cached_value(value):
        return compiling.get_or_build_value(
            Source(tmp_path / "k.cu"),
            "settings",
            lambda: (value, compiling.estimate_inputs([], [])._replace(is_complete=True)),
        )

    assert (get_cached_value("first"), get_cached_value("second")) == ("first", "first")
    paths = list((tmp_path / "devices" / "tracing").rglob("*.py"))
    assert len(paths) > 10
    for path in paths:
        path.write_text(f"{path.read_text()}# edited\n")
        assert get_cached_value(path) == path
