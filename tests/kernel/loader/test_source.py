"""A user's own folder of BPF source."""

import os
import signal
import subprocess

import pytest

from harness.daemon import SUBDUCT
from harness.programs import copy_of_source, edit
from subduct_kernel.errors import KernelError
from subduct_kernel.loader.libbpf import PROGRAM_TYPE_XDP, load_program
from subduct_kernel.loader.programs import Programs
from subduct_kernel.loader.source import Source
from subduct_kernel.loader.toolchain import compile_program

COUNT = "stats->xdp_frames++;"
OUT_OF_BOUNDS = "((volatile __u64 *)stats)[9999] = 1;"


@pytest.fixture
def folder(tmp_path):
    return copy_of_source(tmp_path / "my programs")


def subduct(*arguments):
    return subprocess.run([*SUBDUCT, *arguments], capture_output=True, text=True, timeout=120)


def load(folder):
    return Programs(0, bytes(12), 1, Source.read(folder))


def test_a_copy_is_the_shipped_source_and_overwrites_nothing(tmp_path):
    folder = tmp_path / "new" / "mine"
    assert subduct("copy-bpf", folder).returncode == 0
    assert Source.read(folder).files == Source.shipped().files
    edit(folder / "xdp.h", COUNT, "/* mine */")
    assert "holds files already" in subduct("copy-bpf", folder).stderr
    assert "/* mine */" in (folder / "xdp.h").read_text()


def test_a_folder_without_the_main_file_stops_the_start(tmp_path):
    said = subduct("serve", "-a", "127.0.0.1", "-p", "-1", "--bpf-source", tmp_path).stderr
    assert f"there is no {tmp_path}/subduct.c: `subduct copy-bpf" in said


@pytest.mark.root
@pytest.mark.parametrize("name", ["", "tc.h"])
def test_root_refuses_source_that_another_user_can_change(folder, name):
    os.chown(folder / name, 65534, 65534)
    said = subduct("serve", "-a", "127.0.0.1", "-p", "-1", "--bpf-source", folder).stderr
    assert f"{folder / name} belongs to the user" in said


@pytest.mark.kernel
def test_errors_have_the_users_lines_past_skipped_circular_and_missing_includes(tmp_path):
    (tmp_path / "sub").mkdir()
    (tmp_path / "subduct.c").write_bytes(
        b'\xef\xbb\xbf#if 0\r\n#include "sub/a.h"\r\n#endif\r\n#error four\r\n'
        b' # include "sub/a.h" /* caf\xe9\r\n */\r\n#error seven\r\n#include "../outside.h"'
    )
    (tmp_path / "sub/a.h").write_text('#ifndef A\n#define A\n#include "b.h"\n#endif\n')
    (tmp_path / "sub/b.h").write_text('#include "a.h"\n#error two\n')
    with pytest.raises(KernelError) as failure:
        compile_program(Source.read(tmp_path).text())
    said = "\n".join([str(failure.value), *failure.value.__notes__])
    for place in "subduct.c:4:2: error: four", "b.h:2:2: error: two", "subduct.c:7:2: error: seven":
        assert place in said
    assert 'subduct.c:8:2: error: "../outside.h is not' in said


@pytest.mark.kernel
def test_all_that_the_loader_misses_is_named(folder):
    for path in folder.glob("[mxtlrd]*.h"):
        text = path.read_text().replace("native_interfaces", "a").replace("subduct_stub", "b")
        path.write_text(text.replace("failed_clones", "c"))
    with pytest.raises(KernelError) as failure:
        load(folder)
    assert str(failure.value).endswith(
        "needs: the function subduct_stub, the field failed_clones in the map counters, "
        "the map native_interfaces"
    )


@pytest.mark.parametrize("name", ["frame.h", "fence.h", "table.h"])
def test_a_header_that_the_core_shares_cannot_be_changed(folder, name):
    edit(folder / name, "<linux/types.h>", "<linux/types.h> /* mine */")
    with pytest.raises(KernelError, match=f"{name} differs"):
        load(folder)


@pytest.mark.kernel
@pytest.mark.parametrize("line_end", [b" \r\n", b"\r"])
def test_a_folder_loads_whatever_an_editor_did_to_its_lines(folder, line_end):
    clean = Source.read(folder).text()
    for file in folder.glob("*.[ch]"):
        file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().rstrip().replace(b"\n", line_end))
    assert Source.read(folder).text() == clean
    if line_end == b"\r":
        load(folder)


@pytest.mark.kernel
def test_a_load_without_bcc_gives_the_verifiers_log():
    program = compile_program("int bad(struct xdp_md *c) { return *(char *)(long)c->data; }")
    with pytest.raises(KernelError, match="cannot load bad") as failure:
        load_program("bad", program.dump_func(b"bad"), PROGRAM_TYPE_XDP)
    assert "invalid access to packet" in failure.value.__notes__[0]
    program.cleanup()


@pytest.mark.kernel
def test_serve_prints_the_compilers_log(link, folder):
    line = edit(folder / "xdp.h", COUNT, "stats->typo++;")
    flags = "-a", "127.0.0.1", "--iface", "near0", "--offload", "xdp", "--bpf-source", folder
    with link.near.entered():
        served = subduct("serve", *flags, "--control", folder / "control")
    assert served.returncode == 1
    assert f"{folder}/xdp.h:{line}:" in served.stderr
    assert "stats->typo++;" in served.stderr


@pytest.mark.kernel
def test_a_refused_program_can_be_mended_without_a_restart_and_then_stays(link, folder):
    edit(folder / "xdp.h", COUNT, OUT_OF_BOUNDS)
    config = folder / "broker.conf"
    config.write_text(f"subduct {{ bpf_source: '{folder}' }}")
    daemon = link.serve("-c", str(config))
    said = subduct("offload", "xdp", "--control", daemon.control).stderr
    assert "invalid access to map value" in said
    assert f"; {OUT_OF_BOUNDS}" in said  # The compiler finds this text by its file and line.

    edit(folder / "xdp.h", OUT_OF_BOUNDS, "stats->xdp_frames += 1000;")
    link.control.set_offload("xdp")
    publisher, subscriber = link.dial(), link.dial()
    subscriber.ask(b"SUB a 1\r\n")
    assert link.kernel_deliveries(publisher, b"a", b"x") == 1
    assert link.control.status()["kernel"]["xdp_frames"] == 1000

    config.write_text("")
    daemon.process.send_signal(signal.SIGHUP)
    daemon.wait_for_log("reload not supported for bpf_source")
