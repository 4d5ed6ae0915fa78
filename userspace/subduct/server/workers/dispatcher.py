"""Gives each connection its id, and passes each event from the core to that id's handler."""

import asyncio
import itertools
from collections.abc import Callable

from subduct.core import events
from subduct.core.control.worker import Worker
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
        self._snapshots: dict[int, asyncio.Future[events.Snapshot]] = {}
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
        with self.pool.corked:
            for event in self._router.take_client_events():
                if type(event) is events.Closed:
                    self._handlers.pop(event.client)(event)
                elif isinstance(event, events.FenceRaised):
                    self._lower_fence(event)
                elif isinstance(event, events.Snapshot):
                    if not (answer := self._snapshots.pop(event.serial)).cancelled():
                        answer.set_result(event)
                else:
                    self._handlers[event.client](event)

    async def snapshot(
        self, client: int = 0, *, subscriptions: bool = False
    ) -> list[events.ConnectionStats]:
        """The statistics of one client or route, or with 0 of every connection in the core."""
        if client and subscriptions:
            return await self._list_in_parts(client)
        workers = [self.pool.worker_of(client)] if client else self.pool.workers
        answers = await asyncio.gather(
            *(self._ask(each, client, subscriptions) for each in workers)
        )
        return [stats for answer in answers for stats in read_connections(answer.stats)]

    async def sync_workers(self) -> None:
        """Returns once every worker has obeyed all earlier commands, and begun a turn since."""
        for _ in range(2):
            await asyncio.gather(*(self._ask(each, MAX_ID, False) for each in self.pool.workers))

    async def _list_in_parts(self, client: int) -> list[events.ConnectionStats]:
        """The worker serves its connections between the parts."""
        worker = self.pool.worker_of(client)
        answers = [await self._ask(worker, client, True)]
        for part in range(1, answers[0].parts):
            answers.append(await self._ask(worker, client, True, part, answers[0].parts))
        parts = [stats for answer in answers for stats in read_connections(answer.stats)]
        if len(parts) < len(answers):  # It has closed.
            return []
        count = sum(each.subscriptions for each in parts)
        listing = b"".join(each.listing for each in parts)
        return [parts[0]._replace(subscriptions=count, listing=listing)]

    def _ask(
        self, worker: Worker, client: int, subscriptions: bool, part: int = 0, parts: int = 0
    ) -> asyncio.Future[events.Snapshot]:
        serial = next(self._serials)
        self._snapshots[serial] = asyncio.get_running_loop().create_future()
        worker.snapshot(serial, client, subscriptions, part, parts)
        return self._snapshots[serial]
