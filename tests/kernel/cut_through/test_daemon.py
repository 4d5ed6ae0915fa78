"""Starting, switching and ending a broker that cuts through."""

import ctypes
import signal
import socket
import ssl
import struct
import subprocess

import pytest

from harness.certificates import Authority
from harness.daemon import SUBDUCT
from harness.network import Host
from harness.programs import copy_of_source, edit
from harness.waiting import eventually
from harness.wire import pub
from kernel.cut_through.early_link import MARKS, msg, pass_on
from subduct.errors import SubductError
from subduct_kernel.loader.hooks import ATTACH_TCX_EGRESS, ATTACH_TCX_INGRESS
from subduct_kernel.loader.libbpf import libbpf

pytestmark = MARKS


def subduct(*arguments, prefix=()):
    command = [*prefix, *SUBDUCT, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


def count_attached(link):
    total = 0
    with link.near.entered():
        for hook in ATTACH_TCX_INGRESS, ATTACH_TCX_EGRESS:
            # libbpf's `struct bpf_prog_query_opts`, as far as its count of programs.
            options = ctypes.create_string_buffer(struct.pack("N24x", 32), 32)
            assert libbpf().bpf_prog_query_opts(socket.if_nametoindex("near0"), hook, options) == 0
            total += struct.unpack_from("I", options, 24)[0]
    return total


@pytest.mark.parametrize(
    ("command", "error"),
    [
        ("serve -a 127.0.0.1 -p -1 --iface lo --cut-through", "needs --offload tc or full"),
        (
            "serve -a 127.0.0.1 -p -1 --iface lo --offload xdp --cut-through",
            "needs --offload tc or full",
        ),
        (
            "serve -a 127.0.0.1 -p -1 --iface lo --offload tc --tc clsact --cut-through",
            "without --tc clsact",
        ),
        ("offload status --cut-through", "goes with a mode"),
    ],
)
def test_flags_that_cannot_go_together_are_refused(command, error, tmp_path):
    with Host() as host:
        done = subduct(*command.split(), "--control", tmp_path / "c", prefix=host.prefix)
    assert done.returncode != 0
    assert error in done.stderr


def test_the_doctor_loads_the_programs():
    lines = [line.split()[:2] for line in subduct("doctor").stdout.splitlines()]
    assert ["ok", "cut-through"] in lines


def test_the_command_line_switches_it_on_for_clients_that_are_there_and_explains_it(link):
    link.start(flags=[])
    publisher, subscriber = link.pair()

    def offload(*arguments):
        return subduct("offload", *arguments, "--control", link.daemon.control)

    assert "needs offload mode tc or full" in offload("xdp", "--cut-through").stderr
    assert "tc, with cut-through" in offload("tc", "--cut-through").stdout
    link.settle()
    assert link.outcome(publisher.send, pub(b"a", b"x")) == "other_publisher"
    assert (publisher.ask(), subscriber.ask()) == (b"", msg(b"a", b"x"))
    link.check_pair(publisher, subscriber)
    assert "a lone PUB goes early to 1 TCP subscriber\n" in offload("explain", "a").stdout
    assert link.control.explain("b")["tcp_path"] == "drop"
    assert "with cut-through" not in offload("tc", "--no-cut-through").stdout
    assert "tcp_path" not in link.control.explain("a")
    link.reload({"subduct": {"offload": "full", "cut_through": True}})
    publisher.ask(), subscriber.ask()
    link.check_pair(publisher, subscriber)


def test_it_serves_plain_clients_beside_tls_and_without_root(link, tmp_path):
    """With allow_non_tls, the control plane writes INFO before the worker has the socket."""
    authority = Authority(tmp_path)
    cert, key = authority.issue("broker", ips=["10.77.0.1"])
    config = {"tls": {"cert_file": cert, "key_file": key}, "allow_non_tls": True}
    link.start("--run-as", "nobody", config=config)
    publisher, subscriber = link.pair()
    link.check_pair(publisher, subscriber)
    for is_on in False, True:
        link.control.set_offload("tc", cut_through=is_on)
    publisher.ask(), subscriber.ask()
    link.check_pair(publisher, subscriber)
    secure = link.join(b"SUB a 1\r\n", tls=ssl.create_default_context(cafile=authority.ca_file))
    heard = dict.fromkeys([subscriber, secure], msg(b"a", b"x"))
    link.check(publisher, pub(b"a", b"x"), heard, "other_subscriber")
    link.check(secure, pub(b"a", b"x"), heard, "other_publisher")


def test_a_broker_that_has_given_up_root_says_why_it_cannot_load_it(link):
    link.start("--run-as", "nobody", flags=[])
    with pytest.raises(SubductError, match="loads only at the start"):
        link.control.set_offload("tc", cut_through=True)
    assert link.control.status()["mode"] == "off"


def test_a_users_own_source_is_run_and_its_few_slots_are_used_again(link, tmp_path):
    folder = copy_of_source(tmp_path / "mine")
    edit(folder / "cut_through/state.h", "flows, MAX_STREAMS", "flows, 2")
    link.start("--bpf-source", str(folder))
    publisher, first = link.pair()
    link.check_pair(publisher, first)
    extra = link.join(b"SUB a 1\r\n")
    link.daemon.wait_for_log("its limit of 2 connections")
    heard = dict.fromkeys([first, extra], msg(b"a", b"x"))
    link.check(publisher, pub(b"a", b"x"), heard, "other_subscriber")
    link.hang_up()

    def reuses_both():
        pair = link.pair()
        if link.control.status()["kernel"]["cut_through"]["connections"] == 2:
            link.check_pair(*pair)
            return True
        return link.hang_up()

    eventually(reuses_both)


def test_a_source_whose_streams_the_core_cannot_share_is_refused(link, tmp_path):
    folder = copy_of_source(tmp_path / "mine")
    edit(folder / "cut_through/state.h", "early_rings, MAX_STREAMS", "early_rings, 2")
    link.start("--bpf-source", str(folder), flags=[])
    with pytest.raises(SubductError, match="the maps of cut-through differ"):
        link.control.set_offload("tc", cut_through=True)


@pytest.mark.parametrize("io", ["uring", "epoll"])
@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL], ids=["TERM", "KILL"])
def test_every_client_sees_the_broker_end_and_nothing_stays_attached(link, io, ending):
    link.start("--io", io, "--workers", "1" if io == "uring" else "2")
    _, shut, unread = link.ahead_with_a_shut_window()
    publisher, subscriber = link.join(), link.join(b"SUB b 1\r\n")
    idle, process = link.join(), link.daemon.process
    assert count_attached(link) == 3
    with link.frozen():
        for number in range(10):
            pass_on(publisher, subscriber, b"%d" % number, b"b")
        process.send_signal(ending)
    assert process.wait(30) == (0 if ending == signal.SIGTERM else -ending)
    assert [client.rest() for client in (publisher, subscriber, idle)] == [b""] * 3
    eventually(lambda: count_attached(link) == 0)
    assert shut.rest() == unread
    if (io, ending) == ("uring", signal.SIGKILL):
        link.start()
        link.check_pair(*link.pair())
