"""The kernel's side of one broker, as the daemon drives it.

The core writes its subscriptions to the table itself. The daemon records its datagram clients in
``Sessions``, and calls ``commit`` to bring their map up to date. ``bpf/fence.h`` explains the
fence, which makes their frames fall back meanwhile.
"""

import socket
import time
from collections.abc import Mapping
from typing import Any

from pyroute2 import IPRoute

from subduct_kernel.cut_through.explain import explain_pub
from subduct_kernel.cut_through.streams import Streams
from subduct_kernel.layout import HOOKS_OF, Fallback
from subduct_kernel.loader.attachments import Attachments, AttachOptions
from subduct_kernel.loader.neighbours import Neighbours
from subduct_kernel.loader.programs import Programs
from subduct_kernel.loader.segments import Segments
from subduct_kernel.loader.session_writer import SessionWriter
from subduct_kernel.table.explain import Explanation, explain, fall_back, fallback_before_lookup
from subduct_kernel.table.lookup import find
from subduct_kernel.table.sessions import Sessions

RETRY_INTERVAL_S = 0.25
CATCH_UP_TIMEOUT_S = 0.1


class Offload:
    """Starts in mode off. Use it from one thread that has no event loop: pyroute2 runs its own."""

    def __init__(
        self,
        programs: Programs,
        segments: Segments,
        sessions: Sessions,
        options: AttachOptions,
        path_mtus: socket.socket | None,
    ) -> None:
        self.programs, self._table = programs, segments.table
        self._sessions, self._options, self._path_mtus = sessions, options, path_mtus
        self._mode = "off"
        self._writer = SessionWriter(programs, segments)
        self._netlink = IPRoute()
        self.attachments = Attachments(programs, self._netlink, options)
        self._neighbours: Neighbours | None = None
        self.streams: Streams | None = None
        self.cuts_through = False
        self.is_catching_up = False
        """Cut-through is off, but its programs stay for a client that is ahead of its socket."""

    def use_streams(self, streams: Streams) -> None:
        self.streams, self.attachments.attachers["cut_through"] = streams, streams.programs.attach

    @property
    def fds(self) -> list[int]:
        """Descriptors that turn readable when ``commit`` has work to do."""
        return self._neighbours.fds if self._neighbours else []

    @property
    def timeout_s(self) -> float | None:
        """How long ``commit`` can wait if no descriptor turns readable."""
        has_failed = self.attachments.needs_retry or (
            self._neighbours and self._neighbours.has_failed
        )
        timeouts_s = self._writer.timeout_s, self.streams.timeout_s if self.streams else None
        if has_failed or self.is_catching_up:
            return RETRY_INTERVAL_S
        return min((each for each in timeouts_s if each is not None), default=None)

    def set_mode(self, mode: str, *, detach: bool = False, cut_through: bool = False) -> None:
        """If a hook cannot be attached, nothing changes.

        A native XDP program that the mode does not need stays, idle, unless ``detach`` is set.
        """
        kinds = HOOKS_OF[mode]
        if kinds and not self._neighbours:  # Listen before attaching, so as to miss no event.
            self._neighbours = Neighbours(self._netlink, self._options.interfaces, self._path_mtus)
        self.attachments.add(kinds + ("cut_through",) * cut_through)
        self._mode = mode
        self.switch_cut_through(is_on=cut_through)
        self.programs.configure(
            xdp_is_idle="xdp" not in kinds,
            xdp_forwards=mode in ("xdp", "full"),
            tc_follows="tc" in kinds,
        )
        self.attachments.detach_unused(keep_native=not detach)
        if self._neighbours and not (kinds or self.attachments):
            self._neighbours.close()
            self._neighbours = None
        self._sessions.network_changed()

    def switch_cut_through(self, *, is_on: bool) -> None:
        """Attaches nothing. To switch it off waits a moment for clients that are ahead."""
        if not self.streams:
            return
        self.streams.serve(is_on)
        self.is_catching_up = not is_on and (self.cuts_through or self.is_catching_up)
        self.cuts_through = is_on
        deadline = time.monotonic() + CATCH_UP_TIMEOUT_S
        while self._review_catching_up() and time.monotonic() < deadline:
            time.sleep(0.001)

    def _review_catching_up(self) -> bool:
        if self.is_catching_up and self.streams:
            self.is_catching_up = self.streams.is_ahead()
            self.attachments.want(HOOKS_OF[self._mode] + ("cut_through",) * self.is_catching_up)
        return self.is_catching_up

    def commit(self, raised: Mapping[int, int]) -> None:
        """Writes what has changed, and then lowers the fence in the zones that were raised."""
        hops_changed = interfaces_changed = False
        if neighbours := self._neighbours:
            hops_changed, interfaces_changed = neighbours.process_events()
        if hops_changed:
            self._sessions.network_changed()
        if interfaces_changed or self.attachments.needs_retry:
            self.attachments.reconcile()
        find_hop = neighbours.find_hop if neighbours and self._mode != "off" else lambda _: None
        self._writer.write(self._sessions.take_changes(find_hop))
        self.programs.lower_fence(raised)
        if self.streams:
            self.streams.sweep()
        if self.is_catching_up and not self._review_catching_up():
            self.attachments.detach_unused()

    def explain(self, subject: bytes, account: int, max_fanout: int) -> Explanation:
        if reason := fallback_before_lookup(subject):
            return fall_back(reason)
        if self._table.missing:
            return fall_back(Fallback.TABLE_FULL)
        match = find(self._table, subject, account=account)
        return explain(self._mode, match, self._sessions, max_fanout)

    def explain_pub(self, subject: bytes, account: int) -> Explanation:
        return explain_pub(subject, account, self._table, self._sessions)

    def status(self) -> dict[str, Any]:
        counters = self.programs.counters()
        early = self.streams.programs.counters() if self.streams else {}
        for name in "deliveries", "messages_in", "bytes_in", "bytes_out":
            counters[name] += early.get(name, 0)
        if self.streams:
            counters["cut_through"] = early | {"connections": self.streams.count}
        is_current = self._mode == "off" or self.programs.fence_is_down
        return {
            "cut_through": self.cuts_through,
            "kernel_deliveries": counters.pop("deliveries"),
            "cut_through_deliveries": early.get("deliveries", 0),
            "settled": is_current and not self.is_catching_up,
            "interfaces": self.attachments.status(),
            "table": self._table.sizes | {"hot_entries": 0, "sessions": len(self._writer)},
            "kernel": counters,
        }
