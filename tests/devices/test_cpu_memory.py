import pytest

from miotriage.devices.cpu import pages


@pytest.mark.parametrize("limit", ["5000", "max"])
def test_the_cgroup_limit_caps_available_memory(tmp_path, monkeypatch, limit):
    (tmp_path / "memory.max").write_text(f"{limit}\n")
    (tmp_path / "memory.stat").write_text("anon 1000\nfile 3000\n")
    monkeypatch.setattr(pages, "CGROUP", tmp_path)
    assert (pages.query_available_memory() == 4000) == (limit == "5000")
