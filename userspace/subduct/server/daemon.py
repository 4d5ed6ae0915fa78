"""The daemon: it starts the broker's parts, obeys signals, and stops the parts in reverse."""

import asyncio
import contextlib
import signal
import socket
import sys
from collections.abc import Callable, Coroutine, Sequence
from typing import TYPE_CHECKING, Any

from subduct.config.settings import Settings
from subduct.errors import SubductError
from subduct.server import readiness
from subduct.server.auth.system_imports import serves_system_account
from subduct.server.base.garbage_collection import freeze_heap, rare_full_collections
from subduct.server.base.logs import log, open_log, use_log
from subduct.server.base.protocol import Refusal
from subduct.server.base.threads import SIGNALS, STOP_SIGNALS
from subduct.server.bootstrap import Resources, bootstrap
from subduct.server.broker import Broker
from subduct.server.clients.accept import ClientAcceptor
from subduct.server.clients.lifecycle import Clients
from subduct.server.control_socket import serve_control

if TYPE_CHECKING:
    from subduct.server.system.service import SystemService

# A shutdown waits for pending output until none has moved for this long, or `linger_s` has passed.
SHUTDOWN_IDLE_S = 1.0
SHUTDOWN = Refusal("", "Server Shutdown")
LAME_DUCK_MAX_GAP_S = 1
LAME_DUCK_POLL_S = 0.1

Loader = Callable[[], Settings]


def _check_interfaces(names: tuple[str, ...]) -> None:
    present = [name for _, name in socket.if_nameindex()]
    for name in names:
        if name not in present:
            raise SubductError(f"no interface {name!r}: give --iface one of {', '.join(present)}")


async def _close_gradually(clients: Clients, settings: Settings) -> None:
    """Closes the clients one by one, so that they do not all land on another node at once."""
    loop = asyncio.get_running_loop()
    due = loop.time() + settings.lame_duck_grace_s
    while clients and loop.time() < due:
        await asyncio.sleep(min(LAME_DUCK_POLL_S, due - loop.time()))
    if not clients:
        return
    log.info("Closing existing clients")
    spread_s = settings.lame_duck_s - settings.lame_duck_grace_s
    gap_s = min(LAME_DUCK_MAX_GAP_S, spread_s / len(clients))
    for client in list(clients.by_id.values()):
        if not client.close_reason:
            await asyncio.sleep(due - loop.time())
            clients.close(client, SHUTDOWN)
            due += gap_s


