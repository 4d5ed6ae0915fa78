"""The kernel's side of one broker: its programs, their hooks and their tables."""

from collections.abc import Mapping
from typing import Any

from pyroute2 import IPRoute

from subduct_kernel.layout import Fallback
from subduct_kernel.loader.attachments import Attachments, AttachOptions
from subduct_kernel.loader.hot_subjects import HotSubjects
from subduct_kernel.loader.maps import Tables
from subduct_kernel.loader.neighbours import Neighbours
from subduct_kernel.loader.programs import Programs
from subduct_kernel.table.explain import Explanation, explain, obstacle_in
from subduct_kernel.table.interest import Interest
from subduct_kernel.table.receivers import Audience

HOOKS_OF = {"off": (), "filter": ("xdp",), "xdp": ("xdp",), "tc": ("tc",), "full": ("xdp", "tc")}
MEND_AGAIN_S = 0.25


class Offload:
    """Starts in mode off. For one thread, which runs no event loop: pyroute2 runs its own."""

    def __init__(self, programs: Programs, interest: Interest, wishes: AttachOptions) -> None:
        self.programs, self._interest, self._wishes = programs, interest, wishes
        self._mode = "off"
        self._held_up: dict[int, int] = {}  # Zones that wait for the rest of a wide change.
        self._tables = Tables(programs)
        self._hot = HotSubjects(programs, interest.compiler)
        self._netlink = IPRoute()
        self.attachments = Attachments(programs, self._netlink, wishes)
        self._neighbours: Neighbours | None = None

    @property
    def bells(self) -> list[int]:
        """Descriptors that turn readable when ``commit`` has work to do."""
        return [self._hot.bell, *(self._neighbours.bells if self._neighbours else [])]

    @property
    def patience_s(self) -> float | None:
        """How long ``commit`` can wait if no bell rings."""
        if self._interest.compiler.is_behind:
            return 0
        if self.attachments.is_in_doubt or (self._neighbours and self._neighbours.has_failed):
            return MEND_AGAIN_S
        return self._hot.patience_s

    def set_mode(self, mode: str, *, detach: bool = False) -> None:
        """If a hook cannot be attached, nothing changes.

        A native XDP program that the mode does not need stays, idle, unless ``detach`` is set.
        """
        kinds = HOOKS_OF[mode]
        if kinds and not self._neighbours:  # First, so that no change goes unheard.
            self._neighbours = Neighbours(self._netlink, self._wishes.interfaces)
        self.attachments.add(kinds)
        self.programs.configure(
            xdp_is_idle="xdp" not in kinds,
            xdp_forwards=mode in ("xdp", "full"),
            tc_follows="tc" in kinds,
        )
        self.attachments.drop_the_rest(keep_native=not detach)
        self._mode = mode
        if self._neighbours and not (kinds or self.attachments):
            self._neighbours.close()
            self._neighbours = None
        self._interest.network_changed()

    def commit(self, raised: Mapping[int, int]) -> None:
        """Writes what has changed, and then lowers the fence in the zones that were raised."""
        is_changed = False
        if neighbours := self._neighbours:
            changed = neighbours.catch_up()
            if changed.hops:
                self._interest.network_changed()
            is_changed = changed.interfaces
        if is_changed or self.attachments.is_in_doubt:
            self.attachments.mend()
        self._hot.update()
        find_hop = neighbours.find_hop if neighbours and self._mode != "off" else lambda _: None
        changes = self._interest.take_changes(find_hop)
        self._tables.write(changes)
        self._lower_fence(raised, changes.entries.is_whole)

    def _lower_fence(self, raised: Mapping[int, int], is_whole: bool) -> None:
        written: dict[int, int] = {}
        for zone, changed in raised.items():
            (written if is_whole and zone not in self._held_up else self._held_up)[zone] = changed
        if not self._interest.compiler.is_behind:
            written, self._held_up = written | self._held_up, {}
        self.programs.lower_fence(written)

    def explain(self, subject: bytes) -> Explanation:
        """For a table that ``commit`` has brought up to date."""
        if obstacle := obstacle_in(subject):
            return explain(self._mode, None, Audience(fallback=obstacle))
        key, audience = self._interest.compiler.find(subject)
        if self._tables.lacks_room_for(key):
            audience = Audience(fallback=Fallback.TABLE_FULL)
        return explain(self._mode, key, audience)

    def status(self) -> dict[str, Any]:
        counters = self.programs.counters()
        is_written = self.programs.fence_is_down and not self._interest.compiler.is_behind
        return {
            "kernel_deliveries": counters.pop("deliveries"),
            "settled": self._mode == "off" or is_written,
            "interfaces": self.attachments.status(),
            "table": self._tables.sizes | {"hot_entries": len(self._hot)},
            "kernel": counters,
        }
