"""The serving side of a service: one member's subscriptions, its handlers, and how it leaves."""

import asyncio
import copy
import functools
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from typing import NamedTuple

from subduct.client import Client, ClosedError, InvalidError, Message, Subscription
from subduct.client.connection.waiting import cancel, try_for
from subduct.client.logs import log
from subduct.client.patterns.calls import BUSY, QUEUE, ServiceError, respond_error, service_subject
from subduct.client.patterns.closable import Closable
from subduct.client.patterns.discovery import HEARTBEATS_PER_TTL, MAX_TTL_S, Announcer, Member
from subduct.client.patterns.tunnel import Tunnel, TunnelError, accept
from subduct.client.protocol import subjects
from subduct.client.protocol.settings import check_seconds

OnRequest = Callable[[Message], Awaitable[bytes | None]]
OnBroadcast = Callable[[Message], Awaitable[object]]
OnTunnel = Callable[[Tunnel], Awaitable[object]]
_Job = Callable[[Message], Awaitable[object]]


class _Endpoint(NamedTuple):
    subject: str
    queue: str | None
    consume: Callable[[Subscription], Coroutine[None, None, None]]


async def serve(
    client: Client,
    name: str,
    on_request: OnRequest | None = None,
    *,
    on_broadcast: OnBroadcast | None = None,
    on_tunnel: OnTunnel | None = None,
    concurrency: int = 64,
    heartbeat: float | None = 1.0,
    metadata: Mapping[str, str] | None = None,
) -> "Service":
    """Joins the service ``name``, and returns once its messages are sure to be routed here.

    ``on_request`` returns the answer. Up to ``concurrency`` requests, and as many tunnels, are
    handled at a time, and broadcasts one by one. With no ``heartbeat`` it cannot be discovered.
    """
    subjects.encode_literal(name)
    if concurrency < 1:
        raise InvalidError(f"concurrency cannot be {concurrency!r}; give 1 or more")
    check_seconds("heartbeat", heartbeat)
    if heartbeat and heartbeat * HEARTBEATS_PER_TTL > MAX_TTL_S:
        max_s = int(MAX_TTL_S / HEARTBEATS_PER_TTL)
        raise InvalidError(f"heartbeat cannot be {heartbeat!r}; give at most {max_s} seconds")
    handlers, endpoints = _HandlerPool(client, name, concurrency), []
    if on_request:
        consume = functools.partial(handlers.consume_requests, on_request)
        endpoints.append(_Endpoint(name, QUEUE, consume))
    if on_broadcast:
        consume = functools.partial(handlers.consume_broadcasts, on_broadcast)
        endpoints.append(_Endpoint(service_subject("all", name), None, consume))
    if on_tunnel:
        consume = functools.partial(handlers.consume_tunnels, on_tunnel)
        endpoints.append(_Endpoint(service_subject("tunnel", name), QUEUE, consume))
    member = Member(name, subjects.new_token(), dict(metadata or {}))
    announcer = Announcer(client, member, heartbeat) if heartbeat else None
    if announcer:
        for scope in name, None:
            endpoints.append(_Endpoint(service_subject("ping", scope), None, announcer.on_pings))
    if not endpoints:
        raise InvalidError(f"the service {name!r} would do nothing; give a handler or a heartbeat")
    service = Service(member, handlers, announcer)
    await service._start(client, endpoints)
    return service


