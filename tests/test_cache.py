import errno

import pytest

from miotriage.cache import get_or_build_file


def test_overlapping_builds_need_no_locks(tmp_path, monkeypatch):
    def raise_unsupported(*_):
        raise OSError(errno.ENOSYS, "as on Lustre without the flock option")

    def build_concurrently(path):
        path.write_text("whole")
        assert (
            get_or_build_file("key", ".txt", lambda other: other.write_text("whole")).read_bytes().startswith(b"whole")
        )

    monkeypatch.setenv("MIOTRIAGE_CACHE", str(tmp_path))
    monkeypatch.setattr("fcntl.flock", raise_unsupported)
    assert get_or_build_file("key", ".txt", build_concurrently).read_bytes().startswith(b"whole")
    assert not list(tmp_path.rglob("*.part"))


DAMAGES = {
    "empty": lambda path: path.write_bytes(b""),
    "truncated": lambda path: path.write_bytes(path.read_bytes()[:-1]),
    "zeroed": lambda path: path.write_bytes(bytes(path.stat().st_size)),
    "changed_byte": lambda path: path.write_bytes(b"K" + path.read_bytes()[1:]),
    "other_entry": lambda path: get_or_build_file("other", ".txt", lambda other: other.write_text("other")).replace(
        path
    ),
    "directory": lambda path: (path.unlink(), path.mkdir()),
}


@pytest.mark.parametrize("damage", DAMAGES)
def test_damaged_entry_is_rebuilt_once(tmp_path, monkeypatch, damage):
    builds = []

    def get_entry():
        return get_or_build_file("key", ".txt", lambda path: builds.append(path.write_text("content")))

    monkeypatch.setenv("MIOTRIAGE_CACHE", str(tmp_path))
    monkeypatch.setattr("miotriage.cache._fallback_directories", [])
    path = get_entry()
    expected = path.read_bytes()
    DAMAGES[damage](path)
    assert get_entry().read_bytes() == expected
    build_count = len(builds)
    assert (get_entry().read_bytes(), len(builds)) == (expected, build_count)
