"""Storms of short connections: on a schedule beside a load, or flat out as the load itself."""

import contextlib
import time
from collections.abc import Callable

from subduct_experiments.generator.pacing.arrivals import MAX_UNEVEN_LAG_NS
from subduct_experiments.generator.recording.latency import Histogram
from subduct_experiments.generator.recording.outcome import (
    MAX_LATE_SHARE,
    MIN_WAITING_SHARE,
    Flow,
    Outcome,
)
from subduct_experiments.generator.transports.short_connections import ShortConnections
from subduct_experiments.plan.hosts import Address
from subduct_experiments.plan.runs import Run
from subduct_experiments.plan.workload import MAX_CONNECT_BURST

NEVER = 2**62


class Storm:
    """Opens connections on a schedule. The pacer calls ``step`` between messages."""

    def __init__(self, stack: contextlib.ExitStack, address: Address, run: Run) -> None:
        self._connections = ShortConnections(stack, address, run)
        self._rate, self._burst = run.workload.connect_rate or 1, run.workload.connect_burst or 1
        self._lag = Histogram()
        self._start_ns = self._total = self._late = self._polled_ns = 0

    def begin(self, start_ns: int, duration_ns: int) -> int:
        """Starts a phase. Returns when ``step`` is due."""
        self._connections.reset()
        self._lag.clear()
        self._start_ns = self._polled_ns = start_ns
        self._late = 0
        self._total = max(1, round(self._rate * duration_ns / 10**9 / self._burst)) * self._burst
        return self._next_due_ns

    def step(self, now_ns: int) -> int:
        """Opens one connection, or takes one a step further. Returns since when more is due."""
        if self._next_due_ns <= now_ns and len(self._connections) < MAX_CONNECT_BURST:
            self._open(now_ns)
        elif not self._connections.advance(1):
            self._polled_ns = now_ns
        return min(self._next_due_ns, self._polled_ns if self._connections else NEVER)

    def finish(self, stop_ns: int, timeout_ns: int, between: Callable[[], object]) -> None:
        """Completes the connections that were due by ``stop_ns``. Any that stalls is lost.

        No burst begins over ``timeout_ns`` after that, and what was never opened was not sent.
        """
        connections = self._connections
        bursts = round((stop_ns - self._start_ns) * self._rate / 10**9 / self._burst)
        self._total = max(connections.opened, min(self._total, bursts * self._burst))
        while self.step(now_ns := time.monotonic_ns()) < NEVER:
            between()
            if now_ns > stop_ns + timeout_ns and not connections.opened % self._burst:
                self._total = connections.opened
            if now_ns > max(stop_ns, connections.advanced_ns) + timeout_ns:
                break
        self._total = connections.opened
        connections.abandon()

    def flow(self) -> Flow:
        return Flow(
            "connect",
            self._total,
            self._connections.done,
            self._total - self._connections.done,
            self._late > MAX_LATE_SHARE * self._total,
            self._connections.latency.buckets(),
            self._lag.buckets(),
        )

    @property
    def _next_due_ns(self) -> int:
        """A burst is due in the middle of its interval, so the load is seen before and after."""
        if self._connections.opened == self._total:
            return NEVER
        halves = 2 * (self._connections.opened // self._burst) + 1
        return self._start_ns + halves * self._burst * 10**9 // (2 * self._rate)

    def _open(self, now_ns: int) -> None:
        due_ns = self._next_due_ns
        self._lag.record(now_ns - due_ns)
        self._late += now_ns - due_ns > 2 * MAX_UNEVEN_LAG_NS
        if not self._connections:
            self._polled_ns = now_ns
        self._connections.open(due_ns)


class StormLoad:
    """Keeps ``connections`` under way, and opens a new one as each leaves."""

    def __init__(self, stack: contextlib.ExitStack, address: Address, run: Run) -> None:
        self._connections, self._workload = ShortConnections(stack, address, run), run.workload
        self._duration_ns = self._waited_ns = 0

    def phase(self, duration_ns: int, read_meters: Callable[[], object]) -> None:
        """Reads the meters just before the first connection, and again once the last has left."""
        connections, at_once = self._connections, self._workload.connections or 1
        connections.reset()
        self._waited_ns = 0
        read_meters()
        start_ns = now_ns = time.monotonic_ns()
        while now_ns < start_ns + duration_ns or (
            connections and now_ns < connections.advanced_ns + self._workload.drain_ns
        ):
            missing = at_once - len(connections) if now_ns < start_ns + duration_ns else 0
            for _ in range(missing):
                connections.open(time.monotonic_ns())
            has_worked = connections.advance(at_once) or missing
            before_ns, now_ns = now_ns, time.monotonic_ns()
            self._waited_ns += 0 if has_worked else now_ns - before_ns
        self._duration_ns = connections.advanced_ns - start_ns
        read_meters()
        connections.abandon()

    def outcome(self) -> Outcome:
        """Sums up the latest phase. Each connection counts as one message."""
        connections = self._connections
        return Outcome(
            duration_ns=self._duration_ns,
            sent=connections.opened,
            received=connections.done,
            lost=connections.opened - connections.done,
            generator_bound=self._waited_ns < MIN_WAITING_SHARE * self._duration_ns,
            latency=connections.latency.buckets(),
        )
