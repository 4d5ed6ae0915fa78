"""Times each new subscription, from its SUB until the kernel first forwards a frame to it."""

import heapq
import random
import time
from collections.abc import Callable
from contextlib import ExitStack

from subduct import frame
from subduct.frame import Frame, Kind
from subduct_experiments.errors import RunError
from subduct_experiments.generator.pacing.background import Background
from subduct_experiments.generator.recording.latency import Histogram
from subduct_experiments.generator.recording.outcome import MAX_LATE_SHARE, Outcome
from subduct_experiments.generator.transports.connection import open_session
from subduct_experiments.generator.transports.endpoint import read_buffer
from subduct_experiments.plan.hosts import Address
from subduct_experiments.plan.workload import SHAPES, Workload

# A probe that the kernel passes up takes the CPU from the thread that is writing the table.
PROBE_GAP_NS = 200_000
BACK_OFF_SHARE = 0.1
HOUSEKEEP_EVERY_NS = 100_000_000
LINGER_NS = 5_000_000


class SubscriptionTimer:
    """Subscribes on schedule, and probes each subscription until the kernel delivers to it.

    A subscription is live from then on. A later one does not wait for the earlier ones.
    """

    def __init__(
        self, stack: ExitStack, address: Address, workload: Workload, background: Background
    ) -> None:
        publishing, self._publisher = open_session(stack, address)
        self._connection, subscriber = open_session(stack, address)
        self._workload, self._churn, self._udp = workload, background.churn, subscriber.socket
        self._others = [*background.others, publishing.receiver(read_buffer())]
        self._connection.socket.setblocking(False)
        self._udp.setblocking(False)
        self._pattern, self._subject = SHAPES[workload.shape or "literal"]
        self._random = random.Random(0)
        self._subscribed_ns: dict[int, int] = {}  # By sid, oldest first, until it is live.
        self._probe_queue: list[tuple[int, int]] = []  # A heap of when to probe which sid.
        self._latency, self._lag = Histogram(), Histogram()
        self._last_sid = self._quiet_until_ns = self._housekept_ns = self._change_due_ns = 0
        self._sent = self._late = self._probes = self._from_kernel = self._duration_ns = 0

    def phase(self, duration_ns: int, read_meters: Callable[[], object]) -> None:
        """Reads the meters just before the first SUB, and again once the last is live."""
        self._latency.clear()
        self._lag.clear()
        self._sent = self._late = self._probes = self._from_kernel = 0
        read_meters()
        start_ns = time.monotonic_ns()
        self._run_fixed_rate(start_ns, duration_ns)
        self._duration_ns = time.monotonic_ns() - start_ns
        read_meters()
        until_ns = time.monotonic_ns() + LINGER_NS
        while self._read() or time.monotonic_ns() < until_ns:
            pass

    def outcome(self) -> Outcome:
        """Sums up the latest phase. Each subscription counts as one message."""
        return Outcome(
            duration_ns=self._duration_ns,
            sent=self._sent,
            received=self._sent,
            lost=0,
            generator_bound=self._late > MAX_LATE_SHARE * self._sent,
            latency=self._latency.buckets(),
            lag=self._lag.buckets(),
            changes=self._churn.changes if self._churn else 0,
            probes=self._probes,
            seen_from_kernel=self._from_kernel,
        )

    def _run_fixed_rate(self, start_ns: int, duration_ns: int) -> None:
        rate = self._workload.rate or 1
        total, gap_ns = max(1, rate * duration_ns // 10**9), 10**9 // rate
        if self._churn:
            self._change_due_ns = self._churn.begin(start_ns)
        while (now_ns := time.monotonic_ns()) < start_ns + total * gap_ns or (
            self._sent < total or self._subscribed_ns
        ):
            lag_ns = now_ns - start_ns - self._sent * gap_ns
            if self._sent < total and lag_ns >= 0:
                self._lag.record(lag_ns)
                self._late += lag_ns >= gap_ns
                self._subscribe()
            elif not self._read():
                self._probe(now_ns)
                self._housekeep(now_ns)

    def _subscribe(self) -> None:
        sid = self._last_sid = self._last_sid + 1
        line = b"SUB %b %d\r\n" % (self._pattern % sid, sid)
        now_ns = self._subscribed_ns[sid] = time.monotonic_ns()
        self._connection.post(line)
        self._sent += 1
        # At a random offset, or every sample would be a multiple of the gap.
        heapq.heappush(self._probe_queue, (now_ns + self._random.randrange(PROBE_GAP_NS), sid))

    def _probe(self, now_ns: int) -> None:
        while self._probe_queue and self._probe_queue[0][1] not in self._subscribed_ns:
            heapq.heappop(self._probe_queue)
        if not self._probe_queue or now_ns < max(self._probe_queue[0][0], self._quiet_until_ns):
            return
        sid, session = self._probe_queue[0][1], self._publisher
        age_ns = now_ns - self._subscribed_ns[sid]
        if age_ns > self._workload.drain_ns:
            raise RunError(
                f"the subscription to {(self._pattern % sid).decode()} was not live in the "
                f"kernel after {self._workload.drain_ns / 1e9:g} s"
            )
        probe = Frame(Kind.PUB, 0, session.publisher, session.secret, self._subject % sid)
        session.socket.send(probe._replace(payloads=[bytes(self._workload.payload_bytes)]).encode())
        self._probes += 1
        self._quiet_until_ns = now_ns + PROBE_GAP_NS
        gap_ns = max(PROBE_GAP_NS, int(age_ns * BACK_OFF_SHARE))
        heapq.heapreplace(self._probe_queue, (now_ns + gap_ns, sid))

    def _read(self) -> bool:
        """Returns whether a frame was there."""
        try:
            data = self._udp.recv(frame.MAX_BYTES)
        except BlockingIOError:
            return False
        now_ns = time.monotonic_ns()
        try:
            answer = Frame.decode(data)
        except ValueError as error:
            raise RunError(f"the broker sent a malformed frame: {error}") from None
        if answer.kind != Kind.MSG:
            return True  # A second answer to a handshake frame that was repeated.
        if answer.subject != self._subject % answer.sid:
            raise RunError(f"the broker delivered {answer.subject!r} to sid {answer.sid}")
        if answer.checksum_adjustment:
            self._from_kernel += 1
            if answer.sid in self._subscribed_ns:
                self._latency.record(now_ns - self._subscribed_ns.pop(answer.sid))
                self._quiet_until_ns = 0  # That probe cost the daemon nothing.
        return True

    def _housekeep(self, now_ns: int) -> None:
        if self._churn and now_ns >= self._change_due_ns:
            self._change_due_ns = self._churn.send_due(now_ns)
        if now_ns - self._housekept_ns > HOUSEKEEP_EVERY_NS:
            self._housekept_ns = now_ns
            self._connection.answer_pings()
            for receiver in self._others:
                receiver.poll()
