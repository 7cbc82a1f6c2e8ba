"""The PTX pass that logs events. These need no GPU; test_cuda_races.py runs the code."""

import re

import pytest
from devices.compilers import require_compiler
from devices.harness import DIRECTORY, find_marked_line

from miotriage.devices.memory import Buffer
from miotriage.devices.source import Source
from miotriage.devices.tracing.ptx.events.logger import EventLogger
from miotriage.devices.tracing.ptx.events.tables import SAMPLING_ROW, SAMPLING_ROWS_OFFSET, LogSettings, pack_settings
from miotriage.devices.tracing.ptx.parser import Module
from miotriage.devices.tracing.ptx.rewriter import instrument_kernel
from miotriage.devices.tracing.races.events import Flags

SOURCE = Source(DIRECTORY / "synchronization.cu")
BULK_LOAD = "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes"
WGMMA = "wgmma.mma_async.sync.aligned.m64n8k"
SUMS = "{%f0, %f1, %f2, %f3}"

# Each site is its kind, flags, size and offset.
SITES = {
    "ld.shared.v2.u64 {%rd2, %rd3}, [%r1+-16];": "READ 16",
    "@!%p1 ld.volatile.shared.u8 %r2, [tile+3];": "READ VOLATILE 1",
    "st.shared.v4.u8 [%rd1], {%rs0, %rs1, %rs0, 7};": "WRITE 4",
    "st.shared.f64 [%r1], 0d3FF0000000000000;": "WRITE 8",
    "st.shared.v2.f32 [%r1], {0f3F800000, %f1};": "WRITE 8",
    "st.shared.u16 [%r1], %rd2;": "WRITE 2",
    "{ .reg .b128 wide; mov.b128 wide, {%rd2, %rd3}; st.b128 [%rd1], wide; }": "WRITE 16",
    "red.shared.add.f32 [%r1], %f0;": "ATOMIC 4",
    "atom.shared.cas.b32 %r2, [%r1], 0, 1;": "FENCE, ATOMIC 4",
    "ld.acquire.gpu.global.u32 %r2, [%rd1];": "FENCE, READ VOLATILE 4",
    "ld.global.nc.u32 %r2, [%rd1]; ld.local.u32 %r2, [%rd1];": "",
    "membar.gl;": "FENCE",
    "fence.proxy.async; fence.mbarrier_init.release.cluster; mbarrier.inval.shared.b64 [%r1];": "",
    "ldmatrix.sync.aligned.m8n8.x1.b16 {%r2}, [%rd1];": "READ COLLECTIVE 16",
    "stmatrix.sync.aligned.m8n8.x2.shared.b16 [%r1], {%r2, %r3};": "WRITE COLLECTIVE 16",
    "wmma.load.a.sync.aligned.col.m32n8k16.shared.s8 {%r0, %r1, %r2, %r3}, [%r1], %r2;": "READ COLLECTIVE 32",
    "wmma.store.d.sync.aligned.row.m16n16k16.f16 [%rd1], {%r0, %r1, %r2, %r3};": "WRITE COLLECTIVE 16",
    "cp.async.cg.shared.global [%r1], [%rd1+32], 16, %r2;": "ASYNC_WRITE 16",
    "cp.async.ca.shared.global [%r1], [%rd1], 8, %p1; cp.async.wait_all;": "ASYNC_WRITE 8, ASYNC_COMMIT, ASYNC_WAIT",
    "barrier.cta.red.popc.aligned.u32 %r2, 1, 64, !%p1;": "BARRIER ALIGNED",
    "barrier.sync %r1; bar.arrive 2, %r2; bar.warp.sync -1;": "BARRIER, BARRIER_ARRIVE, WARP_BARRIER",
    "shfl.sync.up.b32 %r2|%p1, %r2, 1, 0, %r3; shfl.sync.idx.b32 %r2, %r2, %r1, %r0, -1;": "SHUFFLE",
    "match.any.sync.b64 %r2, %rd2, %r3; elect.sync _|%p1, -1;": "WARP_CONVERGE",
    "mbarrier.init.b64 [%rd1], 2; mbarrier.arrive_drop.shared.b64 _, [%r1];": "MBARRIER_INIT, MBARRIER_ARRIVE_DROP",
    "mbarrier.arrive.expect_tx.release.cta.shared.b64 _, [%r1], %r2;": "MBARRIER_EXPECT, MBARRIER_ARRIVE",
    "mbarrier.try_wait.shared.b64 %p1, [%r1], %rd2, 100;": "MBARRIER_WAIT_STATE",
    "@%p1 mbarrier.try_wait.parity.acquire.cta.shared.b64 %p1, [%r1], 1;": "MBARRIER_WAIT_PARITY",
    "cp.async.mbarrier.arrive.shared.b64 [%r1];": "MBARRIER_ASYNC_ARRIVE",
    f"@%p1 {BULK_LOAD} [%r1], [%rd1], %r2, [%r3];": "BULK_WRITE, MBARRIER_COMPLETE",
    "cp.async.bulk.tensor.1d.global.shared::cta.bulk_group [%rd1, {%r2}], [%r1];": "BULK_READ",
    "cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 1;": "BULK_COMMIT, BULK_WAIT",
    f"{WGMMA}16.f32.f16.f16 {SUMS}, %rd1, %rd2, 1, 1, 1, 1, 0;": "WGMMA_READ_A TRANSPOSED 64, WGMMA_READ_B 8",
    f"{WGMMA}16.f32.bf16.bf16 {SUMS}, {{%r0, %r1, %r2, %r3}}, %rd2, 1, 1, 1, 1;": "WGMMA_READ_B TRANSPOSED 8",
    f"{WGMMA}8.f32.tf32.tf32 {SUMS}, %rd1, %rd2, 1, 1, 1;": "WGMMA_READ_A 64, WGMMA_READ_B 8",
    '.pragma "used_bytes_mask 65520"; ld.shared.v4.u32 {%r0, %r1, %r2, %r3}, [%r1];': "READ 12 4",
    '.pragma "used_bytes_mask 61455"; ld.shared.v4.u32 {%r0, %r1, %r2, %r3}, [%r1];': "READ CHAINED 4, READ 4 12",
}


