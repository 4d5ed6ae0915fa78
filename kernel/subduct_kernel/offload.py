"""The kernel's side of one broker, as the daemon drives it.

The core writes its subscriptions to the table itself. The daemon records its datagram clients in
``Sessions``, and calls ``commit`` to bring their map up to date. ``bpf/fence.h`` explains the
fence, which makes their frames fall back meanwhile.
"""

import socket
from collections.abc import Mapping
from typing import Any

from pyroute2 import IPRoute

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
        return RETRY_INTERVAL_S if has_failed else self._writer.timeout_s

    def set_mode(self, mode: str, *, detach: bool = False) -> None:
        """If a hook cannot be attached, nothing changes.

        A native XDP program that the mode does not need stays, idle, unless ``detach`` is set.
        """
        kinds = HOOKS_OF[mode]
        if kinds and not self._neighbours:  # Listen before attaching, so as to miss no event.
            self._neighbours = Neighbours(self._netlink, self._options.interfaces, self._path_mtus)
        self.attachments.add(kinds)
        self.programs.configure(
            xdp_is_idle="xdp" not in kinds,
            xdp_forwards=mode in ("xdp", "full"),
            tc_follows="tc" in kinds,
        )
        self.attachments.detach_unused(keep_native=not detach)
        self._mode = mode
        if self._neighbours and not (kinds or self.attachments):
            self._neighbours.close()
            self._neighbours = None
        self._sessions.network_changed()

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

    def explain(self, subject: bytes, max_fanout: int) -> Explanation:
        if reason := fallback_before_lookup(subject):
            return fall_back(reason)
        if self._table.missing:
            return fall_back(Fallback.TABLE_FULL)
        return explain(self._mode, find(self._table, subject), self._sessions, max_fanout)

    def status(self) -> dict[str, Any]:
        counters = self.programs.counters()
        return {
            "kernel_deliveries": counters.pop("deliveries"),
            "settled": self._mode == "off" or self.programs.fence_is_down,
            "interfaces": self.attachments.status(),
            "table": self._table.sizes | {"hot_entries": 0, "sessions": len(self._writer)},
            "kernel": counters,
        }
