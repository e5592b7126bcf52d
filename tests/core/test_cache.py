"""The disk cache is private, checksummed and bounded. Whatever happens to it costs time only."""

import errno
import os
import stat
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from processes import printed_by

import armnn_py as ann
from armnn_py.core import cache
from armnn_py.core.cache import read_cached, write_cached

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX permissions")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("ARMNN_PY_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache" / "code"


@posix
def test_only_the_user_can_reach_it(folder):
    write_cached("code", "key", b"content")
    (entry,) = folder.iterdir()
    assert [stat.S_IMODE(path.stat().st_mode) for path in (folder.parent, folder, entry)] == [0o700] * 2 + [
        0o600
    ]
    assert read_cached("code", "key") == b"content"


@posix
def test_an_entry_that_others_could_write_is_not_used(folder):
    write_cached("code", "key", b"content")
    next(folder.iterdir()).chmod(0o666)
    assert read_cached("code", "key") is None
    for owner, private in ((os.geteuid(), True), (0, True), (os.geteuid() + 1, False)):
        assert cache._is_private(os.stat_result((0o644, 0, 0, 1, owner, 0, 0, 0, 0, 0))) == private


def test_any_damage_is_a_miss(folder):
    write_cached("code", "other", b"another kernel")
    (other,) = folder.iterdir()
    write_cached("code", "key", b"content")
    (entry,) = set(folder.iterdir()) - {other}
    whole = entry.read_bytes()
    flipped = [whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in range(len(whole))]
    for damaged in (*flipped, *(whole[:at] for at in range(len(whole))), whole + b"\0", other.read_bytes()):
        entry.write_bytes(damaged)
        assert read_cached("code", "key") is None
    write_cached("code", "key", b"content")
    assert read_cached("code", "key") == b"content"


@pytest.mark.parametrize(("call", "code"), [("tempfile.mkstemp", errno.EROFS), ("os.replace", errno.ENOSPC)])
def test_a_read_only_or_full_disk_leaves_the_old_entry_and_no_litter(folder, monkeypatch, call, code):
    def fail(*_):
        raise OSError(code, os.strerror(code))

    write_cached("code", "key", b"old")
    monkeypatch.setattr(call, fail)
    write_cached("code", "key", b"new")
    assert read_cached("code", "key") == b"old"
    assert len(list(folder.iterdir())) == 1


def test_a_file_in_the_folders_place_is_left_alone(folder):
    folder.parent.write_text("mine")
    write_cached("code", "key", b"content")
    assert (read_cached("code", "key"), folder.parent.read_text()) == (None, "mine")


def test_readers_see_whole_entries_while_others_write(folder):
    versions = [bytes([k]) * 50_000 * (k + 1) for k in range(4)]

    def write_and_read(turn):
        write_cached("code", "key", versions[turn % 4])
        return read_cached("code", "key") in versions

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(write_and_read, range(200)))


def test_the_oldest_entries_make_room_and_other_files_stay(folder, monkeypatch):
    monkeypatch.setattr(ann.limits, "cache_bytes", 32_000)
    folder.mkdir(parents=True)
    (folder / "notes.txt").touch()
    for number in range(100):
        write_cached("code", str(number), bytes(968))
        os.utime(cache._path("code", str(number)), (number, number))
        assert sum(path.stat().st_size for path in folder.iterdir()) <= 32_000
    kept = [number for number in range(100) if read_cached("code", str(number))]
    assert len(kept) >= 30 and kept == list(range(kept[0], 100))
    write_cached("code", "too large", bytes(32_000))
    assert read_cached("code", "too large") is None
    assert (folder / "notes.txt").exists()


@pytest.mark.parametrize("backend", ["CpuAcc", "GpuAcc"], indirect=True)
def test_a_model_loads_from_a_damaged_cache_and_mends_it(backend, folder):
    code = f"""
        import small_models, armnn_py as ann
        assert ann.load(small_models.chain(1), [{backend!r}])([1, 2, 3, 4]).tolist() == [2, 4, 6, 8]
    """
    printed_by(code)
    damaged = {
        entry: entry.read_bytes()[:40].ljust(entry.stat().st_size, b"\xcc")
        for entry in folder.parent.glob("*/*")
    }
    for entry, content in damaged.items():
        entry.write_bytes(content)
    printed_by(code)
    assert damaged and all(entry.read_bytes() != content for entry, content in damaged.items())
