"""A core_only run: Subduct's parsing, routing and buffering with no sockets.

Each worker has a thread and its own stream of messages, and all share one router. The run has a
process of its own, so that a crash of the core fails only that run. That process is ``python -m``
of this module, and replaces the pickled run in a file by its pickled measurement.
"""

import contextlib
import itertools
import os
import pickle
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from subduct.core.policy import Limits, Options
from subduct.core.router.router import Router
from subduct.core.testing.replay import ReplayWorker
from subduct_experiments.errors import RunError
from subduct_experiments.generator.recording.outcome import Outcome
from subduct_experiments.generator.transports.stream import PubTemplate
from subduct_experiments.meters.costs import Costs, CpuTimes
from subduct_experiments.plan.runs import Run
from subduct_experiments.plan.workload import SUBJECT
from subduct_experiments.runner.measurement import Measurement
from subduct_experiments.system.process import BrokerProcess, module_command

SET_UP_TIMEOUT_S = 120.0
IO_COUNTERS = ("reads", "writes")
CHUNK_BYTES = 64 << 10
CALL_NS = 2_000_000  # Threads meet at the GIL between calls, so a call should take this long.
NO_SOCKET = -1
CLIENT_STEP = 256  # The low byte of a client's number names its worker.


@dataclass(frozen=True)
class Phase:
    """What one stream did in the warm-up or in the measurement."""

    start_ns: int
    stop_ns: int
    cpu_ns: int
    sent: int
    received: int
    counters: Counter[str]


def _chunks(subject: bytes, run: Run) -> Iterator[tuple[bytes, int]]:
    """Yields reads, each with its number of messages, that together use the subjects evenly."""
    workload = run.workload
    per_chunk = max(1, CHUNK_BYTES // workload.message_bytes)
    total = max(1, per_chunk // workload.subjects) * workload.subjects
    template = PubTemplate(subject, workload.payload_bytes, per_chunk, workload.subjects)
    for done in range(0, total, per_chunk):
        count = min(per_chunk, total - done)
        yield template.render(done + 1, count), count


class Stream:
    """A publisher and its subscribers, on subjects that no other stream has."""

    def __init__(self, worker: ReplayWorker, index: int, run: Run) -> None:
        prefix = b"w%04d" % index  # As long as the token that it replaces.
        subject, interest = (
            each.replace(SUBJECT, prefix, 1)
            for each in (run.workload.subject, run.workload.subscribed)
        )
        sids = range(1, run.fanout + 1)
        clients = [number * CLIENT_STEP + index for number in range(1, run.fanout + 2)]
        for client in clients:
            worker.adopt(client, NO_SOCKET, b"")
            worker.admit(client, Options(verbose=False, pedantic=False), b"")
        worker.run()
        for sid in sids:
            worker.replay(clients[sid], b"SUB %b %d\r\n" % (interest, sid))
        self._worker, self._publisher, self._fanout = worker, clients[0], run.fanout
        # A MSG is its PUB with a space and the sid.
        self._output_bytes = sum(run.workload.message_bytes + len(f" {sid}") for sid in sids)
        chunks = list(_chunks(subject, run))
        self._chunks, self._may_repeat = itertools.cycle(chunks), len(chunks) == 1
        self._times = 1

    def phase(self, duration_ns: int) -> Phase:
        worker, sent, output_bytes = self._worker, 0, 0
        counters_before, cpu_before_ns = Counter(worker.counters), time.thread_time_ns()
        start_ns = now_ns = time.monotonic_ns()
        while now_ns - start_ns < duration_ns:
            chunk, count = next(self._chunks)
            output_bytes += worker.replay(self._publisher, chunk, self._times)
            sent += count * self._times
            called_ns, now_ns = now_ns, time.monotonic_ns()
            if self._may_repeat and now_ns - called_ns < CALL_NS // 2:
                self._times *= 2
        cpu_ns = time.thread_time_ns() - cpu_before_ns
        counters = Counter(worker.counters)
        counters.subtract(counters_before)
        if counters["messages_in"] != sent:
            raise RunError(f"the core read {counters['messages_in']:,} of {sent:,} messages")
        if output_bytes != (due := sent * self._output_bytes):
            raise RunError(f"the core wrote {output_bytes:,} bytes, where {due:,} were due")
        received = output_bytes // self._output_bytes * self._fanout if self._fanout else 0
        return Phase(start_ns, now_ns, cpu_ns, sent, received, counters)


def replay_streams(run: Run, cpus: Sequence[int]) -> Measurement:
    """Runs one worker on each of the CPUs."""
    tuning = run.variant.tuning
    router = Router(tuning)
    workers = [ReplayWorker(router, NO_SOCKET, Limits(), tuning) for _ in cpus]
    for worker in workers:
        worker.join_pool(list(workers))
    readings: list[CpuTimes] = []
    barrier = threading.Barrier(len(workers), lambda: readings.append(CpuTimes.read()))

    def work(index: int) -> Phase | None:
        try:
            os.sched_setaffinity(0, [cpus[index]])
            stream = Stream(workers[index], index, run)
            barrier.wait()
            stream.phase(run.workload.warmup_ns)
            barrier.wait()
            phase = stream.phase(run.workload.duration_ns)
            barrier.wait()
        except threading.BrokenBarrierError:
            return None  # Another thread has the reason.
        except BaseException:
            barrier.abort()
            raise
        return phase

    try:
        with ThreadPoolExecutor(len(workers)) as threads:
            phases = [phase for phase in threads.map(work, range(len(workers))) if phase]
    finally:
        for worker in workers:
            worker.stop()
            worker.run()
    counters = Counter[str]()
    for phase in phases:
        counters.update(phase.counters)
    for name in IO_COUNTERS:
        counters.pop(name, None)
    sent, received = sum(each.sent for each in phases), sum(each.received for each in phases)
    duration_ns = max(each.stop_ns for each in phases) - min(each.start_ns for each in phases)
    machine, cpu_ns = readings[-1].since(readings[-2]), sum(each.cpu_ns for each in phases)
    return Measurement(
        Outcome(duration_ns, sent, received, lost=sent * run.fanout - received),
        Costs(machine, counters=dict(counters), broker_cpu_ns=cpu_ns),
        {"topology": "no sockets", **run.workload.subject_details},
    )


def measure_core(run: Run, cpus: Sequence[int], temp_root: Path) -> Measurement:
    with tempfile.TemporaryDirectory(prefix="", dir=temp_root) as folder:
        job = Path(folder, "job")
        job.write_bytes(pickle.dumps((run, cpus)))
        command = [*module_command(__name__), str(job)]
        with contextlib.closing(BrokerProcess(command, cpus, Path(folder))) as process:
            process.wait_until_done(SET_UP_TIMEOUT_S + run.load_ns / 1e9)
        measurement: Measurement = pickle.loads(job.read_bytes())
    return measurement


def main(name: str) -> None:
    path = Path(name)
    try:
        measurement = replay_streams(*pickle.loads(path.read_bytes()))
    except RunError as error:
        sys.exit(str(error))
    path.write_bytes(pickle.dumps(measurement))


if __name__ == "__main__":
    main(*sys.argv[1:])
