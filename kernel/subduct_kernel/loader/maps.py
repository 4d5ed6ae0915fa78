"""Writes the compiled table into the BPF maps: entries and their receivers, then sessions and their
permissions. ``bpf/maps.h`` defines the structs, and bcc makes ctypes classes of them."""

import collections
import contextlib
import ctypes
import functools
import itertools
import operator
import random
import socket
from dataclasses import dataclass, field
from typing import Any

from subduct_kernel.layout import Fallback
from subduct_kernel.loader.allocator import SlotAllocator
from subduct_kernel.loader.programs import Programs, mmap_array, split_secret
from subduct_kernel.table.compiler import Entry
from subduct_kernel.table.interest import Changes, Peer
from subduct_kernel.table.permissions import PublishRules, compile_permissions
from subduct_kernel.table.receivers import Hop, Receiver, ReceiverSet


def _try_update(table: Any, key: Any, value: Any) -> bool:
    try:
        table[key] = value
    except Exception:  # bcc raises nothing narrower when a map is full or memory is short.
        return False
    return True


def _set_path(slot: Any, addresses: bytes, port: int, hop: Hop) -> None:
    """Fills the fields of a ``struct receiver`` that address a packet."""
    ctypes.memmove(slot.addresses, addresses, len(addresses))
    slot.port = socket.htons(port)
    slot.egress_ifindex, slot.hook_ifindex, slot.vlan = hop[:3]
    ctypes.memmove(slot.macs, hop.macs, len(hop.macs))


@dataclass(slots=True)
class _SlotRange:
    """A part of the ``receivers`` array. Entries that have the same receivers share it."""

    receivers: tuple[Receiver, ...]
    fields: dict[str, int]  # of a `struct receiver_set` that points at it
    references: int = 0


class TableWriter:
    def __init__(self, programs: Programs) -> None:
        self._programs = programs
        self._sessions, self._entries = _SessionWriter(programs), programs.bpf[b"entries"]
        receivers = programs.bpf[b"receivers"]
        self._slots = (receivers.Leaf * len(receivers)).from_buffer(mmap_array(receivers))
        self._allocator = SlotAllocator(len(receivers), programs.wait_for_grace_period)
        self._ranges: dict[tuple[Receiver, ...], _SlotRange] = {}
        self._ranges_of: dict[bytes, list[_SlotRange]] = {}  # Has every key that is in the map.
        self._unwritten: dict[bytes, Entry] = {}  # The map had no room for these.
        self._without_slots: dict[bytes, Entry] = {}  # These are in the map, but fall back.

    @property
    def sizes(self) -> dict[str, int]:
        return {
            "entries": len(self._ranges_of),
            "receiver_sets": len(self._ranges),
            "sessions": len(self._sessions),
        }

    def lacks_room_for(self, key: bytes | None) -> bool:
        return bool(self._unwritten) or key in self._without_slots

    def write(self, changes: Changes) -> None:
        for client, session in changes.sessions.items():
            self._sessions.write(client, session)
        for key, entry in changes.entries.changes:
            self._unwritten.pop(key, None)
            self._without_slots.pop(key, None)
            if entry is not None:
                self._write_entry(key, entry)
            elif key in self._ranges_of:
                del self._entries[self._programs.key(key)]
                self._release(self._ranges_of.pop(key))
        if changes.entries.changes:
            self._retry(self._unwritten)
            if self._without_slots:
                self._allocator.reclaim()
                self._retry(self._without_slots)
            self._programs.configure(table_full=bool(self._unwritten))

    def _retry(self, waiting: dict[bytes, Entry]) -> None:
        """Writes entries that lacked room earlier, and stops at the first that still does."""
        while waiting:
            key, entry = waiting.popitem()
            self._write_entry(key, entry)
            if key in waiting:
                break

    def _write_entry(self, key: bytes, entry: Entry) -> None:
        value = self._entries.Leaf(entry.tokens)
        held = self._fill(value.exact, entry.exact) + self._fill(value.deeper, entry.deeper)
        if not _try_update(self._entries, self._programs.key(key), value):
            # The entry's subjects would find a shorter key and a wrong answer, so all fall back.
            self._programs.configure(table_full=True)
            self._unwritten[key] = entry
            self._release(held)
            return
        if len(held) < bool(entry.exact.receivers) + bool(entry.deeper.receivers):
            self._without_slots[key] = entry
        self._release(self._ranges_of.get(key, []))
        self._ranges_of[key] = held

    def _fill(self, into: Any, receiver_set: ReceiverSet) -> list[_SlotRange]:
        """Fills a ``struct receiver_set``. Returns the range that it now refers to, if any."""
        receivers, fallback, into.has_stream, into.approximate, into.hot = receiver_set
        if not receivers:
            into.fallback = fallback or 0
            return []
        slots = self._ranges.get(receivers) or self._write_receivers(receivers)
        if not slots:
            into.fallback = Fallback.TABLE_FULL
            return []
        slots.references += 1
        for name, value in slots.fields.items():
            setattr(into, name, value)
        return [slots]

    def _write_receivers(self, receivers: tuple[Receiver, ...]) -> _SlotRange | None:
        first = self._allocator.allocate(len(receivers))
        if first is None:
            return None
        sizes = collections.Counter(receiver.queue for receiver in receivers if receiver.queue)
        members = [receiver for receiver in receivers if sizes[receiver.queue] > 1]
        for index, receiver in enumerate(receivers):
            slot, size = self._slots[first + index], sizes[receiver.queue]
            slot.sid, slot.client = receiver.sid, receiver.client
            slot.counter_slot, slot.since_ns = receiver.counter_slot, receiver.since_ns
            _set_path(slot, receiver.addresses, receiver.port, receiver.hop)
            slot.features, later = receiver.features, len(receivers) - 1 - index
            is_in_last_group = receiver.queue and receiver.queue == receivers[-1].queue
            slot.later_members = later if is_in_last_group or not later else 0xFFFF
            # A queue group's members are adjacent, so their indexes differ modulo its size.
            slot.group_size, slot.group_index = (size, index % size) if size > 1 else (0, 0)
        # Each change writes a new range, so a fixed start would favour a group's first member.
        self._slots[first].round_robin = random.getrandbits(16)
        fields = {
            "first": first,
            "count": len(receivers),
            "max_frame": min(receiver.max_frame for receiver in receivers),
            "is_ipv6": receivers[0].is_ipv6,
            "has_groups": bool(members),
            "features": functools.reduce(operator.and_, (each.features for each in receivers)),
            "has_no_echo_member": not all(member.echo for member in members),
        }
        return self._ranges.setdefault(receivers, _SlotRange(receivers, fields))

    def _release(self, held: list[_SlotRange]) -> None:
        for slots in held:
            slots.references -= 1
            if not slots.references:
                del self._ranges[slots.receivers]
                self._allocator.retire(slots.fields["first"], len(slots.receivers))


