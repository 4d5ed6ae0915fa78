"""Counts the frames that reach userspace although the BPF programs never saw them.

The programs count each frame that they pass up, before a worker reads it. So whatever the workers
have read beyond that count came by another way. Nothing is added to the path of a frame.
"""

import select
import socket
import time
from collections.abc import Callable, Sequence

from subduct.server.base.logs import log

CHECK_INTERVAL_S = 5.0
DRAIN_STEP_S, MAX_DRAIN_S = 0.05, 2.0
LOST_AFTER_S = 1.0


class UnseenFrames:
    def __init__(self, udp: Sequence[socket.socket], count_read: Callable[[], int]) -> None:
        self._udp, self._count_read = udp, count_read
        self._count_passed: Callable[[], int] | None = None  # None while offload is off.
        self._read = self._passed = 0
        self._in_flight = 0  # Passed up, and not yet read.
        self._checked_at = self._passed_at = 0.0
        self._draining_since: float | None = None
        self._logged = self._since_start = 0
        self.total = 0

    def start(self, count_passed: Callable[[], int], passed: int) -> None:
        """Call this once the programs are attached. ``passed`` is their count from before that."""
        self._count_passed, self._passed = count_passed, passed
        self._in_flight = self._logged = self._since_start = 0
        self._checked_at = time.monotonic()
        # Frames that came while offload was off may still be queued, and are no fault.
        is_in_use = self._count_read() != self._read or self._has_queued()
        self._draining_since = self._checked_at if is_in_use else None

    def stop(self) -> None:
        self._count_passed = None

    @property
    def due_in_s(self) -> float | None:
        if not self._count_passed:
            return None
        interval_s = CHECK_INTERVAL_S if self._draining_since is None else DRAIN_STEP_S
        return max(0, self._checked_at + interval_s - time.monotonic())

    def check(self) -> None:
        now = self._checked_at = time.monotonic()
        was_queued = (self._in_flight or self._draining_since) and self._has_queued()
        read = self._count_read()
        is_quiet = read == self._read and not (self._in_flight or self._draining_since)
        if not self._count_passed or is_quiet:  # A daemon that the kernel serves stays asleep.
            return
        passed = self._count_passed()
        if passed != self._passed:
            self._passed_at = now
        self._in_flight += passed - self._passed
        newly_read, self._read, self._passed = read - self._read, read, passed
        if self._draining_since is not None:
            if now - self._draining_since >= (MAX_DRAIN_S if was_queued else DRAIN_STEP_S):
                self._draining_since = None
            return
        self._add(max(0, newly_read - self._in_flight))
        self._in_flight = max(0, self._in_flight - newly_read)
        # A firewall or a full socket has dropped the rest, which must not hide later frames.
        if not was_queued and now - self._passed_at >= LOST_AFTER_S:
            self._in_flight = 0

    def _has_queued(self) -> bool:
        poller = select.poll()
        for udp in self._udp:
            poller.register(udp, select.POLLIN)
        return bool(poller.poll(0))

    def _add(self, frames: int) -> None:
        self.total += frames
        self._since_start += frames
        if self._since_start > 2 * self._logged:  # Log only at each doubling of the count.
            self._logged = self._since_start
            log.warning(
                "%d frame(s) reached userspace that the offload programs never saw: they came from "
                "this host, or by an interface that is no --iface, or another TC program ran first",
                self._since_start,
            )
