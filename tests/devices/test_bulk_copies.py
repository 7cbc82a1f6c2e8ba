"""The bounds of bulk and TMA copies, on a GPU that has them."""

import numpy as np
import pytest
from devices.harness import DeviceHarness, load_kernel

from miotriage.devices.registry import Instrumentation
from miotriage.devices.source import Source
from miotriage.devices.tracing.ptx.tensor_maps import TensorMap

pytestmark = pytest.mark.gpu
FLOAT32 = 7  # CU_TENSOR_MAP_DATA_TYPE_FLOAT32
LOCATIONS = ("first_in_struct", "second_in_struct", "parameter", "global", "constant")


@pytest.fixture
def harness():
    harness = DeviceHarness("cuda", "bulk_copies.cu")
    if int(harness.device.arch.removeprefix("sm_")) < 90:
        pytest.skip("bulk copies need Hopper")
    from miotriage.devices.cuda.tensor_maps import check_tensor_map_layout

    assert check_tensor_map_layout() is None  # otherwise the kernels run unchecked, and fault
    return harness


def upload_ones(harness, name, count, **options):
    return harness.upload_array(name, np.ones(count, np.float32), **options)


def create_descriptor(array, sizes, strides, box, steps=None, **options):
    from miotriage.devices.cuda.tensor_maps import encode_tensor_map

    description = TensorMap(array.data.ptr, FLOAT32, sizes, strides, box, steps or (1,) * len(sizes), **options)
    return np.frombuffer(encode_tensor_map(description), "V128")


def load_tile(harness, descriptor, column, row, *, location="parameter", nbytes=64, shared_mem=64):
    """Returns the invalid accesses and the tile's sum. The descriptors in the other locations are zeros."""
    descriptors = {name: descriptor if name == location else np.zeros(1, "V128") for name in LOCATIONS}
    struct = np.zeros(1, [("unused", "V128"), *((name, "V128") for name in LOCATIONS[:2])])
    struct[LOCATIONS[0]], struct[LOCATIONS[1]] = (descriptors[name] for name in LOCATIONS[:2])
    global_map = harness.upload_array("map", descriptors["global"].view(np.uint8), alignment=128)
    if location == "constant":
        binary = harness.device.build_kernel(harness.source, "load_tile", Instrumentation.BOUNDS)
        variable = harness.device._modules[harness.source].get_variable(binary.image, "constant_map")
        harness.device.create_view(variable.address, np.dtype(np.uint8), (128,), (1,)).set(descriptor.view(np.uint8))
    y = upload_ones(harness, "y", 1)
    arguments = descriptors["parameter"], struct, global_map, LOCATIONS.index(location), y, column, row
    kernel = harness.launch_kernel(
        "load_tile", 1, *arguments, nbytes, min(nbytes, shared_mem) // 4, shared_mem=shared_mem
    )
    assert kernel.untraced is None
    return harness.drain_accesses(), harness.read_list(y)[0]


def test_a_bulk_load_is_checked_on_both_sides_and_still_completes(harness):
    def load_bulk(element_count, shared_mem):
        x, y = upload_ones(harness, "x", element_count), upload_ones(harness, "y", 1)
        assert harness.launch_kernel("load_bulk", 1, x, y, 32, 4, shared_mem=shared_mem).untraced is None
        return harness.drain_accesses(), harness.read_list(y)[0]

    assert load_bulk(8, 32) == (set(), 4)
    for element_count, shared_mem, expected in (
        (7, 32, ("x", "read", "after", 4)),
        (8, 20, ("shared", "write", "after", 12)),
    ):
        accesses, total = load_bulk(element_count, shared_mem)
        assert accesses == {(*expected, harness.find_line("bulk load"))}
        assert total != -1


def test_an_invalid_multicast_completes_in_every_block(harness):
    y = upload_ones(harness, "y", 2)
    harness.launch_kernel("multicast_bulk", 1, upload_ones(harness, "x", 8), y, 8, blocks=2, shared_mem=32)
    assert (harness.drain_accesses(), harness.read_list(y)) == (set(), [8, 8])
    harness.launch_kernel("multicast_bulk", 1, upload_ones(harness, "x", 4), y, 0, blocks=2, shared_mem=32)
    assert harness.drain_accesses() == {("x", "read", "after", 16, harness.find_line("multicast"))}
    assert harness.read_list(y) == [0, 0]