def create_module(body, directives=""):
    return Module(f""".version 8.5
.target sm_90a
.address_size 64
.shared .align 16 .b8 tile[64];
.visible .entry k(.param .u64 k_param_0) {directives}
{{
.reg .b64 %rd<4>; .reg .b32 %r<4>; .reg .b16 %rs<2>; .reg .f32 %f<4>; .reg .pred %p<2>;
{body}
ret;
}}""")


def instrument_body(body, directives=""):
    module = create_module(body, directives)
    logger = EventLogger(module)
    return instrument_kernel(module, "k", lambda path: False, passes=[logger]).ptx, logger.get_table()


def format_sites(body):
    _, table = instrument_body(body)
    assert table.unchecked is None
    fields = ((site.kind.name, site.flags and site.flags.name, site.size, site.offset) for site in table.sites)
    return ", ".join(" ".join(map(str, filter(None, values))) for values in fields)


@pytest.mark.parametrize(("body", "expected"), SITES.items())
def test_the_sites_of_an_instruction(body, expected):
    assert format_sites(body) == expected


def test_the_code_of_every_instruction_assembles():
    ptx, _ = instrument_body("\n".join(SITES))
    assert require_compiler("cuda").assemble_ptx(ptx, "sm_90a").startswith(b"\x7fELF")
    assert not re.search(r"\bcall\b", ptx)  # it would serialize wgmma


def test_reads_with_one_base_register_are_one_event():
    body = "ld.shared.u32 %r2, [%r1+8]; ld.shared.u16 %r2, [%r3]; ld.shared.u64 %rd2, [%r1];"
    assert format_sites(body) == "READ CHAINED 4, READ 8 -8, READ 2"


def test_a_base_register_is_followed_through_constant_sums():
    copy = "cp.async.ca.shared.global [%r2], [%rd1], 4;"
    body = f"add.s32 %r2, %r1, 16; {copy} add.s32 %r1, %r1, 8; mov.u32 %r3, 32; add.s32 %r2, %r3, %r1; {copy}"
    assert format_sites(body) == "ASYNC_WRITE CHAINED 4, ASYNC_WRITE INDIRECT_VALUE 4 24"


