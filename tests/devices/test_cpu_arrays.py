"""The CPU device's bounds for shared and local arrays."""

import random
import threading

import numpy as np
import pytest
from devices.harness import DeviceHarness, load_kernel

from miotriage.devices.base import struct_argument
from miotriage.devices.cpu.arrays import insert_array_checks
from miotriage.devices.cpu.compiler import SHIMS
from miotriage.devices.cpu.declarations import Tokens, classify_scopes, find_declarations
from miotriage.devices.errors import InvalidAccess
from miotriage.devices.source import Source

DISTANCES = {8: ("after", 4), -1: ("before", 4), 40: ("after", 132), 3 << 20: ("after", (12 << 20) - 28)}


@pytest.fixture
def harness():
    return DeviceHarness("cpu", "cpu_arrays.cu")


def access_array(harness, space, how, index, shared_mem=32):
    """Returns the invalid accesses, and the sum of the neighbouring variables."""
    y = np.zeros(4, np.int32)
    arguments = (y, how, index, struct_argument(bytes(64)))[: 3 + (space == "local")]
    harness.launch_kernel(f"access_{space}", 64, *arguments, blocks=2, shared_mem=shared_mem)
    return harness.device.drain_invalid_accesses(), y[0]


def create_expected(harness, space, array, access, side, nbytes, mark):
    location = harness.find_line(mark), str(harness.source.path), f"access_{space}", (1, 0, 0), (33, 0, 0)
    return InvalidAccess(space, access, side, nbytes, *location, array=array)


@pytest.mark.parametrize(
    ("space", "how", "array", "accesses", "mark"),
    [
        ("shared", 0, "middle", "write", "middle"),
        ("shared", 1, "right", "read", "right"),
        ("shared", 2, "file_scope", "write", "file_scope"),
        ("shared", 3, "in_template", "write", "in_template"),
        ("shared", 4, "first", "write", "first"),
        ("shared", 5, "dynamic", "write", "dynamic"),
        ("shared", 6, "middle", "write", "shared atomic"),
        ("shared", 7, "middle", "read", "shared memcpy"),
        ("shared", 8, "middle", "write", "shared memset"),
        ("shared", 9, "objects", "write", "objects"),
        ("local", 0, "plain", "write", "plain"),
        ("local", 1, "grid", "read", "grid"),
        ("local", 2, "passed", "write", "passed"),
        ("local", 3, "sums", "read write", "sums"),
        ("local", 4, "first", "read", "argument"),
        ("local", 5, "passed", "read", "local memcpy"),
        ("local", 10, "wide", "write", "cast"),
        ("local", 11, "quads", "write", "quads"),
        ("local", 12, "aliased", "write", "aliased"),
        ("local", 13, "decayed", "write", "passed"),
        ("local", 14, "stored", "write", "stored"),
        ("local", 15, "standard", "write", "standard"),
        ("local", 16, "exposed", "write", "passed"),
        ("local", 17, "packed", "write", "passed"),
        ("local", 18, "punned", "write", "punned"),
        ("local", 19, "elements", "write", "passed"),
    ],
)
def test_overrun_names_its_array_and_leaves_the_neighbours_intact(harness, space, how, array, accesses, mark):
    for index, (side, nbytes) in DISTANCES.items():
        actual, neighbours = access_array(harness, space, how, index)
        assert actual == [create_expected(harness, space, array, a, side, nbytes, mark) for a in accesses.split()]
        assert neighbours == 2 or index > 1 << 20  # an access beyond the padding ends the launch
    for index in 0, 7:
        assert access_array(harness, space, how, index) == ([], 2)


@pytest.mark.parametrize(("space", "how", "array"), [("shared", 10, "middle"), ("local", 6, "plain")])
def test_unsigned_index_wraps_as_on_a_gpu(harness, space, how, array):
    expected = create_expected(harness, space, array, "write", "before", 8, f"{space} unsigned")
    assert access_array(harness, space, how, -2)[0] == [expected]


@pytest.mark.parametrize(("space", "how", "array"), [("shared", 11, "middle"), ("local", 7, "passed")])
def test_vector_access_is_checked_whole(harness, space, how, array):
    expected = create_expected(harness, space, array, "write", "after", 16, f"{space} vector")
    assert [access_array(harness, space, how, index) for index in (4, 8)] == [([], 2), ([expected], 2)]


@pytest.mark.parametrize(("shared_mem", "nbytes"), [(0, 32), (30, 2)])
def test_dynamic_shared_memory_has_the_size_of_the_launch(harness, shared_mem, nbytes):
    expected = create_expected(harness, "shared", "dynamic", "write", "after", nbytes, "dynamic")
    assert access_array(harness, "shared", 5, 7, shared_mem)[0] == [expected]


def test_overrun_in_an_unrolled_loop_is_not_optimized_away(harness):
    expected = create_expected(harness, "local", "plain", "write", "after", 4, "unrolled")
    assert access_array(harness, "local", 8, 0) == ([expected], 2)


@pytest.mark.parametrize("index", [-200_000, 200_000])
def test_pointer_into_a_local_struct_cannot_reach_another_stack(harness, index):
    expected = create_expected(harness, "local", None, "write", None, None, "passed")
    assert access_array(harness, "local", 9, index)[0] == [expected]