def test_a_bulk_reduction_is_a_write(harness):
    y, line = upload_ones(harness, "y", 4), harness.find_line("bulk reduction")
    harness.launch_kernel("add_bulk", 1, y, 16, shared_mem=32)
    assert (harness.drain_accesses(), harness.read_list(y)) == (set(), [3] * 4)
    harness.launch_kernel("add_bulk", 1, y, 32, shared_mem=32)
    assert (harness.drain_accesses(), harness.read_list(y)) == ({("y", "write", "after", 16, line)}, [3] * 4)
    harness.launch_kernel("add_bulk", 1, upload_ones(harness, "x", 4, writable=False), 16, shared_mem=32)
    assert harness.drain_accesses() == {("x", "write", "inside", None, line)}


@pytest.mark.parametrize("location", LOCATIONS)
def test_a_descriptor_is_decoded_in_any_location(harness, location):
    x = upload_ones(harness, "x", 5 * 8)
    assert load_tile(harness, create_descriptor(x, (8, 5), (32,), (4, 4)), 4, 2, location=location) == (set(), 12)
    accesses, total = load_tile(harness, create_descriptor(x, (8, 6), (32,), (4, 4)), 4, 2, location=location)
    assert accesses == {("x", "read", "after", 32, harness.find_line("tile load"))}
    assert total != -1


@pytest.mark.parametrize(("column", "row", "total"), [(0, 1, 16), (-4, 2, 0), (0, -3, 4), (8, 5, 0), (0, 100, 0)])
def test_only_the_part_of_the_box_within_the_descriptor_is_checked(harness, column, row, total):
    too_tall = create_descriptor(upload_ones(harness, "x", 5 * 8), (8, 6), (32,), (4, 4))
    assert load_tile(harness, too_tall, column, row) == (set(), total)


@pytest.mark.parametrize(("steps", "nbytes"), [((1, 1), 80), ((1, 2), 48)])
def test_the_box_must_fit_its_shared_array(harness, steps, nbytes):
    descriptor = create_descriptor(upload_ones(harness, "x", 5 * 8), (8, 5), (32,), (4, 5), steps)
    assert load_tile(harness, descriptor, 0, 0, nbytes=nbytes, shared_mem=nbytes) == (set(), nbytes // 4)
    accesses, total = load_tile(harness, descriptor, 0, 0, nbytes=nbytes, shared_mem=nbytes - 4)
    assert accesses == {("shared", "write", "after", 4, harness.find_line("tile load"))}
    assert total != -1


@pytest.mark.parametrize(
    ("count", "writable", "expected"), [(16, True, None), (15, True, ("after", 4)), (16, False, ("inside", None))]
)
def test_a_tile_store(harness, count, writable, expected):
    y = upload_ones(harness, "y", count, writable=writable)
    harness.launch_kernel("store_tile", 1, create_descriptor(y, (4, 2, 2), (16, 32), (4, 2, 2)), 0, 1, 0, shared_mem=64)
    assert harness.drain_accesses() == (
        {("y", "write", *expected, harness.find_line("tile store"))} if expected else set()
    )
    assert harness.read_list(y) == ([1] * count if expected else ([1] * 4 + [2] * 4) * 2)


@pytest.mark.parametrize(
    ("count", "shared_mem", "expected"),
    [(32, 96, None), (28, 96, ("x", "read", "after", 16)), (32, 80, ("shared", "write", "after", 16))],
)
def test_an_im2col_load_is_checked_by_its_descriptors_extent(harness, count, shared_mem, expected):
    descriptor = create_descriptor(upload_ones(harness, "x", count), (4, 4, 2), (16, 64), (4,), pixel_count=6)
    y = upload_ones(harness, "y", 1)
    harness.launch_kernel("load_pixels", 1, descriptor, y, 96, 0 if expected else 24, shared_mem=shared_mem)
    assert harness.drain_accesses() == ({(*expected, harness.find_line("im2col load"))} if expected else set())
    assert harness.read_list(y) == [0 if expected else 24]


def test_an_unknown_descriptor_layout_sets_untraced(harness, monkeypatch):
    monkeypatch.setattr("miotriage.devices.cuda.device.check_tensor_map_layout", lambda: "its size decodes to 1")
    kernel = load_kernel(harness.device, Source(harness.source.path, (("UNUSED", "1"),)), "store_tile", traced=True)
    assert harness.find_line("tile store") in kernel.untraced and "its size decodes to 1" in kernel.untraced