@pytest.mark.parametrize(("mask", "event_count"), [("-1", 1), ("%r3", 1), ("65535", 2), ("%r2", 2)])
def test_shuffles_with_one_mask_are_one_event(mask, event_count):
    shuffle = "shfl.sync.bfly.b32 %r0, %r0, 1, 31, {};".format
    ptx, _ = instrument_body(f"mov.u32 %r3, -1; {shuffle(-1)} {shuffle(mask)}")
    assert ptx.count("st.global.v2.b32") == event_count


@pytest.mark.parametrize(
    "between",
    [
        "add.u32 %r1, %r1, %r3;",
        "@%p1 add.u32 %r1, %r1, 4;",
        "ld.shared.v2.u32 {%r0, %r1}, [%r3];",
        "st.shared.u32 [%r3], 0;",
        "bar.warp.sync -1;",
        "ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%r0, %r2, %r2, %r2}, [%r3];",
        "LABEL:",
        "@%p1 bra END;",
        "@%p1",
    ],
)
def test_a_read_is_not_moved_past_what_could_change_its_meaning(between):
    _, table = instrument_body(f"ld.shared.u32 %r2, [%r1]; {between} ld.shared.u32 %r2, [%r1+4]; END:")
    assert not any(Flags.CHAINED in site.flags for site in table.sites)


def test_a_global_access_is_logged_between_the_barriers_around_it():
    ptx, _ = instrument_body("bar.sync 0; st.global.u32 [%rd1], 0; st.shared.u32 [%r1], 0; bar.sync 0;")
    stores = re.findall(r"st\.global\.(v[24])\.b32 \[%me_address", ptx)
    assert stores == ["v2", "v2", "v4", "v2"]  # v4: the global event, with the count of those before it


@pytest.mark.parametrize(
    "body",
    [
        "mapa.shared::cluster.u32 %r1, %r1, 1;",
        "barrier.cluster.wait;",
        "st.async.shared::cluster.mbarrier::complete_tx::bytes.u32 [%r1], %r2, [%r3];",
        f"{BULK_LOAD}.multicast::cluster [%r1], [%rd1], 16, [%r3], %rs0;",
        "cp.async.bulk.shared::cluster.shared::cta.mbarrier::complete_tx::bytes [%r1], [%r2], 16, [%r3];",
        "tcgen05.cp.cta_group::1.128x256b [%r1], %rd1;",
        "tensormap.replace.tile.rank.shared::cta.b1024.b32 [%r1], 1;",
    ],
)
def test_an_unmodelled_instruction_is_named(body):
    assert instrument_body(body)[1].unchecked == f"{body.split()[0].rstrip(';')} is not modelled"


def test_a_kernel_with_clusters_is_unchecked():
    assert instrument_body("", ".reqnctapercluster 2, 1, 1")[1].unchecked == "clusters are not modelled"


def test_only_writable_buffers_are_sampled():
    buffers = Buffer("x", 0, 1 << 40, 4096, False, 0, 0), Buffer("y", 1, (2 << 40) + 64, 20, True, 0, 0)
    data = pack_settings(LogSettings(*range(1, 8)), [0, 5], buffers)
    rows = list(SAMPLING_ROW.iter_unpack(data[SAMPLING_ROWS_OFFSET:]))
    assert rows[1] == (64, 0xFFFFFFFF, 64, 20)
    assert set(rows[:1] + rows[2:]) == {(0, 0, 0, 0)}


@pytest.mark.parametrize("name", ["function", "wmma_tile", "mbarrier_copies", "tensor_load", "wgmma"])
def test_a_compiled_kernel_logs_the_lines_of_its_accesses(name):
    binary = require_compiler("cuda").compile_kernel(SOURCE, name, "sm_90a", traced=True)
    assert (binary.untraced, binary.events.unchecked) == (None, None)
    lines = {binary.events.describe_site(index, None).where for index in range(len(binary.events.sites))}
    assert {find_marked_line(SOURCE.path, f"{name} {access}") for access in ("read", "write")} <= lines


def test_an_unchecked_kernel_is_still_traced():
    binary = require_compiler("cuda").compile_kernel(SOURCE, "cluster_barrier", "sm_90a", traced=True)
    assert binary.untraced is None
    assert find_marked_line(SOURCE.path, "cluster") in binary.events.unchecked
