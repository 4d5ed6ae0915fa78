"""Writes entries and their shared receiver sets into the BPF maps."""

import collections
import ctypes
import random
import socket
from dataclasses import dataclass
from typing import Any

from subduct_kernel.layout import Fallback
from subduct_kernel.loader.arena import Arena
from subduct_kernel.loader.programs import Programs, share, store
from subduct_kernel.loader.sessions import Sessions
from subduct_kernel.table.compiler import Entry
from subduct_kernel.table.interest import Changes
from subduct_kernel.table.receivers import Audience, Receiver

Receivers = tuple[Receiver, ...]


@dataclass(slots=True)
class _Run:
    receivers: Receivers
    first: int
    fields: dict[str, int]
    """Its part of a ``struct audience``."""
    users: int = 0


class Tables:
    def __init__(self, programs: Programs) -> None:
        self._programs = programs
        self._sessions, self._entries = Sessions(programs), programs.maps[b"entries"]
        receivers = programs.maps[b"receivers"]
        self._slots = (receivers.Leaf * len(receivers)).from_buffer(share(receivers))
        self._arena = Arena(len(receivers), programs.wait_for_running)
        self._runs: dict[Receivers, _Run] = {}
        self._runs_of: dict[bytes, list[_Run]] = {}  # For each key in the map.
        self._missing: dict[bytes, Entry] = {}
        self._roomless: dict[bytes, Entry] = {}  # In the map, but falling back for want of slots.

    @property
    def sizes(self) -> dict[str, int]:
        return {
            "entries": len(self._runs_of),
            "receiver_sets": len(self._runs),
            "sessions": len(self._sessions),
        }

    def lacks_room_for(self, key: bytes | None) -> bool:
        return bool(self._missing) or key in self._roomless

    def write(self, changes: Changes) -> None:
        for client, session in changes.sessions.items():
            self._sessions.write(client, session)
        for key, entry in changes.entries.changes:
            self._missing.pop(key, None)
            self._roomless.pop(key, None)
            if entry is None:
                self._delete_entry(key)
            else:
                self._write_entry(key, entry)
        if changes.entries.changes:
            self._retry(self._missing)
            if self._roomless:
                self._arena.reclaim()
                self._retry(self._roomless)
            self._programs.configure(table_full=bool(self._missing))

    def _retry(self, waiting: dict[bytes, Entry]) -> None:
        """Until one still does not fit."""
        while waiting:
            key, entry = waiting.popitem()
            self._write_entry(key, entry)
            if key in waiting:
                break

    def _write_entry(self, key: bytes, entry: Entry) -> None:
        value = self._entries.Leaf(entry.tokens)
        held = self._fill(value.exact, entry.exact) + self._fill(value.deeper, entry.deeper)
        if not store(self._entries, self._programs.key(key), value):
            # Its subjects would find a shorter key, and the wrong answer.
            self._programs.configure(table_full=True)
            self._missing[key] = entry
            self._release(held)
            return
        if len(held) < bool(entry.exact.receivers) + bool(entry.deeper.receivers):
            self._roomless[key] = entry
        self._release(self._runs_of.get(key, []))
        self._runs_of[key] = held

    def _delete_entry(self, key: bytes) -> None:
        if key in self._runs_of:
            del self._entries[self._programs.key(key)]
            self._release(self._runs_of.pop(key))

    def _fill(self, into: Any, audience: Audience) -> list[_Run]:
        """Fills a ``struct audience``. Returns the run that it now holds, if any."""
        receivers, fallback, into.has_stream, into.warming, into.hot = audience
        if not receivers:
            into.fallback = fallback or 0
            return []
        run = self._runs.get(receivers) or self._new_run(receivers)
        if not run:
            into.fallback = Fallback.TABLE_FULL
            return []
        run.users += 1
        for name, value in run.fields.items():
            setattr(into, name, value)
        return [run]

    def _new_run(self, receivers: Receivers) -> _Run | None:
        first = self._arena.take(len(receivers))
        if first is None:
            return None
        sizes = collections.Counter(receiver.queue for receiver in receivers if receiver.queue)
        members = [receiver for receiver in receivers if sizes[receiver.queue] > 1]
        for index, receiver in enumerate(receivers):
            slot, size = self._slots[first + index], sizes[receiver.queue]
            slot.sid, slot.client, slot.counter_slot = (
                receiver.sid,
                receiver.client,
                receiver.counter_slot,
            )
            ctypes.memmove(slot.addresses, receiver.addresses, len(receiver.addresses))
            slot.port = socket.htons(receiver.port)
            slot.device, slot.wire, slot.vlan, _, slot.macs[:] = receiver.hop
            # A group's members are neighbours, so their indexes differ modulo its size.
            slot.group_size, slot.group_index = (size, index % size) if size > 1 else (0, 0)
        # A run is made anew at each change, and its first member should not always begin.
        self._slots[first].turn = random.getrandbits(16)
        fields = {
            "first": first,
            "count": len(receivers),
            "max_frame": min(receiver.max_frame for receiver in receivers),
            "six": receivers[0].six,
            "has_groups": bool(members),
            "has_no_echo_member": not all(member.echo for member in members),
        }
        run = self._runs[receivers] = _Run(receivers, first, fields)
        return run

    def _release(self, held: list[_Run]) -> None:
        for run in held:
            run.users -= 1
            if not run.users:
                del self._runs[run.receivers]
                self._arena.retire(run.first, len(run.receivers))
