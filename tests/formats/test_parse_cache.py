import pytest
from small_targets import write_list

from miotriage.formats import parse_cache
from miotriage.formats.reading import read_inputs


def test_a_long_list_is_read_once_for_the_same_bytes_and_variables(tmp_path, monkeypatch):
    def record_reading(*arguments):
        readings.append(read_inputs(*arguments))
        return readings[-1]

    def read_cached(**variables):
        return parse_cache.read_inputs_cached([str(tmp_path / "list.txt")], variables)

    readings = []
    monkeypatch.setenv("MIOTRIAGE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(parse_cache, "MIN_CACHED_BYTES", 1)
    monkeypatch.setattr(parse_cache, "read_inputs", record_reading)
    write_list(tmp_path / "list.txt", [1, 0, "$N"])
    assert [read_cached(N="2")] == [read_cached(N="2")] == readings
    assert [case.problem.n for case in read_cached(N="3").cases] == [1, 3]
    write_list(tmp_path / "list.txt", [4, 0, "$N"])
    assert [case.problem.n for case in read_cached(N="3").cases] == [4, 3]
    monkeypatch.setattr(parse_cache.os, "getuid", lambda: -1)
    assert (read_cached(N="3"), len(readings)) == (readings[2], 4), "another user's file is not loaded"


@pytest.mark.parametrize("damage", ["truncated", "altered", "not_a_directory"])
def test_damaged_cache_does_not_change_the_result(tmp_path, monkeypatch, damage):
    monkeypatch.setenv("MIOTRIAGE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(parse_cache, "MIN_CACHED_BYTES", 1)
    inputs = [str(write_list(tmp_path / "list.txt", [1, 2]))]
    expected = parse_cache.read_inputs_cached(inputs, {})
    (entry,) = (tmp_path / "cache").rglob("*.reading")
    if damage == "not_a_directory":
        monkeypatch.setenv("MIOTRIAGE_CACHE", inputs[0])
    else:
        content = entry.read_bytes()
        entry.write_bytes(content[:-9] if damage == "truncated" else content.replace(b"fp32", b"fp16"))
    assert [parse_cache.read_inputs_cached(inputs, {}) for _ in range(3)] == [expected] * 3
