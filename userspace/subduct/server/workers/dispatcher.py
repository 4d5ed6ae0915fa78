"""Gives each connection its id, and passes each event from the core to that id's handler."""

import asyncio
import itertools
from collections.abc import Callable

from subduct.core import events
from subduct.core.router.router import Router
from subduct.core.shard.snapshot import read_connections
from subduct.server.workers.pool import WorkerPool

MAX_ID = 0xFFFFFFFF

Handler = Callable[[events.ConnectionEvent], None]
LowerFence = Callable[[events.FenceRaised], None]


class EventDispatcher:
    def __init__(self, router: Router, pool: WorkerPool, lower_fence: LowerFence) -> None:
        self._router, self.pool, self._lower_fence = router, pool, lower_fence
        self._handlers: dict[int, Handler] = {}
        self._last_id = 0
        self._snapshots: dict[int, asyncio.Future[bytes]] = {}
        self._serials = itertools.count()

    def register(self, handler: Handler) -> int:
        """Returns a new id, which is in use until its ``Closed`` event or ``release``."""
        while True:
            self._last_id = self._last_id % MAX_ID + 1
            if self._last_id not in self._handlers:
                self._handlers[self._last_id] = handler
                return self._last_id

    def release(self, client: int) -> None:
        """Frees the id of a connection that never reached the core."""
        del self._handlers[client]

    def dispatch(self) -> None:
        for event in self._router.take_client_events():
            match event:
                case events.FenceRaised():
                    self._lower_fence(event)
                case events.Snapshot(serial, stats):
                    if not (answer := self._snapshots.pop(serial)).cancelled():
                        answer.set_result(stats)
                case events.Closed(client):
                    self._handlers.pop(client)(event)
                case _:
                    self._handlers[event.client](event)

    async def snapshot(
        self, client: int = 0, *, subscriptions: bool = False
    ) -> list[events.ConnectionStats]:
        """The statistics of one client or route, or with 0 of every connection in the core."""
        return [
            stats
            for packed in await self._ask_workers(client, subscriptions)
            for stats in read_connections(packed)
        ]

    async def sync_workers(self) -> None:
        """Returns once every worker has obeyed all earlier commands, and begun a turn since."""
        for _ in range(2):
            await self._ask_workers(MAX_ID, False)

    async def _ask_workers(self, client: int, subscriptions: bool) -> list[bytes]:
        answers = []
        for worker in self.pool.workers:
            serial = next(self._serials)
            self._snapshots[serial] = asyncio.get_running_loop().create_future()
            answers.append(self._snapshots[serial])
            worker.snapshot(serial, client, subscriptions)
        return await asyncio.gather(*answers)
