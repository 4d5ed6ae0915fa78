"""Writes sessions, and the rights of their roles, into the BPF maps."""

import contextlib
import ctypes
import itertools
import socket
from dataclasses import dataclass, field
from typing import Any

from subduct_kernel.loader.programs import Programs, split_secret, store
from subduct_kernel.table.interest import Peer
from subduct_kernel.table.permissions import PublishRules, compile_rights
from subduct_kernel.table.receivers import Hop


@dataclass(slots=True)
class _Role:
    """Stands for the sessions that have the same rules."""

    rules: PublishRules
    number: int
    keys: list[Any] = field(default_factory=list)
    users: int = 0


class Sessions:
    def __init__(self, programs: Programs) -> None:
        self._sessions, self._rights = programs.maps[b"sessions"], programs.maps[b"rights"]
        self._roles = {PublishRules(): _Role(PublishRules(), 0, users=1)}
        self._role_of: dict[int, _Role] = {}
        self._numbers = itertools.count(1)  # A running program may still hold an old one.

    def __len__(self) -> int:
        return len(self._role_of)

    def write(self, client: int, session: tuple[Peer, Hop] | None) -> None:
        key, before = self._sessions.Key(client), self._role_of.pop(client, None)
        if session:
            role = self._take_role(session[0].rules)
            if store(self._sessions, key, self._value(*session, role)):  # If not, its frames go up.
                self._role_of[client] = role
            else:
                self._release(role)
        if client not in self._role_of:
            with contextlib.suppress(KeyError):
                del self._sessions[key]
        if before:
            self._release(before)

    def _value(self, peer: Peer, hop: Hop, role: _Role) -> Any:
        value = self._sessions.Leaf(
            role=role.number,
            counter_slot=peer.counter_slot,
            wire=hop.wire,
            vlan=hop.vlan,
            port=socket.htons(peer.port),
            six=peer.address.version == 6,
            echo=peer.echo,
        )
        value.secret_low, value.secret_high = split_secret(peer.secret)
        addresses = peer.address.packed + peer.local_address.packed
        ctypes.memmove(value.addresses, addresses, len(addresses))
        return value

    def _take_role(self, rules: PublishRules) -> _Role:
        if rules not in self._roles:
            self._roles[rules] = _Role(rules, next(self._numbers))
            self._write_rights(self._roles[rules])
        self._roles[rules].users += 1
        return self._roles[rules]

    def _write_rights(self, role: _Role) -> None:
        """The longest keys are written first and deleted last. So if some are missing, as when the
        map is full, a subject finds its own entry or none, and never a shorter one's answer."""
        entries = compile_rights(role.rules)
        for text in sorted(entries, key=len, reverse=True):
            key = self._rights.Key(8 * (4 + len(text)), role.number)
            ctypes.memmove(key.text, text, len(text))
            if not store(self._rights, key, self._rights.Leaf(entries[text])):
                return
            role.keys.append(key)

    def _release(self, role: _Role) -> None:
        role.users -= 1
        if not role.users:
            del self._roles[role.rules]
            for key in reversed(role.keys):
                del self._rights[key]