@pytest.mark.parametrize(
    ("stride", "index", "expected"),
    [(16, 1, []), (20, 1, [("shared", "tile", "write", 240)]), (16, 2, [("local", "fragments", "read", 32)])],
)
def test_wmma_tile_and_fragment_are_checked(harness, stride, index, expected):
    harness.launch_kernel("access_tile", 32, stride, index)
    accesses = harness.device.drain_invalid_accesses()
    assert [(a.tensor, a.array, a.access, a.bytes) for a in accesses] == expected
    assert all(access.where == harness.find_line("tile") for access in accesses)


def test_valid_uses_keep_their_meaning(harness):
    y = np.zeros(9, np.int32)
    assert harness.launch_kernel("use_arrays_validly", 1, y, 1).untraced is None
    assert (y.tolist(), harness.device.drain_invalid_accesses()) == ([29, 12, 6, 12, 7, 30, 4, 9, 3], [])


def test_address_past_the_last_element_of_an_operator_ends_a_range(harness):
    y = np.zeros(5, np.int32)
    assert harness.launch_kernel("use_end_pointers", 1, y, 8, 0).untraced is None
    assert (y.tolist(), harness.device.drain_invalid_accesses()) == ([36, 36, 36, 72, 3], [])
    harness.launch_kernel("use_end_pointers", 1, y, 8, 1)
    (access,) = harness.device.drain_invalid_accesses()
    assert (access.array, access.bytes, access.where) == ("fragment", 4, harness.find_line("range"))


@pytest.mark.parametrize(("stack_arguments", "result"), [("false", 9), ("true", 8)])
def test_traced_calls_keep_their_arguments_and_the_callers_registers(harness, stack_arguments, result):
    x, y = np.arange(512, dtype=np.float32), np.zeros(525, np.float32)
    harness.launch_kernel(f"call_functions<{stack_arguments}>", 1, x, y, struct_argument(np.ones(16, "i4").tobytes()))
    assert y.tolist() == [result, *range(12), *range(512)]


def test_rewriting_any_token_sequence_keeps_its_lines():
    tokens = [
        *"a a x T struct const decltype alignas sizeof goto case = = ; ; ; , . -> :: : < > * & 1 \n".split(" "),
        *("a[1]", "a[1]", "typedef", "using T =", "array<", "operator[]", "!= &a[1]", "= &x[1];", "struct T{T a[2];}"),
    ]
    rng = random.Random(0)

    def generate_text(depth):
        def generate_item():
            brackets = rng.choice(["()", "[]", "{}", "{}"] * 10 + ["(]"])
            return generate_text(depth - 1).join(brackets) if depth and rng.random() < 0.2 else rng.choice(tokens)

        return " ".join(generate_item() for _ in range(rng.randrange(8)))

    rewritten_count = 0
    for _ in range(2000):
        text = (
            f'\n# 1 "k.cu"\n{generate_text(1)} {{ {generate_text(1)}; T a[2]; {generate_text(3)} }} {generate_text(1)}'
        )
        rewritten = insert_array_checks(text, SHIMS)
        assert rewritten.count("\n") == text.count("\n")
        rewritten_count += rewritten != text
    assert rewritten_count > 500


def test_source_that_the_checks_break_runs_and_is_reported_as_untraced(harness, tmp_path):
    text = "__global__ void k(int* y) { int a[2]{3, 4}; auto f = [](int* a[2]) { return *a[0]; }; *y = f(&y) + a[1]; }"
    (tmp_path / "k.cu").write_text(text)
    kernel, y = load_kernel(harness.device, Source(tmp_path / "k.cu"), "k", traced=True), np.ones(1, np.int32)
    kernel((1,), (1,), (y,))
    assert (y[0], kernel.untraced) == (5, "k does not compile with the bounds checks for its local arrays")


def test_exited_host_threads_release_their_memory(harness):
    results = []
    for _ in range(400):  # more than the runtime has room for at once
        thread = threading.Thread(target=lambda: results.append(access_array(harness, "shared", 0, 7)))
        thread.start()
        thread.join()
    assert results == 400 * [([], 2)]


@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        ("unsigned long a[2][N], *b[3] = {}, c = d[1];", {"a": 2, "b": 1}),
        ("const typename ::ns::T<A<1>, (2 > 1)>::template U<int> a[x[0]]{};", {"a": 1}),
        ("alignas(16) decltype(x) a[2] __attribute__((unused));", {"a": 1}),
        ("[[maybe_unused]] float* __restrict__ a[2];", {"a": 1}),
        ("auto f = [](int x) { T a[2]; };", {"a": 1}),
        ("struct S { private: T a[2]; int f() { return 0; } T b[1]; };", {"a": 1, "b": 1}),
        ("using R = T[2]; using P = R*; R a[3], *b, *c[1]; P d; const n::R e{};", {"a": 2, "c": 1, "e": 1}),
        ("using R = T[2]; std::array<std::array<R, 2>, 2> a; std::array<R*, 2> b; V<R> c;", {"a": 3, "b": 1}),
        ("if (x) a[1] = 0; else b[1] = 0; return c[1];", {}),
        ("x = y ? z : a * b[1]; f(a * b[1]); int s = T{a * b[1]}.v;", {}),
        ("for (; a * b[1]; ) x << y[1]; ns::a[1] = 0; a < b[1];", {}),
        ('puts("; int a[2];"); puts(R"x(" ; int b[2]; )x");', {}),
    ],
)
def test_declarations_are_told_from_expressions(statement, expected):
    text = f"void f() {{ {statement} }}"
    tokens = Tokens(text, [(0, len(text))])
    declarations = find_declarations(tokens, classify_scopes(tokens))
    assert {tokens.texts[found.name_index]: found.rank for found in declarations if found.rank} == expected