class Daemon:
    def __init__(self, settings: Settings, resources: Resources, load: Loader | None) -> None:
        self._listeners, self._load = resources.listeners, load
        self._loop = asyncio.get_running_loop()
        self._ended: asyncio.Future[None] = self._loop.create_future()
        broker = self._broker = Broker(settings, resources, self._fail)
        self._acceptor = ClientAcceptor(
            broker.server, broker.clients, broker.tls, broker.dispatcher
        )
        self._reloading = asyncio.Lock()
        self._tasks: set[asyncio.Task[None]] = set()
        self._is_ready = asyncio.Event()
        self._system: SystemService | None = None

    async def run(self) -> None:
        for number in STOP_SIGNALS:
            self._loop.add_signal_handler(number, self._end, None)
        self._loop.add_signal_handler(signal.SIGHUP, lambda: self._spawn(self._reload()))
        self._loop.add_signal_handler(signal.SIGUSR1, self._reopen_log)
        self._loop.add_signal_handler(signal.SIGUSR2, lambda: self._spawn(self._lame_duck()))
        self._loop.set_exception_handler(self._on_exception)
        async with contextlib.AsyncExitStack() as parts:
            await self._start_routing(parts)
            if not self._ended.done():
                await self._start_serving(parts)
            freeze_heap()
            self._is_ready.set()
            await self._ended
            log.info("Initiating Shutdown...")
            readiness.notify_systemd("STOPPING=1")
        log.info("Server Exiting..")

    async def _start_routing(self, parts: contextlib.AsyncExitStack) -> None:
        """Returns early if a signal, or the failure of a thread, ends the daemon."""
        broker = self._broker
        broker.pool.start(self._fail)
        parts.callback(broker.pool.stop)
        broker.offloader.start(self._fail, broker.pool)
        parts.callback(broker.offloader.stop)
        settings = broker.server.settings
        switched = asyncio.create_task(
            broker.switch_offload(settings.offload, cut_through=settings.cut_through)
        )
        await asyncio.wait([switched, self._ended], return_when=asyncio.FIRST_COMPLETED)
        if not switched.cancel():
            switched.result()

    async def _start_serving(self, parts: contextlib.AsyncExitStack) -> None:
        broker, listeners, settings = self._broker, self._listeners, self._broker.server.settings
        # Nothing may block the loop now: clients connect, as do launchers that see the files.
        listeners.listen()
        readiness.write_run_files(settings, listeners, parts)
        self._loop.add_reader(broker.router.client_eventfd, broker.dispatcher.dispatch)
        parts.callback(self._loop.remove_reader, broker.router.client_eventfd)
        parts.push_async_callback(self._close_connections)
        await self._review_system_account()
        parts.push_async_callback(self._close_system_account)
        if listeners.control:
            await parts.enter_async_context(serve_control(listeners.control, broker))
        monitoring = await parts.enter_async_context(contextlib.AsyncExitStack())
        if broker.cluster and listeners.cluster:
            await broker.cluster.open(listeners.cluster)
            parts.callback(broker.cluster.close)
        self._acceptor.open(listeners.by_transport)
        parts.callback(self._acceptor.close)
        if listeners.monitoring:
            serving = await asyncio.to_thread(self._load_monitoring, listeners.monitoring)
            await monitoring.enter_async_context(serving)
        readiness.log_start(broker)
        readiness.notify_systemd("READY=1")

    async def _review_system_account(self) -> None:
        """Starts or stops serving it, as the settings now say."""
        is_wanted = serves_system_account(self._broker.server.settings)
        if is_wanted and not self._system:
            from subduct.server.system.service import SystemService  # Most daemons never need it.

            system = SystemService(self._broker, self._fail)
            await system.open()
            self._system = system
        elif self._system and not is_wanted:
            self._system.close()
            self._system = None
        if self._system:
            self._system.advisories.review()

    async def _close_system_account(self) -> None:
        if system := self._system:
            await system.announce("SHUTDOWN")
            system.close()

    def _load_monitoring(
        self, listener: socket.socket
    ) -> contextlib.AbstractAsyncContextManager[None]:
        """Its libraries take longer to import than all the rest, so clients are served first."""
        from subduct.server.monitoring.http_server import serve_monitoring

        return serve_monitoring(listener, self._broker, self._fail)

    def _end(self, error: BaseException | None) -> None:
        if self._ended.done():
            return
        if error:
            self._ended.set_exception(error)
        else:
            self._ended.set_result(None)

    def _on_exception(self, _loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        error = context.get("exception", RuntimeError(context["message"]))
        if isinstance(error, OSError) and context.keys() & {"socket", "transport"}:
            # The error concerns one connection, or is a passing shortage.
            log.error("%s: %s", context["message"], error)
        else:
            self._end(error)

    def _fail(self, error: BaseException) -> None:
        """May be called from any thread. The daemon exits if any of its parts fails."""
        self._loop.call_soon_threadsafe(self._end, error)

    def _spawn(self, work: Coroutine[None, None, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.remove)

    async def _reload(self) -> None:
        await self._is_ready.wait()
        if not self._load:
            log.error("Failed to reload server configuration: it was not started with -c FILE")
            return
        async with self._reloading:
            try:
                await self._broker.reload(await asyncio.to_thread(self._load))
                await self._review_system_account()
            except (SubductError, OSError) as error:
                log.error("Failed to reload server configuration: %s", error)
            else:
                log.info("Reloaded server configuration")

    def _reopen_log(self) -> None:
        settings = self._broker.server.settings.logging
        try:
            use_log(open_log(settings), settings)
        except SubductError as error:
            log.error("Cannot reopen the log: %s", error)
        else:
            log.info("File log re-opened" if settings.file else "There is no log file to reopen")

    async def _lame_duck(self) -> None:
        await self._is_ready.wait()
        broker = self._broker
        if broker.server.is_lame_duck:
            return
        log.info("Entering lame duck mode, stop accepting new clients")
        self._acceptor.close()
        broker.server.is_lame_duck = True
        if broker.cluster:
            broker.cluster.send_info()
        broker.clients.send_info()
        if self._system:
            await self._system.announce("LAMEDUCK")
        await _close_gradually(broker.clients, broker.server.settings)
        self._end(None)

    async def _close_connections(self) -> None:
        broker = self._broker
        for task in self._tasks:
            task.cancel()
        if broker.clients.offload.cuts_through:  # That thread may have failed, so with a timeout.
            ended = asyncio.wrap_future(broker.offloader.end_cut_through())
            await asyncio.wait([ended], timeout=SHUTDOWN_IDLE_S)
        for client in broker.clients.by_id.values():
            if client.task:
                broker.clients.close(client, SHUTDOWN)
        for worker in broker.pool.workers:
            worker.close_all()
        progress_at, writes = self._loop.time(), 0
        deadline = progress_at + broker.server.settings.linger_s
        while any(worker.connections for worker in broker.pool.workers):
            now, before = self._loop.time(), writes
            writes = broker.pool.total(lambda worker: worker.counters)["writes"]
            progress_at = progress_at if writes == before else now
            if now > min(progress_at + SHUTDOWN_IDLE_S, deadline):
                break
            await asyncio.sleep(0.005)


async def _serve(settings: Settings, resources: Resources, load: Loader | None) -> None:
    await Daemon(settings, resources, load).run()


def run(settings: Settings, load: Loader | None = None, warnings: Sequence[str] = ()) -> None:
    """Serves until SIGINT or SIGTERM. On SIGHUP it gets the new settings from ``load``.

    ``warnings`` are about the settings, and open the log.
    """
    _check_interfaces(settings.interfaces)
    for number in SIGNALS:  # Until the loop takes them over. --run-as compiles before that.
        signal.signal(number, (lambda *_: sys.exit()) if number in STOP_SIGNALS else signal.SIG_IGN)
    with rare_full_collections(), contextlib.ExitStack() as opened:
        resources = bootstrap(settings, opened)
        use_log(open_log(settings.logging), settings.logging)
        for warning in warnings:
            log.warning("%s", warning)
        asyncio.run(_serve(settings, resources, load))