@dataclass(slots=True)
class _Role:
    """Sessions that have the same publish rules share a role, and its keys in ``permissions``."""

    rules: PublishRules
    number: int
    keys: list[Any] = field(default_factory=list)
    references: int = 0


class _SessionWriter:
    def __init__(self, programs: Programs) -> None:
        self._sessions, self._permissions = programs.bpf[b"sessions"], programs.bpf[b"permissions"]
        self._roles = {PublishRules(): _Role(PublishRules(), 0, references=1)}
        self._role_of: dict[int, _Role] = {}
        self._numbers = itertools.count(1)  # Never reused: a running program may hold an old one.

    def __len__(self) -> int:
        return len(self._role_of)

    def write(self, client: int, session: tuple[Peer, Hop] | None) -> None:
        """Writes a session, or deletes it. If the map has no room, the client's frames go up."""
        key, old_role = self._sessions.Key(client), self._role_of.pop(client, None)
        if session:
            role = self._acquire(session[0].rules)
            if _try_update(self._sessions, key, self._value(*session, role)):
                self._role_of[client] = role
            else:
                self._release(role)
        if client not in self._role_of:
            with contextlib.suppress(KeyError):
                del self._sessions[key]
        if old_role:
            self._release(old_role)

    def _value(self, peer: Peer, hop: Hop, role: _Role) -> Any:
        value = self._sessions.Leaf(
            role=role.number,
            counter_slot=peer.counter_slot,
            hook_ifindex=hop.hook_ifindex,
            vlan=hop.vlan,
            port=socket.htons(peer.port),
            is_ipv6=peer.address.version == 6,
            echo=peer.echo,
            token=peer.token,
        )
        value.self.features = peer.features
        _set_path(value.self, peer.local_address.packed + peer.address.packed, peer.port, hop)
        value.secret_low, value.secret_high = split_secret(peer.secret)
        addresses = peer.address.packed + peer.local_address.packed
        ctypes.memmove(value.addresses, addresses, len(addresses))
        return value

    def _acquire(self, rules: PublishRules) -> _Role:
        if rules not in self._roles:
            self._roles[rules] = _Role(rules, next(self._numbers))
            self._write_permissions(self._roles[rules])
        self._roles[rules].references += 1
        return self._roles[rules]

    def _write_permissions(self, role: _Role) -> None:
        """The longest keys are written first and deleted last. So if some are missing, as when the
        map is full, a subject finds its own entry or none, and never a shorter key's answer."""
        entries, table = compile_permissions(role.rules), self._permissions
        for text in sorted(entries, key=len, reverse=True):
            key = table.Key(8 * (table.Key.role.size + len(text)), role.number)
            ctypes.memmove(key.text, text, len(text))
            if not _try_update(table, key, table.Leaf(entries[text])):
                return
            role.keys.append(key)

    def _release(self, role: _Role) -> None:
        role.references -= 1
        if not role.references:
            del self._roles[role.rules]
            for key in reversed(role.keys):
                del self._permissions[key]
