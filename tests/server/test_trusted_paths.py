"""Root reads and writes nothing where another user could choose what it finds."""

import os
import pwd
import struct
import subprocess
from pathlib import Path

import pytest

from harness.certificates import Authority
from harness.daemon import SUBDUCT
from subduct.trusted_paths import trusted

pytestmark = pytest.mark.root

NOBODY = pwd.getpwnam("nobody")


@pytest.fixture
def tree(tmp_path, monkeypatch):
    monkeypatch.delenv("SUDO_UID", raising=False)
    monkeypatch.chdir(tmp_path)
    modes = {"ours": 0o755, "theirs": 0o755, "open": 0o777, "team": 0o775, "sticky": 0o1777}
    for name, mode in modes.items():
        Path(name).mkdir()
        Path(name).chmod(mode)
        Path(name, "file").touch()
    os.chown("theirs", NOBODY.pw_uid, -1)
    os.chown("team", -1, NOBODY.pw_gid)
    for name, target in ("good", "../ours/file"), ("bad", tmp_path / "theirs"), ("loop", "loop"):
        Path("ours", name).symlink_to(target)
    Path("sticky/planted").symlink_to("../ours/file")
    os.lchown("sticky/planted", NOBODY.pw_uid, -1)
    Path("ours/writable").touch()
    Path("ours/writable").chmod(0o666)
    return tmp_path


def test_a_path_of_roots_own_leads_where_its_links_do(tree):
    assert trusted(Path("ours/good")) == trusted(Path("sticky/../ours/file")) == tree / "ours/file"
    assert trusted(Path("sticky/file")) == tree / "sticky/file"
    assert trusted(Path("sticky/new"), may_be_new=True) == tree / "sticky/new"
    assert trusted(Path("/dev/null")) == Path("/dev/null")
    assert trusted(Path("/dev/stderr")) == Path("/dev/stderr")


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("theirs/file", "theirs belongs to the user nobody"),
        ("theirs/../ours/file", "theirs belongs to the user nobody"),
        ("ours/bad/file", "theirs belongs to the user nobody"),
        ("sticky/planted", "planted belongs to the user nobody"),
        ("open/file", "other users can write to .*/open,"),
        ("team/file", "other users can write to .*/team,"),
        ("ours/writable", "other users can write to .*/writable,"),
        ("ours/loop", "Too many levels"),
        ("sticky/new/file", "No such file"),
    ],
)
def test_any_other_is_refused_with_the_part_at_fault(tree, path, cause):
    with pytest.raises(OSError, match=cause):
        trusted(Path(path), may_be_new=True)


def test_an_access_list_that_lets_another_user_write_is_seen(tree):
    entries = (1, 6, -1), (2, 6, NOBODY.pw_uid), (4, 4, -1), (16, 6, -1), (32, 4, -1)
    listed = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *each) for each in entries)
    os.setxattr("ours/file", "system.posix_acl_access", listed)
    with pytest.raises(OSError, match="other users can write"):
        trusted(Path("ours/file"))


def test_whoever_ran_sudo_is_trusted(tree, monkeypatch):
    monkeypatch.setenv("SUDO_UID", str(NOBODY.pw_uid))
    assert trusted(Path("theirs/file")) == tree / "theirs/file"


def refusal(*flags, **environment):
    command = [*SUBDUCT, "serve", "-a", "127.0.0.1", "-p", "-1", "--control", "control", *flags]
    done = subprocess.run(
        command, capture_output=True, text=True, timeout=60, env=os.environ | environment
    )
    assert done.returncode == 1
    return done.stderr


@pytest.mark.parametrize(
    "flags",
    [
        *("-c theirs/file", "-c ours/including", "-l theirs/log", "-P theirs/pid"),
        *("--ports_file_dir theirs", "--unix theirs/socket", "--control theirs/socket"),
        "--tlscert theirs/file --tlskey KEY",
        "--tlscert CERT --tlskey theirs/file",
        "--tlscert CERT --tlskey KEY --tlscacert theirs/file",
    ],
)
def test_the_daemon_holds_each_of_its_paths_to_that(tree, flags):
    Path("ours/including").write_text("include ../theirs/file")
    cert, key = map(str, Authority(tree / "ours").issue("broker"))
    words = [{"CERT": cert, "KEY": key}.get(word, word) for word in flags.split()]
    assert "theirs belongs to the user nobody" in refusal(*words)
    assert [each.name for each in Path("theirs").iterdir()] == ["file"]


def test_no_program_is_compiled_in_another_users_folder(tree):
    said = refusal("--iface", "lo", "--run-as", "nobody", TMPDIR=str(tree / "theirs"))
    assert "theirs belongs to the user nobody" in said


def test_a_pid_file_never_takes_the_place_of_a_device(tree):
    os.mkfifo("ours/pipe")
    assert "not a regular file" in refusal("-P", "ours/pipe")
    assert Path("ours/pipe").is_fifo()


def test_another_users_pid_file_cannot_turn_a_signal_on_roots_process(tree):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as victim:
        Path("theirs/pid").write_text(str(victim.pid))
        os.chown("theirs/pid", NOBODY.pw_uid, -1)
        assert "is another user's" in refusal("--signal", "term=theirs/pid")
    assert victim.returncode == 0
