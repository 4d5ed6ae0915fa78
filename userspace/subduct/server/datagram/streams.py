"""Gives plain TCP clients to the kernel, for cut-through."""

import asyncio
import contextlib
import functools
import os
import socket
import time
from dataclasses import dataclass

from subduct import frame
from subduct.core.policy import Rules
from subduct.errors import SubductError
from subduct.hosts import IpAddress, unmapped
from subduct.server.base.deadlines import Deadlines
from subduct.server.base.logs import log
from subduct.server.datagram.offloader import Offloader
from subduct.server.datagram.sessions import rules_for_kernel
from subduct.server.net.sockets import Endpoints
from subduct.server.workers.pool import WorkerPool
from subduct_kernel.table.sessions import Peer

# This takes longer than a login. So beyond a few in each period, a client must first last for one.
PERIOD_S, AT_ONCE_PER_PERIOD = 0.1, 8
RETRY_S = 1.0


@dataclass(eq=False)
class Stream:
    client: int
    fd: int
    address: tuple[IpAddress, int]
    sent_bytes: int
    """That the control plane wrote, before the worker had the socket."""
    publish_rules: Rules
    account: int
    is_open: bool = True


class Streams:
    def __init__(self, pool: WorkerPool, offloader: Offloader) -> None:
        self._pool, self._offloader = pool, offloader
        self._later = Deadlines[Stream](self._tell_kernel)
        self._period_ends, self._at_once_left = 0.0, 0
        self._has_warned = False
        self.is_wanted = False
        self.pending = set[Stream]()
        """Those that the kernel is yet to serve, and that have not been tried in vain."""

    def open(self, stream: Stream) -> None:
        self.pending.add(stream)
        if (now := time.monotonic()) > self._period_ends:
            self._period_ends, self._at_once_left = now + PERIOD_S, AT_ONCE_PER_PERIOD
        if self._at_once_left:
            self._at_once_left -= 1
            self._tell_kernel(stream)
        else:
            self._later.start(stream, PERIOD_S)

    def update(self, stream: Stream) -> None:
        rules = rules_for_kernel(stream.publish_rules)
        self._offloader.set_permissions(stream.client, stream.account, rules)

    def close(self, stream: Stream) -> None:
        stream.is_open = False
        if not self._later.cancel(stream):
            self._offloader.remove_session(stream.client)
        self.pending.discard(stream)

    def _tell_kernel(self, stream: Stream) -> None:
        """The worker may have closed the socket, and another may have its number by now."""
        with contextlib.ExitStack() as undo:
            undo.callback(self.pending.discard, stream)
            try:
                undo.callback(os.close, fd := os.dup(stream.fd))
                endpoints = Endpoints.of(fd)
            except OSError:
                self._retry(stream)
                return
            address, local = unmapped(endpoints.peer), unmapped(endpoints.local)
            if endpoints.are_one_host or (address, endpoints.port) != stream.address:
                return
            undo.pop_all()
        peer = Peer(address, endpoints.port, local, frame.new_secret(), endpoints.max_frame, True)
        peer = peer._replace(
            scope=endpoints.scope,
            account=stream.account,
            rules=rules_for_kernel(stream.publish_rules),
        )
        connection = socket.socket(fileno=fd)
        stored = self._offloader.put_stream(stream.client, connection, peer, stream.sent_bytes)
        asyncio.wrap_future(stored).add_done_callback(functools.partial(self._start, stream))

    def _start(self, stream: Stream, stored: asyncio.Future[int | None]) -> None:
        self.pending.discard(stream)
        try:
            slot = stored.result()
        except SubductError as error:
            if stream.is_open and not self._has_warned:
                log.warning("Userspace serves cid:%d, and maybe others: %s", stream.client, error)
                self._has_warned = True
            return
        if slot:
            self._pool.worker_of(stream.client).start_cut_through(stream.client, slot)
        else:
            self._retry(stream)

    def _retry(self, stream: Stream) -> None:
        if stream.is_open:
            self._later.start(stream, RETRY_S)
