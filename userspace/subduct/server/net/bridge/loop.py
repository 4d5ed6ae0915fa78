"""The bridge's thread: waits on the sockets of all tunnels, and gives each its turn."""

import collections
import math
import os
import select
import threading
import time
from collections.abc import Callable

from subduct.server.base.logs import log
from subduct.server.net.bridge.layer import CHUNK_BYTES
from subduct.server.net.bridge.tunnel import BufferedSocket, Tunnel

DRAIN_S = 1.0
TICK_S = 0.01
"""The tunnels' timers are checked no more often than this."""


class BridgeLoop:
    """It uses epoll itself, since asyncio cannot see a socket close without also reading it."""

    def __init__(self) -> None:
        self._epoll = select.epoll()
        self._eventfd = os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC)
        self._epoll.register(self._eventfd, select.EPOLLIN)
        self._lock = threading.Lock()
        self._is_open = True
        self._new_tunnels = collections.deque[Tunnel]()
        self._tunnels: dict[int, Tunnel] = {}
        """Each tunnel is listed under the descriptors of both its sockets."""
        self._timed: set[Tunnel] = set()
        self._next_timer_at = math.inf
        self._buffer = memoryview(bytearray(CHUNK_BYTES))

    def add(self, tunnel: Tunnel) -> bool:
        """May be called from any thread. Returns False if the loop has been stopped."""
        with self._lock:
            if self._is_open:
                self._new_tunnels.append(tunnel)
                os.eventfd_write(self._eventfd, 1)
            return self._is_open

    def stop(self) -> None:
        """May be called from any thread."""
        with self._lock:
            if self._is_open:
                self._is_open = False
                os.eventfd_write(self._eventfd, 1)

    def run(self) -> None:
        try:
            while self._is_open:
                self._turn(self._next_timer_at)
            self._drain()
        finally:
            self.stop()
            for tunnel in {*self._tunnels.values(), *self._new_tunnels}:
                tunnel.abort("the server is shutting down")
                self._remove(tunnel)
            self._epoll.close()
            os.close(self._eventfd)

    def _drain(self) -> None:
        deadline = time.monotonic() + DRAIN_S
        for tunnel in set(self._tunnels.values()):
            self._step(tunnel, tunnel.begin_shutdown)
        while self._tunnels and (now := time.monotonic()) < deadline:
            self._turn(now + TICK_S)
            for tunnel in set(self._tunnels.values()):
                if tunnel.is_delivered():
                    self._remove(tunnel)

    def _turn(self, until: float) -> None:
        wait_s = None if until == math.inf else max(0, until - time.monotonic())
        was_woken = False
        for descriptor, events in self._epoll.poll(wait_s):
            if tunnel := self._tunnels.get(descriptor):
                is_peer = descriptor == tunnel.peer.socket.fileno()
                action = tunnel.on_peer if is_peer else tunnel.on_core
                self._step(tunnel, action, events, self._buffer)
            else:
                was_woken |= descriptor == self._eventfd
        # This comes last, since a new tunnel may reuse a descriptor that had an event in this turn.
        if was_woken:
            self._add_new_tunnels()
        if self._next_timer_at != math.inf and (now := time.monotonic()) >= self._next_timer_at:
            self._run_timers(now)

    def _add_new_tunnels(self) -> None:
        os.eventfd_read(self._eventfd)
        while self._new_tunnels:
            tunnel = self._new_tunnels.popleft()
            for side in (tunnel.peer, tunnel.core):
                self._tunnels[side.socket.fileno()] = tunnel
            self._step(tunnel, tunnel.begin if self._is_open else tunnel.begin_shutdown)

    def _run_timers(self, now: float) -> None:
        self._next_timer_at = math.inf
        for tunnel in list(self._timed):
            if tunnel.timer_at is None:
                self._timed.remove(tunnel)
            elif tunnel.timer_at <= now:
                self._step(tunnel, tunnel.on_timer, now)
            else:
                self._next_timer_at = min(self._next_timer_at, tunnel.timer_at)
        self._next_timer_at = max(self._next_timer_at, now + TICK_S)

    def _step(self, tunnel: Tunnel, action: Callable[..., None], *arguments: object) -> None:
        try:
            action(*arguments)
            if not tunnel.is_done:
                self._watch(tunnel.peer, tunnel.peer_poll_events())
                self._watch(tunnel.core, tunnel.core_poll_events())
        except Exception as error:
            # Whatever one connection provokes, the others go on.
            log.error("Dropping a wrapped connection: %r", error)
            tunnel.abort(repr(error))
        if tunnel.is_done:
            self._remove(tunnel)
        elif tunnel.timer_at is not None:
            self._timed.add(tunnel)
            self._next_timer_at = min(self._next_timer_at, tunnel.timer_at)

    def _watch(self, side: BufferedSocket, wanted: int) -> None:
        if wanted == side.watched:
            return
        # A socket that has hung up is reported even if nothing is asked of it.
        if not wanted:
            self._epoll.unregister(side.socket)
        elif side.watched:
            self._epoll.modify(side.socket, wanted)
        else:
            self._epoll.register(side.socket, wanted)
        side.watched = wanted

    def _remove(self, tunnel: Tunnel) -> None:
        self._timed.discard(tunnel)
        for side in (tunnel.peer, tunnel.core):
            self._watch(side, 0)
            self._tunnels.pop(side.socket.fileno(), None)
            side.socket.close()
