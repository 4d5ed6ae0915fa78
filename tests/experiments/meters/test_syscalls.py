import contextlib
import json
import os
import subprocess
import sys

import pytest

from subduct_experiments.meters.syscalls import SyscallCounter

pytestmark = pytest.mark.kernel

CALLER = """
import ctypes, os, sys, threading
def call():
    for _ in range(1000):
        os.getppid()
os.getppid()
print(flush=True)
sys.stdin.readline()
threads = [threading.Thread(target=call) for _ in range(3)]
[thread.start() for thread in threads]
[thread.join() for thread in threads]
ctypes.CDLL(None).syscall(426, -1, 0, 0, 0, 0, 0)  # The same number on every architecture.
"""


def count_the_caller():
    command = [sys.executable, "-c", CALLER]
    with (
        contextlib.closing(SyscallCounter()) as counter,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as caller,
    ):
        counter.watch(caller.pid)
        caller.stdout.readline()
        before = counter.read()
        os.getppid()  # Another process's, so it must not count.
        caller.communicate(b"\n")
        return counter.between(before, counter.read())


def test_the_calls_of_all_threads_of_one_process_are_counted_exactly_by_name():
    counts = count_the_caller()
    assert (counts["getppid"], counts["io_uring_enter"]) == (3000, 1)


def test_counts_are_right_inside_a_pid_namespace():
    command = ["unshare", "--pid", "--fork", "--mount-proc", sys.executable, __file__]
    assert json.loads(subprocess.check_output(command))["getppid"] == 3000


if __name__ == "__main__":
    print(json.dumps(count_the_caller()))
