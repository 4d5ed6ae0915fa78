"""When the programs are attached or refused, and that they end with the daemon."""

import contextlib
import subprocess

import pytest

from harness.daemon import SUBDUCT
from harness.devices import needs_native_veth
from harness.waiting import eventually
from subduct.errors import SubductError

pytestmark = pytest.mark.kernel


@pytest.mark.parametrize("hook", ["auto", "clsact"])
def test_nothing_forwards_after_kill_9_and_the_next_start_succeeds(link, hook):
    for _ in range(2):
        daemon = link.serve("--offload", "full", "--tc", hook)
        publisher, subscriber = link.dial(), link.dial()
        subscriber.ask(b"SUB one 1\r\nSUB two 2\r\nSUB two 3\r\n")
        assert link.kernel_deliveries(publisher, b"one", b"x") == 1
        assert link.kernel_deliveries(publisher, b"two", b"x") == 2
        assert len(subscriber.frames()) == 3
        assert link.near.run("tc filter show dev near0 ingress").count("subduct-") <= 1
        daemon.process.kill()
        daemon.process.wait()

        def is_silent(publisher=publisher, subscriber=subscriber):
            for subject in b"one", b"two":
                frame = publisher.frame(1, 1, subject, b"", [b"x"]).encode()
                while True:
                    with contextlib.suppress(ConnectionRefusedError):  # From the one before.
                        publisher.udp.send(frame)
                        break
            return not subscriber.arrivals()

        eventually(is_silent)  # The kernel frees a dead process's links a moment after it ends.
    link.serve("--offload", "full", "--tc", hook).process.kill()
    link.daemon.process.wait()
    link.serve("--offload", "full").stop()
    assert link.near.run("tc filter show dev near0 ingress") == ""


def test_another_xdp_program_is_left_alone_and_the_old_mode_stays(link):
    link.serve("--offload", "xdp")
    first = link.control
    link.serve("--offload", "tc")
    with pytest.raises(SubductError, match="has another XDP program"):
        link.control.set_offload("full")
    assert (first.status()["mode"], link.control.status()["mode"]) == ("xdp", "tc")
    publisher, subscriber = link.dial(), link.dial()
    subscriber.ask(b"SUB a 1\r\n")
    assert link.kernel_deliveries(publisher, b"a", b"x") == 1


def test_an_interface_that_is_not_ethernet_is_refused(link):
    link.serve("--iface", "lo")
    with pytest.raises(SubductError, match="lo is not an Ethernet interface"):
        link.control.set_offload("full")


def test_native_xdp_is_refused_on_a_veth_whose_far_end_would_drop_it(link):
    link.serve("--xdp", "native")
    with pytest.raises(SubductError, match="--xdp generic"):
        link.control.set_offload("xdp")


@needs_native_veth
def test_auto_goes_back_to_generic_xdp_when_the_far_end_stops_taking_native_frames(link):
    link.far.run("ethtool -K far0 gro on")
    link.serve("--offload", "xdp").wait_for_log("XDP on near0 is native")
    publisher, subscriber = link.dial(), link.dial()
    subscriber.ask(b"SUB a 1\r\n")
    link.far.run("ethtool -K far0 gro off")
    link.daemon.wait_for_log("XDP on near0 is generic")
    assert link.kernel_deliveries(publisher, b"a", b"x") == len(subscriber.frames()) == 1


@pytest.mark.parametrize("hook", ["auto", "clsact"])
def test_an_interface_that_is_recreated_under_its_old_index_gets_its_programs_again(link, hook):
    link.serve("--offload", "full", "--tc", hook)
    index = link.near.run("cat /sys/class/net/near0/ifindex")
    with link.frozen():
        link.near.run("ip link delete near0")
        link.near.run(f"ip link add near0 index {index} type veth peer name other0")
    for kind in "XDP", "TC":
        link.daemon.wait_for_log(f"Offload has resumed: {kind} on near0")


def test_the_status_of_a_stopped_daemon_fails_at_once(link):
    link.serve()
    with link.frozen(), pytest.raises(SubductError, match="kill -CONT"):
        link.control.status()


def test_doctor_tries_the_programs_and_judges_each_interface(link):
    def doctor(*arguments):
        command = [*link.near.prefix, *SUBDUCT, "doctor", *arguments]
        done = subprocess.run(command, capture_output=True, text=True)
        return done.returncode, " ".join(done.stdout.split())

    status, said = doctor("--iface", "near0")
    assert (status, "ok programs" in said, "ok near0 XDP will be generic" in said) == (
        0,
        True,
        True,
    )
    assert "xdp" not in link.near.run("ip link show near0")
    link.serve("--offload", "xdp")
    status, said = doctor("--iface", "near0", "--iface", "lo")
    assert (status, "warning near0 has an XDP" in said, "missing lo" in said) == (1, True, True)
