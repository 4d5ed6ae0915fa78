"""Discovery: how a service's members announce themselves, and how others find them."""

import asyncio
import contextlib
import json
import math
import time
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass, field
from typing import TypeGuard

from subduct.client import Client, InvalidError, NoRespondersError, Subscription
from subduct.client.connection.waiting import Condition, cancel, try_for
from subduct.client.logs import log
from subduct.client.patterns.calls import service_subject
from subduct.client.patterns.closable import Closable
from subduct.errors import SubductError

MAX_RECORD_BYTES = 4096
MAX_TTL_S = 3600
# A member outlives two lost heartbeats, and a third that is late.
HEARTBEATS_PER_TTL = 3.5
DEREGISTER_TIMEOUT_S = 1.0
MAX_MEMBERS = 16_384
# The least time between two searches of the whole table for expired members.
MIN_SWEEP_INTERVAL_S = 0.05


@dataclass(frozen=True)
class Member:
    name: str
    """The service's name."""
    id: str
    metadata: Mapping[str, str] = field(hash=False)


def _encode_record(member: Member, ttl_s: float) -> bytes:
    """Encodes a heartbeat. A ``ttl_s`` of 0 says that the member is leaving."""
    if not _is_str_dict(member.metadata):
        raise InvalidError("the metadata has a key or a value that is not text; convert it")
    fields = {"name": member.name, "id": member.id, "ttl": ttl_s, "metadata": dict(member.metadata)}
    record = json.dumps(fields, separators=(",", ":")).encode()
    if len(record) > MAX_RECORD_BYTES:
        raise InvalidError(
            f"the name and metadata take {len(record)} bytes; shorten them to {MAX_RECORD_BYTES}"
        )
    return record


def _decode_record(record: bytes) -> tuple[Member, float] | None:
    """The member and the seconds for which it counts as alive, or None for anything else."""
    try:
        fields = json.loads(record) if len(record) <= MAX_RECORD_BYTES else None
    except (ValueError, RecursionError):
        return None
    match fields:
        case {"name": str(name), "id": str(identity), "ttl": int(ttl) | float(ttl), **rest}:
            metadata = rest.get("metadata", {})
            if ttl >= 0 and _is_str_dict(metadata):
                return Member(name, identity, metadata), min(ttl, MAX_TTL_S)
    return None


def _is_str_dict(table: object) -> TypeGuard[dict[str, str]]:
    return isinstance(table, dict) and all(
        isinstance(x, str) for pair in table.items() for x in pair
    )


class Announcer:
    """Sends one member's heartbeats, and answers the pings of those who look for it."""

    def __init__(self, client: Client, member: Member, interval_s: float) -> None:
        self._client = client
        self._interval_s = interval_s
        self._subject = service_subject("alive", member.name)
        self._record = _encode_record(member, interval_s * HEARTBEATS_PER_TTL)
        self._last_record = _encode_record(member, 0)

    async def send_heartbeats(self) -> None:
        while True:
            await self._client.publish(self._subject, self._record)
            await asyncio.sleep(self._interval_s)

    async def on_pings(self, pings: Subscription) -> None:
        async for ping in pings:
            with contextlib.suppress(InvalidError):  # The sender chose the reply subject.
                if ping.reply:
                    await ping.respond(self._record)
                else:
                    await self._client.publish(self._subject, self._record)

    async def deregister(self) -> None:
        self._record = self._last_record
        async with try_for(DEREGISTER_TIMEOUT_S, SubductError):
            await self._client.publish(self._subject, self._last_record)


async def discover(client: Client, name: str | None = None, timeout: float = 0.5) -> list[Member]:
    """The members of one service, or of all, that answer within ``timeout`` seconds."""
    table = _MemberTable(name)
    with contextlib.suppress(NoRespondersError):
        async for response in await client.survey(service_subject("ping", name), b"", timeout):
            table.update(response.data)
    return table.members


async def watch(client: Client, name: str | None = None) -> "Directory":
    """Follows the members of one service, or of all."""
    subject = service_subject("alive", name)
    heartbeats = await client.subscribe(subject if name else f"{subject}.>", confirm=True)
    try:
        # With no reply subject, members answer with an immediate heartbeat.
        await client.publish(service_subject("ping", name))
    except BaseException:
        await heartbeats.unsubscribe()
        raise
    return Directory(name, heartbeats)


class _MemberTable:
    def __init__(self, name: str | None) -> None:
        self.version = 0
        self.next_expiry = math.inf
        self._name = name
        self._entries: dict[tuple[str, str], tuple[Member, float]] = {}
        self._overflowed = False

    @property
    def members(self) -> list[Member]:
        return [self._entries[key][0] for key in sorted(self._entries)]

    def update(self, record: bytes) -> None:
        if not (decoded := _decode_record(record)) or self._name not in (None, decoded[0].name):
            return
        member, ttl_s = decoded
        key = member.name, member.id
        known = self._entries.get(key)
        if not ttl_s:
            self.version += self._entries.pop(key, None) is not None
        elif known or len(self._entries) < MAX_MEMBERS:
            expiry = time.monotonic() + ttl_s
            self._entries[key] = member, expiry
            self.next_expiry = min(self.next_expiry, expiry)
            self.version += not known or known[0] != member
        elif not self._overflowed:
            self._overflowed = True
            log.warning("Ignoring members beyond the first %d", MAX_MEMBERS)

    def expire(self) -> None:
        if (now := time.monotonic()) < self.next_expiry:
            return
        alive = {key: entry for key, entry in self._entries.items() if entry[1] > now}
        self.version += len(alive) < len(self._entries)
        self._entries = alive
        soonest = min((expiry for _, expiry in alive.values()), default=math.inf)
        self.next_expiry = max(soonest, now + MIN_SWEEP_INTERVAL_S)


class Directory(Closable):
    """Made by ``watch``. Iteration yields the members now, and again after each change."""

    def __init__(self, name: str | None, heartbeats: Subscription) -> None:
        self._table = _MemberTable(name)
        self._heartbeats = heartbeats
        self._condition = Condition()
        self._ended = False
        self._task = asyncio.create_task(self._run())

    @property
    def members(self) -> list[Member]:
        """Those that have not expired, by name and id. Raises if the directory has failed."""
        self._condition.check()
        self._table.expire()
        return self._table.members

    async def close(self) -> None:
        await self._heartbeats.unsubscribe()
        self._ended = True
        self._condition.notify()
        await cancel([self._task])

    async def __aiter__(self) -> AsyncIterator[list[Member]]:
        while not self._ended:
            members = self.members
            seen = self._table.version
            yield members
            await self._change_from(seen)

    async def _change_from(self, version: int) -> None:
        await self._condition.wait_for(lambda: self._ended or self._table.version != version)

    async def _run(self) -> None:
        table = self._table
        try:
            while True:
                async with try_for(min(table.next_expiry - time.monotonic(), 60)):
                    table.update((await anext(self._heartbeats)).data)
                table.expire()
                self._condition.notify()
        except StopAsyncIteration:
            self._ended = True
            self._condition.notify()
        except SubductError as error:
            self._condition.fail(error)
