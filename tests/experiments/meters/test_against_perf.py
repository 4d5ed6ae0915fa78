"""The BPF counts, against the kernel's other ways of counting."""

import contextlib
import re
import shutil
import signal
import socket
import subprocess
import time
from pathlib import Path

import pytest

from harness.wire import Wire
from subduct_experiments.meters.syscalls import SyscallCounter

pytestmark = pytest.mark.kernel


def switches_of(pid):
    texts = (status.read_text() for status in Path(f"/proc/{pid}/task").glob("*/status"))
    return sum(int(n) for text in texts for n in re.findall(r"ctxt_switches:\s+(\d+)", text))


def test_a_broker_s_counts_agree_with_perf_stat_and_the_scheduler(serve):
    if not shutil.which("perf"):
        pytest.skip("needs perf: run `apt install linux-perf`")
    daemon = serve("--workers", "2")
    pid = daemon.process.pid
    with contextlib.ExitStack() as stack:
        counter = stack.enter_context(contextlib.closing(SyscallCounter()))
        publisher, subscriber = (
            stack.enter_context(contextlib.closing(Wire(daemon))) for _ in "ab"
        )
        control, far = map(stack.enter_context, socket.socketpair())
        command = f"perf stat -x, -e raw_syscalls:sys_enter -p {pid} -D -1"
        command += f" --control fd:{far.fileno()},{far.fileno()}"
        # perf finds its tracepoint in tracefs, which need not be mounted here.
        mounted = "mount -t tracefs none /sys/kernel/tracing; exec " + command
        pipes = {"pass_fds": [far.fileno()], "stderr": subprocess.PIPE, "text": True}
        perf = stack.enter_context(
            subprocess.Popen(["unshare", "-m", "sh", "-c", mounted], **pipes)
        )
        stack.callback(perf.kill)
        far.close()
        control.send(b"enable\n")
        assert control.recv(16).startswith(b"ack")

        counter.watch(pid)
        before, switches_before = counter.read(), switches_of(pid)
        subscriber.ask(b"SUB a 1\r\n")
        for _ in range(3000):
            publisher.send(b"PUB a 1\r\nx\r\n")
            assert subscriber.reader.read(14) == b"MSG a 1 1\r\nx\r\n"
        time.sleep(0.05)
        after, switches = counter.read(), switches_of(pid) - switches_before
        perf.send_signal(signal.SIGINT)
        calls = int(re.search(r"^(\d+),,raw_syscalls", perf.stderr.read(), re.MULTILINE)[1])
        assert sum(counter.between(before, after).values()) == pytest.approx(calls, rel=0.02)
        assert counter.switches_between(before, after) == pytest.approx(switches, rel=0.02)
    assert min(calls, switches) > 1000
