"""Writes the sessions to their map, and their publish rules to the table."""

import collections
import contextlib
import ctypes
import socket
import time
import zlib
from collections.abc import Mapping
from typing import Any

from subduct_kernel.loader.programs import Programs, split_secret
from subduct_kernel.loader.segments import Segments
from subduct_kernel.table.sessions import MAX_PAYLOAD, PublishRules, Session
from subduct_kernel.table.trie import NO_PERMISSIONS

FIRST_PAUSE_S, MAX_PAUSE_S = 0.25, 8.0  # between tries for the sessions that found no room


class SessionWriter:
    """Sessions that have the same publish rules share a role, which is their root in the table."""

    def __init__(self, programs: Programs, segments: Segments) -> None:
        self._map, self._new_value = programs.maps["sessions"], programs.value_type("sessions")
        self._segments = segments
        self._roles = {PublishRules(): 0}
        self._references = collections.Counter({PublishRules(): 1})
        self._rules_of: dict[int, PublishRules] = {}
        self._waiting: dict[int, Session] = {}  # The map lacks them, or the table their rules.
        self._pause_s, self._due_at = FIRST_PAUSE_S, 0.0

    def __len__(self) -> int:
        return len(self._rules_of)

    @property
    def timeout_s(self) -> float | None:
        """How long ``write`` can wait if nothing changes."""
        return max(0, self._due_at - time.monotonic()) if self._waiting else None

    def write(self, changes: Mapping[int, Session | None]) -> None:
        """Now and then, it also tries again for the sessions that found no room."""
        was_waiting = bool(self._waiting)
        self._write(changes)
        if not was_waiting:
            self._pause_s = FIRST_PAUSE_S
        elif self.timeout_s == 0:
            self._retry()
            self._pause_s = min(2 * self._pause_s, MAX_PAUSE_S)
        else:
            return
        self._due_at = time.monotonic() + self._pause_s

    def _retry(self) -> None:
        if self._segments.table.missing:  # Every frame goes up until those have their room.
            return
        for rules, role in self._roles.items():
            if role == NO_PERMISSIONS:
                self._roles[rules] = self._add_role(rules)
        self._write(dict(self._waiting))

    def _write(self, changes: Mapping[int, Session | None]) -> None:
        for client, session in changes.items():
            self._waiting.pop(client, None)
            old_rules = self._rules_of.pop(client, None)
            if session:
                self._try_write(client, session)
            if client not in self._rules_of:
                self._map.delete(client)
            if old_rules:  # Last, so that no session in the map has a role that is gone.
                self._release(old_rules)

    def _try_write(self, client: int, session: Session) -> None:
        """If the map has no room, the client's frames go up."""
        rules = session.peer.rules
        role = self._acquire(rules)
        with contextlib.suppress(OSError):
            if account := self._account_root(session.peer.account):
                self._map.write(client, self._value(client, session, account, role))
                self._rules_of[client] = rules
        if client not in self._rules_of or role == NO_PERMISSIONS:
            self._waiting[client] = session
        if client not in self._rules_of:
            self._release(rules)

    def _account_root(self, account: int) -> int | None:
        while not (root := self._segments.table.account_root(account)) and self._segments.grow():
            pass
        return root

    def _value(self, client: int, session: Session, account: int, role: int) -> Any:
        peer, hop = session
        value = self._new_value(
            client=client,
            account=account,
            role=role,
            counter_slot=peer.counter_slot,
            stream=peer.stream,
            max_frame=session.max_frame,
            max_payload=min(peer.max_payload, MAX_PAYLOAD),
            is_ipv6=peer.address.version == 6,
            echo=peer.echo,
            token=peer.token,
            features=peer.features,
        )
        value.secret_low, value.secret_high = split_secret(peer.secret)
        path, addresses = value.path, peer.local_address.packed + peer.address.packed
        path.port = socket.htons(peer.port)
        path.flow_hash = zlib.crc32(addresses + peer.port.to_bytes(2)) or 1
        path.egress_ifindex, path.hook_ifindex, path.vlan = hop[:3]
        ctypes.memmove(path.addresses, addresses, len(addresses))
        ctypes.memmove(path.macs, hop.macs, len(hop.macs))
        return value

    def _acquire(self, rules: PublishRules) -> int:
        if rules not in self._roles:
            self._roles[rules] = self._add_role(rules)
        self._references[rules] += 1
        return self._roles[rules]

    def _add_role(self, rules: PublishRules) -> int:
        """If the table cannot take the rules, userspace judges all that the sessions publish."""
        while not (role := self._segments.table.add_role(*rules)):
            if not self._segments.grow():
                return NO_PERMISSIONS
        return role

    def _release(self, rules: PublishRules) -> None:
        self._references[rules] -= 1
        if not self._references[rules]:
            del self._references[rules]
            self._segments.table.remove_role(self._roles.pop(rules))
