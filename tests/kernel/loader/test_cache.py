import gzip
import json
import os

import pytest

from subduct.trusted_paths import trusted
from subduct_kernel.errors import KernelError
from subduct_kernel.loader import cache
from subduct_kernel.loader.libbpf import PROGRAM_TYPE_XDP
from subduct_kernel.loader.object_code import create_maps, load_function

pytestmark = pytest.mark.kernel

TEXT = "BPF_ARRAY(seen, u64, 1); int count(void *c) { seen.increment(0); return VERDICT; }"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("SUBDUCT_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def compiles(folder, monkeypatch):
    """Gets code that loads, and returns whether that took the compiler."""
    calls, compile_in_child = [], cache.compile_in_child
    monkeypatch.setattr(
        cache, "compile_in_child", lambda *a: calls.append(a) or compile_in_child(*a)
    )

    def compiles(text=TEXT, verdict=2):
        calls.clear()
        code = cache.Cache(trusted).compile(text, [f"-DVERDICT={verdict}"], {})
        os.close(load_function(code, create_maps(code), "count", PROGRAM_TYPE_XDP))
        return bool(calls)

    return compiles


def test_code_is_kept_by_its_source_flags_and_kernel(compiles, folder, monkeypatch):
    assert [compiles(), compiles(), compiles(verdict=1), compiles(TEXT + " ")] == [1, 0, 1, 1]
    assert not compiles()
    assert {each.stat().st_mode & 0o077 for each in (folder, *folder.iterdir())} == {0}
    other = os.uname_result([*os.uname()[:2], "9.9", *os.uname()[3:]])
    monkeypatch.setattr(os, "uname", lambda: other)
    assert compiles()


def with_another_compiler(data):
    stored = json.loads(gzip.decompress(data))
    assert any("libbcc" in each for each in stored["code"]["compiler_files"])
    stored["compiler"][0][1] += 1
    return gzip.compress(json.dumps(stored).encode())


def test_a_damaged_or_stale_file_is_rebuilt(compiles, folder):
    compiles()
    (file,) = folder.iterdir()
    for spoil in [
        lambda data: b"",
        lambda data: data[:-9],
        lambda data: data[:99] + bytes([data[99] ^ 1]) + data[100:],
        lambda data: gzip.compress(b"[]"),
        with_another_compiler,
    ]:
        file.write_bytes(spoil(file.read_bytes()))
        assert [compiles(), compiles()] == [True, False]


def test_nothing_is_taken_from_where_another_user_can_write(compiles, folder, caplog):
    compiles()
    os.chown(next(folder.iterdir()), 65534, 65534)
    assert [compiles(), compiles()] == [True, False]
    folder.chmod(0o777)
    assert compiles()
    assert f"other users can write to {folder}" in caplog.text


def test_only_the_newest_files_stay(compiles, folder, monkeypatch):
    monkeypatch.setattr(cache, "MAX_FILES", 1)
    assert [compiles(verdict=each) for each in (1, 2, 2)] == [True, True, False]
    assert len(list(folder.iterdir())) == 1


def test_the_childs_error_names_its_cause_and_is_not_kept(compiles, folder):
    with pytest.raises(KernelError, match="no_such_helper"):
        compiles(TEXT, "no_such_helper()")
    assert not folder.exists()
