"""A broker's life: it starts the parts, obeys signals, and takes the parts down in reverse."""

import asyncio
import contextlib
import functools
import signal
import socket
from collections.abc import Callable, Coroutine
from typing import Any

from subduct.config.settings import Settings
from subduct.errors import SubductError
from subduct.server import commands, lame_duck, process
from subduct.server.announcement import announce
from subduct.server.broker import Broker
from subduct.server.control_socket import serve_control
from subduct.server.descriptors import files_for_clients
from subduct.server.doors import Doors
from subduct.server.footing import Footing, gain_footing
from subduct.server.garbage import rare_full_collections
from subduct.server.logs import keep_standard_error, log, open_log, use_log
from subduct.server.threads import STOPS

# A shutdown waits for pending output as long as some of it moves, and a connection may linger.
SHUTDOWN_IDLE_S = 1.0

ReadAgain = Callable[[], Settings]


def _check_interfaces(names: tuple[str, ...]) -> None:
    present = [name for _, name in socket.if_nameindex()]
    for name in names:
        if name not in present:
            raise SubductError(f"no interface {name!r}: give --iface one of {', '.join(present)}")


class Daemon:
    def __init__(self, settings: Settings, footing: Footing, read_again: ReadAgain | None) -> None:
        self._ports, self._read_again = footing.ports, read_again
        self._loop = asyncio.get_running_loop()
        self._ended: asyncio.Future[None] = self._loop.create_future()
        broker = self._broker = Broker(settings, footing, self._fail)
        files = files_for_clients(settings)
        self._doors = Doors(broker.profile, broker.clients, broker.wrapping, files)
        self._reloading = asyncio.Lock()
        self._tasks: set[asyncio.Task[None]] = set()
        self._is_ready = asyncio.Event()

    async def run(self) -> None:
        for number in STOPS:
            self._loop.add_signal_handler(number, self._end, None)
        self._loop.add_signal_handler(signal.SIGHUP, lambda: self._spawn(self._reload()))
        self._loop.add_signal_handler(signal.SIGUSR1, self._reopen_log)
        self._loop.add_signal_handler(signal.SIGUSR2, lambda: self._spawn(self._retire()))
        self._loop.set_exception_handler(self._on_exception)
        async with contextlib.AsyncExitStack() as parts:
            await self._start(parts)
            self._is_ready.set()
            await self._ended
            log.info("Initiating Shutdown...")
            process.notify_systemd("STOPPING=1")
        log.info("Server Exiting..")

    async def _start(self, parts: contextlib.AsyncExitStack) -> None:
        broker, ports, settings = self._broker, self._ports, self._broker.profile.settings
        parts.callback(broker.wrapping.stop)
        broker.team.start(self._fail)
        parts.callback(broker.team.stop)
        broker.offloader.start(self._fail, broker.count_frames_read)
        parts.callback(broker.offloader.stop)
        await self._unless_ended(asyncio.wrap_future(broker.offloader.switch(settings.offload)))
        monitoring = None
        if ports.monitoring:
            from subduct.server.monitoring import serve_monitoring  # aiohttp is slow to import.

            monitoring = serve_monitoring(ports.monitoring, broker)
        ports.listen()  # Nothing slow follows, so no client is accepted and then left in silence.
        parts.enter_context(process.run_files(settings, ports))  # A launcher dials on seeing them.
        self._loop.add_reader(broker.router.client_bell, broker.switchboard.read_journal)
        parts.callback(self._loop.remove_reader, broker.router.client_bell)
        parts.push_async_callback(self._flush)
        if ports.control:
            answer = functools.partial(commands.answer, broker)
            await parts.enter_async_context(serve_control(ports.control, answer))
        if monitoring:
            await parts.enter_async_context(monitoring)
        if broker.mesh and ports.cluster:
            await broker.mesh.open(ports.cluster)
            parts.callback(broker.mesh.close)
        self._doors.open(ports.doors)
        parts.callback(self._doors.close)
        announce(broker.profile, ports, broker.clients.logins.gates, broker.team.engine)
        process.notify_systemd("READY=1")

    async def _unless_ended(self, step: asyncio.Future[None]) -> None:
        """Waits for a step that would never finish if its thread failed."""
        await asyncio.wait([step, self._ended], return_when=asyncio.FIRST_COMPLETED)
        if self._ended.done():
            self._ended.result()
        await step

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
            log.error("%s: %s", context["message"], error)  # One connection's, or a passing want.
        else:
            self._end(error)

    def _fail(self, error: BaseException) -> None:
        """From any thread. A broker that has lost a part exits, rather than limp on."""
        self._loop.call_soon_threadsafe(self._end, error)

    def _spawn(self, work: Coroutine[None, None, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.remove)

    async def _reload(self) -> None:
        await self._is_ready.wait()
        if not self._read_again:
            log.error("Failed to reload server configuration: it was not started with -c FILE")
            return
        async with self._reloading:
            try:
                await self._broker.reconfigure(await asyncio.to_thread(self._read_again))
            except (SubductError, OSError) as error:
                log.error("Failed to reload server configuration: %s", error)
            else:
                log.info("Reloaded server configuration")

    def _reopen_log(self) -> None:
        settings = self._broker.profile.settings.logging
        try:
            use_log(open_log(settings), settings)
        except SubductError as error:
            log.error("Cannot reopen the log: %s", error)
        else:
            log.info("File log re-opened" if settings.file else "There is no log file to reopen")

    async def _retire(self) -> None:
        await self._is_ready.wait()
        broker = self._broker
        if broker.profile.is_lame_duck:
            return
        log.info("Entering lame duck mode, stop accepting new clients")
        self._doors.close()
        broker.profile.is_lame_duck = True
        if broker.mesh:
            broker.mesh.publicise()
        broker.clients.inform()
        await lame_duck.send_away(broker.clients, broker.profile.settings)
        self._end(None)

    async def _flush(self) -> None:
        broker = self._broker
        for task in self._tasks:
            task.cancel()
        for client in broker.clients.by_id.values():
            if client.errand:
                broker.clients.dismiss(client, lame_duck.SHUTDOWN)
        for worker in broker.team.workers:
            worker.close_all()
        moved, writes = self._loop.time(), 0
        deadline = moved + broker.profile.settings.linger_s
        while any(worker.connections for worker in broker.team.workers):
            now, before = self._loop.time(), writes
            writes = broker.team.total(lambda worker: worker.counters)["writes"]
            moved = moved if writes == before else now
            if now > min(moved + SHUTDOWN_IDLE_S, deadline):
                break
            await asyncio.sleep(0.005)


async def _serve(settings: Settings, footing: Footing, read_again: ReadAgain | None) -> None:
    await Daemon(settings, footing, read_again).run()


def run(settings: Settings, read_again: ReadAgain | None = None) -> None:
    """Serves until SIGINT or SIGTERM. On SIGHUP it takes the settings from ``read_again``."""
    keep_standard_error()
    _check_interfaces(settings.interfaces)
    with rare_full_collections(), contextlib.ExitStack() as opened:
        footing = gain_footing(settings, opened)
        use_log(open_log(settings.logging), settings.logging)
        asyncio.run(_serve(settings, footing, read_again))