class _HandlerPool:
    """Runs a service's handlers: a bounded number at a time, and none able to end the service."""

    def __init__(self, client: Client, name: str, concurrency: int) -> None:
        self.running: set[asyncio.Task[None]] = set()
        self._client = client
        self._name = name
        self._concurrency = concurrency

    async def consume_requests(self, handler: OnRequest, requests: Subscription) -> None:
        slots = asyncio.Semaphore(self._concurrency)
        job = functools.partial(self._handle_request, handler)
        async for request in requests:
            await self._start(job, request, slots)

    async def consume_broadcasts(self, handler: OnBroadcast, broadcasts: Subscription) -> None:
        one_by_one = asyncio.Semaphore()
        async for message in broadcasts:
            await self._start(handler, message, one_by_one)

    async def consume_tunnels(self, handler: OnTunnel, requests: Subscription) -> None:
        slots = asyncio.Semaphore(self._concurrency)
        async for request in requests:
            # A tunnel may last for days, so there is no sense in queueing behind one.
            if slots.locked():
                refusal = ServiceError(f"a member of {self._name!r} has too many tunnels", BUSY)
                await respond_error(request, refusal)
            else:
                await self._start(functools.partial(self._handle_tunnel, handler), request, slots)

    async def _start(self, job: _Job, message: Message, slots: asyncio.Semaphore) -> None:
        await slots.acquire()
        task = asyncio.create_task(self._log_failure(job, message))
        self.running.add(task)
        task.add_done_callback(self.running.discard)
        task.add_done_callback(lambda _: slots.release())

    async def _log_failure(self, job: _Job, message: Message) -> None:
        try:
            await job(message)
        except (TunnelError, ClosedError) as error:
            log.warning("A handler of %r was cut short: %s", self._name, error)
        except Exception:
            log.exception("A handler of %r failed", self._name)

    async def _handle_request(self, handler: OnRequest, request: Message) -> None:
        try:
            result = await handler(request)
            if not isinstance(result, bytes | bytearray | None):
                raise TypeError(f"the handler returned {type(result).__name__}, not bytes or None")
        except ServiceError as error:
            await respond_error(request, error)
            return
        except asyncio.CancelledError:
            if self._client.leg:  # With no connection, this would hold the cancellation up.
                async with try_for(1, ClosedError):
                    await respond_error(request, ServiceError("the handler was stopped"))
            raise
        except Exception as error:
            log.exception("A handler of %r failed", self._name)
            # The exception's text may hold what the caller should not see.
            failure = ServiceError(f"the handler of {self._name!r} raised {type(error).__name__}")
            await respond_error(request, failure)
            return
        try:
            await request.respond(result or b"")
        except InvalidError as error:
            await respond_error(request, ServiceError(f"cannot send the answer: {error}"))

    async def _handle_tunnel(self, handler: OnTunnel, request: Message) -> None:
        if tunnel := await accept(self._client, request):
            async with tunnel:
                await handler(tunnel)


class Service(Closable):
    """Made by ``serve``. It runs until it or its client is closed, or a permission is revoked."""

    def __init__(self, member: Member, handlers: _HandlerPool, announcer: Announcer | None) -> None:
        self.member = member
        """This member, as discovery shows it."""
        self._handlers = handlers
        self._announcer = announcer
        self._subscriptions: list[Subscription] = []
        self._grace_s: asyncio.Future[float] = asyncio.get_running_loop().create_future()
        """Set by ``close``."""
        self._failure: BaseException | None = None

    @property
    def dropped(self) -> int:
        """How many messages were discarded because too many waited for a handler."""
        return sum(subscription.dropped for subscription in self._subscriptions)

    async def wait(self) -> None:
        """Returns when the service has ended, and raises what ended it if that was a failure."""
        await asyncio.wait([self._task])
        if self._failure:
            raise copy.copy(self._failure)

    async def close(self, timeout: float = 5.0) -> None:
        """Leaves the service. Handlers get ``timeout`` seconds to finish, then are cancelled."""
        if not self._grace_s.done():
            self._grace_s.set_result(timeout)
        if asyncio.current_task() in self._handlers.running:
            return  # It would wait for itself.
        try:
            await asyncio.wait([self._task])
        finally:
            await cancel([self._task])

    async def _start(self, client: Client, endpoints: list[_Endpoint]) -> None:
        try:
            for subject, queue, _ in endpoints:
                self._subscriptions.append(await client.subscribe(subject, queue, confirm=True))
        except BaseException:
            await self._unsubscribe()
            raise
        self._task = asyncio.create_task(self._run(endpoints))

    async def _run(self, endpoints: list[_Endpoint]) -> None:
        consumers = [
            asyncio.create_task(endpoint.consume(subscription))
            for endpoint, subscription in zip(endpoints, self._subscriptions, strict=True)
        ]
        tasks = list(consumers)
        if self._announcer:
            tasks.append(asyncio.create_task(self._announcer.send_heartbeats()))
        try:
            ends: list[asyncio.Future[None] | asyncio.Future[float]] = [*tasks, self._grace_s]
            await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
            self._note_end([task for task in tasks if task.done()])
            if self._announcer:
                await self._announcer.deregister()
            if self._grace_s.done():
                await self._drain(consumers, self._grace_s.result())
        finally:
            await self._unsubscribe()
            await cancel([*tasks, *self._handlers.running])

    def _note_end(self, ended: list[asyncio.Task[None]]) -> None:
        failures = [task.exception() for task in ended]
        # A subscription ends with no failure only when the application closes the client.
        if failures and all(failures):
            self._failure = failures[0]
            log.warning("The service %r has ended: %s", self.member.name, self._failure)

    async def _drain(self, consumers: list[asyncio.Task[None]], seconds: float) -> None:
        async with try_for(seconds):
            await asyncio.gather(*(each.drain() for each in self._subscriptions))
            await asyncio.wait(consumers)
            if self._handlers.running:
                await asyncio.wait(self._handlers.running)

    async def _unsubscribe(self) -> None:
        for subscription in self._subscriptions:
            await subscription.unsubscribe()
