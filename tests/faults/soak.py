"""`python -m faults.soak SECONDS`: every fault over and over, with 15,000 connections held.

It fails if a healthy client loses anything, or if memory or descriptors grow after the warm-up.
"""

import argparse
import re
import resource
import statistics
import sys
import time
from pathlib import Path
from random import Random
from typing import NamedTuple

from faults import scenarios
from faults.offload_scenarios import WITH_OFFLOAD, is_offloaded, offloaded_broker
from harness.waiting import eventually

FAULTS = [*scenarios.ON_ANY_HOST, *WITH_OFFLOAD]
CPU_SHARE = 0.35  # of one core, for the daemon and this process together
WARM_UP_SHARE = 1 / 3
MAX_GROWTH = 0.03  # of the memory, between the halves of what follows the warm-up
MIN_ROUNDS = 3
SPARE_FILES = 1500
REPORT_HEAP = """
import ctypes, os, sys
class Figures(ctypes.Structure):
    _fields_ = [("words", ctypes.c_size_t * 10)]
mallinfo = ctypes.CDLL(None).mallinfo2
mallinfo.restype = Figures
*_, mapped, _, _, in_use, _, _ = mallinfo().words
os.write(2, b"Heap: %d %d\\n" % (mapped + in_use, sys.getallocatedblocks()))
"""


class Sample(NamedTuple):
    resident_mib: float
    """The most in a round. The least depends on whether a worker found time to give some back."""
    allocated_mib: float
    """From malloc. A leak shows here while it still fits in memory that was resident and free."""
    descriptors: int


def cpu_s(broker):
    return time.process_time() + time.clock_gettime(~broker.daemon.process.pid << 3 | 2)


def resident_mib(broker):
    rollup = Path(f"/proc/{broker.daemon.process.pid}/smaps_rollup").read_text()
    return int(re.search(r"Rss: +(\d+)", rollup)[1]) / 1024


def measure_heap(broker):
    """The MiB that malloc has given out, and the number of Python's objects."""
    in_use, objects = broker.inject(REPORT_HEAP, r"Heap: (\d+) (\d+)").groups()
    return int(in_use) / 2**20, int(objects)


def soak(broker, healthy, subscribers, seconds):
    """A sample after each round of all the faults."""
    random, start, start_cpu_s = Random(0), time.monotonic(), cpu_s(broker)
    connections, samples = broker.count("connections"), []
    while len(samples) < MIN_ROUNDS or time.monotonic() < start + seconds:
        sizes_mib = []
        for fault in random.sample(FAULTS, len(FAULTS)):
            fault(broker, healthy)
            eventually(lambda: broker.count("connections") == connections)
            sizes_mib.append(resident_mib(broker))
            time.sleep(max(0, start + (cpu_s(broker) - start_cpu_s) / CPU_SHARE - time.monotonic()))
        scenarios.fan_out_and_collect_replies(broker, subscribers)
        sizes_mib.append(resident_mib(broker))
        assert is_offloaded(broker, healthy)
        time.sleep(2.5)  # The last sockets close.
        allocated_mib, objects = measure_heap(broker)
        samples.append(Sample(max(sizes_mib), allocated_mib, len(broker.descriptors)))
        elapsed_s = time.monotonic() - start
        print(
            f"{elapsed_s:5.0f} s  {min(sizes_mib):.1f} to {max(sizes_mib):.1f} MiB  "
            f"({allocated_mib:.1f} MiB allocated, and {objects:,} Python objects)  "
            f"{samples[-1].descriptors:,} descriptors  {healthy.messages:,} messages checked  "
            f"{(cpu_s(broker) - start_cpu_s) / elapsed_s:.0%} of a core",
            flush=True,
        )
    return samples


def check_growth(samples):
    settled = samples[int(len(samples) * WARM_UP_SHARE) :]
    halves = settled[: len(settled) // 2], settled[len(settled) // 2 :]
    for kind in "resident", "allocated":
        early, late = (
            statistics.median(getattr(each, f"{kind}_mib") for each in half) for half in halves
        )
        print(f"After the warm-up, {kind}: {early:.1f} MiB, then {late:.1f} MiB")
        if late > early * (1 + MAX_GROWTH):
            sys.exit(f"FAILED: {kind} memory grew by {late / early - 1:.1%}")
    if len(counts := {each.descriptors for each in settled}) > 1:
        sys.exit(f"FAILED: the number of descriptors changed: {sorted(counts)}")
    print(f"Passed, with {len(samples)} rounds of {len(FAULTS) + 1} faults.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seconds", type=float)
    parser.add_argument("--connections", type=int, default=15_000)
    parser.add_argument("--io", choices=["uring", "epoll"], default="uring")
    options = parser.parse_args()
    if resource.getrlimit(resource.RLIMIT_NOFILE)[1] < options.connections + SPARE_FILES:
        sys.exit(f"The soak needs `ulimit -Hn` of {options.connections + SPARE_FILES} or more.")
    with offloaded_broker("--io", options.io, "--workers", "2") as broker:
        subscribers = scenarios.log_in_many(broker, options.connections, b"SUB all 1\r\n")
        with (
            scenarios.closing_all(subscribers) as sockets,
            broker.healthy_clients(frames=True) as healthy,
        ):
            samples = soak(broker, healthy, sockets, options.seconds)
    check_growth(samples)


if __name__ == "__main__":
    main()
