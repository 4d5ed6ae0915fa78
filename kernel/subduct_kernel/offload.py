"""The kernel's side of one broker, as the daemon drives it.

The daemon records clients and subscriptions in an ``Interest``, and calls ``commit`` to bring the
maps up to date. ``bpf/fence.h`` explains the fence, which makes frames fall back meanwhile.
"""

from collections.abc import Mapping
from typing import Any

from pyroute2 import IPRoute

from subduct_kernel.layout import Fallback
from subduct_kernel.loader.attachments import Attachments, AttachOptions
from subduct_kernel.loader.hot_subjects import HotSubjects
from subduct_kernel.loader.maps import TableWriter
from subduct_kernel.loader.neighbours import Neighbours
from subduct_kernel.loader.programs import Programs
from subduct_kernel.table.explain import Explanation, explain, fallback_before_lookup
from subduct_kernel.table.interest import Interest
from subduct_kernel.table.receivers import ReceiverSet

HOOKS_OF = {"off": (), "filter": ("xdp",), "xdp": ("xdp",), "tc": ("tc",), "full": ("xdp", "tc")}
RETRY_INTERVAL_S = 0.25


class Offload:
    """Starts in mode off. Use it from one thread that has no event loop: pyroute2 runs its own."""

    def __init__(self, programs: Programs, interest: Interest, options: AttachOptions) -> None:
        self.programs, self._interest, self._options = programs, interest, options
        self._mode = "off"
        self._deferred: dict[int, int] = {}  # Zones that wait for the rest of a wide change.
        self._tables = TableWriter(programs)
        self._hot = HotSubjects(programs, interest.compiler)
        self._netlink = IPRoute()
        self.attachments = Attachments(programs, self._netlink, options)
        self._neighbours: Neighbours | None = None

    @property
    def fds(self) -> list[int]:
        """Descriptors that turn readable when ``commit`` has work to do."""
        return [self._hot.fd, *(self._neighbours.fds if self._neighbours else [])]

    @property
    def timeout_s(self) -> float | None:
        """How long ``commit`` can wait if no descriptor turns readable."""
        if self._interest.compiler.has_backlog:
            return 0
        if self.attachments.needs_retry or (self._neighbours and self._neighbours.has_failed):
            return RETRY_INTERVAL_S
        return self._hot.timeout_s

    def set_mode(self, mode: str, *, detach: bool = False) -> None:
        """If a hook cannot be attached, nothing changes.

        A native XDP program that the mode does not need stays, idle, unless ``detach`` is set.
        """
        kinds = HOOKS_OF[mode]
        if kinds and not self._neighbours:  # Listen before attaching, so as to miss no event.
            self._neighbours = Neighbours(self._netlink, self._options.interfaces)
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
        self._interest.network_changed()

    def commit(self, raised: Mapping[int, int]) -> None:
        """Writes what has changed, and then lowers the fence in the zones that were raised."""
        hops_changed = interfaces_changed = False
        if neighbours := self._neighbours:
            hops_changed, interfaces_changed = neighbours.process_events()
        if hops_changed:
            self._interest.network_changed()
        if interfaces_changed or self.attachments.needs_retry:
            self.attachments.reconcile()
        self._hot.update()
        find_hop = neighbours.find_hop if neighbours and self._mode != "off" else lambda _: None
        changes = self._interest.take_changes(find_hop)
        self._tables.write(changes)
        self._lower_fence(raised, changes.entries.is_complete)

    def _lower_fence(self, raised: Mapping[int, int], is_complete: bool) -> None:
        """A zone that a wide change may affect stays raised until the backlog is written."""
        written: dict[int, int] = {}
        for zone, changed in raised.items():
            is_written = is_complete and zone not in self._deferred
            (written if is_written else self._deferred)[zone] = changed
        if not self._interest.compiler.has_backlog:
            written, self._deferred = written | self._deferred, {}
        self.programs.lower_fence(written)

    def explain(self, subject: bytes) -> Explanation:
        """Call ``commit`` first, until the compiler has no backlog."""
        if reason := fallback_before_lookup(subject):
            return explain(self._mode, None, ReceiverSet(fallback=reason))
        key, found = self._interest.compiler.find(subject)
        if self._tables.lacks_room_for(key):
            found = ReceiverSet(fallback=Fallback.TABLE_FULL)
        return explain(self._mode, key, found)

    def status(self) -> dict[str, Any]:
        counters = self.programs.counters()
        is_written = self.programs.fence_is_down and not self._interest.compiler.has_backlog
        return {
            "kernel_deliveries": counters.pop("deliveries"),
            "settled": self._mode == "off" or is_written,
            "interfaces": self.attachments.status(),
            "table": self._tables.sizes | {"hot_entries": len(self._hot)},
            "kernel": counters,
        }
