"""Runs the kernel's side of the broker, on a thread of its own.

Compiling the programs, or asking netlink for a route, takes long enough to keep clients waiting if
it were done on the event loop.
"""

import functools
import os
import queue
import select
import socket
import tempfile
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from subduct.config.settings import Settings
from subduct.core import events
from subduct.core.router.router import Router
from subduct.errors import SubductError
from subduct.server.base.garbage_collection import freeze_heap
from subduct.server.base.logs import log
from subduct.server.base.threads import OnFailure, start_thread
from subduct.server.datagram.unseen_frames import UnseenFrames
from subduct.server.net.listeners import ClientPort
from subduct.server.workers.pool import WorkerPool
from subduct.trusted_paths import trusted
from subduct_kernel.errors import KernelError
from subduct_kernel.layout import HOOKS_OF
from subduct_kernel.table.explain import OFF, Explanation
from subduct_kernel.table.sessions import Peer, Sessions

if TYPE_CHECKING:
    from subduct_kernel.loader.programs import Programs
    from subduct_kernel.loader.segments import Segments
    from subduct_kernel.loader.spent_subscriptions import SpentSubscriptions
    from subduct_kernel.offload import Offload

T = TypeVar("T")

PRELOADED_SLOTS = 1 << 19  # A broker that has given up root may be unable to create maps.


class _Loaded(NamedTuple):
    programs: "Programs"
    segments: "Segments"
    spent: "SpentSubscriptions"


def _with_log(error: Exception) -> SubductError:
    """The compiler's or the verifier's log is the error's note."""
    return SubductError("\n".join([str(error), *getattr(error, "__notes__", ())]))


class Offloader:
    def __init__(self, settings: Settings, router: Router, client_port: ClientPort) -> None:
        self._settings, self._router, self._client_port = settings, router, client_port
        self._sessions = Sessions()
        self._kernel: Offload | None = None  # Loaded by the first mode that needs it.
        self._mode = "off"
        self._raised: dict[int, int] = {}
        self._calls = queue.SimpleQueue[Callable[[], None]]()
        self._eventfd = os.eventfd(0, os.EFD_CLOEXEC)
        self._running = True

    def preload(self) -> None:
        """Loads the programs before ``start``, for a daemon that is about to give up root."""
        try:
            self._loaded.programs.load_all()
            self._loaded.segments.grow(PRELOADED_SLOTS)
            _ = self._path_mtus
        except (KernelError, OSError) as error:
            raise _with_log(error) from None

    @functools.cached_property
    def _loaded(self) -> _Loaded:
        from subduct_kernel.loader.cache import Cache
        from subduct_kernel.loader.programs import Programs
        from subduct_kernel.loader.segments import Segments
        from subduct_kernel.loader.source import Source
        from subduct_kernel.loader.spent_subscriptions import SpentSubscriptions

        trusted(Path(tempfile.gettempdir()))  # The compiler's headers go there.
        folder, capacity = self._settings.bpf_source, self._settings.capacity
        source = Source.read(folder.absolute(), trusted) if folder else None
        port, mark = self._client_port.port, self._router.served_mark
        programs = Programs(port, mark, capacity.fanout, source, Cache(trusted))
        return _Loaded(programs, Segments(programs, capacity.slots), SpentSubscriptions(programs))

    @functools.cached_property
    def _path_mtus(self) -> socket.socket | None:
        """It is kept in every mode, since a broker that has given up root cannot open another."""
        from subduct_kernel.loader.netlink_events import watch_path_mtus

        return watch_path_mtus()

    def start(self, on_failure: OnFailure, pool: WorkerPool) -> None:
        def count_frames_read() -> int:
            return sum(worker.counters["frames_in"] for worker in pool.workers)

        self._pool, self._unseen = pool, UnseenFrames(self._client_port.udp, count_frames_read)
        self._thread = start_thread("offload", self._run, on_failure)

    def stop(self) -> None:
        self._post(lambda: setattr(self, "_running", False))
        self._thread.join()
        os.close(self._eventfd)

    def put_session(self, client: int, peer: Peer) -> Future[None]:
        """Adds or replaces a client's session. The future is done once the kernel has it."""
        self._post(lambda: self._sessions.add_peer(client, peer))
        self._post(self._unseen.check)  # The handshake has just taken the path of its frames.
        return self.sync()

    def sync(self) -> Future[None]:
        return self._call(self._sync)

    def remove_session(self, client: int) -> None:
        self._post(lambda: self._sessions.remove_peer(client))

    def lower_fence(self, fence: events.FenceRaised) -> None:
        """Lowers the fence once all that was posted before is in the kernel."""
        self._post(lambda: self._raised.update({fence.zone: fence.changed}))

    def switch(self, mode: str, *, detach: bool = False) -> Future[None]:
        return self._call(lambda: self._switch(mode, detach))

    def status(self) -> Future[dict[str, Any]]:
        return self._call(self._status)

    def explain(self, subject: bytes) -> Future[Explanation]:
        return self._call(lambda: self._explain(subject))

    def _post(self, call: Callable[[], None]) -> None:
        self._calls.put(call)
        os.eventfd_write(self._eventfd, 1)

    def _call(self, call: Callable[[], T]) -> Future[T]:
        answer = Future[T]()
        answer.set_running_or_notify_cancel()

        def run() -> None:
            try:
                answer.set_result(call())
            except (KernelError, OSError, ImportError) as error:
                answer.set_exception(_with_log(error))

        self._post(run)
        return answer

    # The methods below run on the offload thread.

    def _run(self) -> None:
        try:
            while self._running:
                self._wait()
                for _ in range(self._calls.qsize()):
                    self._calls.get()()
                self._sync()
                if self._unseen.due_in_s == 0:
                    self._unseen.check()
        finally:
            if self._kernel:
                self._kernel.set_mode("off", detach=True)

    def _wait(self) -> None:
        fds, timeouts_s = [self._eventfd], [self._unseen.due_in_s]
        if self._kernel:
            _, segments, spent = self._loaded
            fds += [*self._kernel.fds, segments.table.eventfd, *spent.fds]
            timeouts_s += [self._kernel.timeout_s, segments.timeout_s, spent.timeout_s]
        poller = select.poll()
        for fd in fds:
            poller.register(fd, select.POLLIN)
        timeout_ms = min((each * 1000 for each in timeouts_s if each is not None), default=None)
        if self._eventfd in dict(poller.poll(timeout_ms)):
            os.eventfd_read(self._eventfd)

    def _sync(self) -> None:
        if not self._kernel:
            return
        try:
            self._kernel.commit(self._raised)
            self._loaded.segments.fill(self._router.insert_missing)
        except (KernelError, OSError) as error:
            # This must end the daemon, and not only fail one request. The changes have been taken,
            # so the next commit would lower the fence over changes that were never written.
            raise RuntimeError(f"cannot write the kernel's table: {error}") from error
        self._raised.clear()
        self._end_spent_subscriptions()

    def _end_spent_subscriptions(self) -> None:
        spent = self._loaded.spent.take()
        for client, sids in (spent or {}).items():
            self._pool.worker_of(client).end_spent(client, sids)
        for worker in self._pool.workers if spent is None else ():
            worker.end_all_spent()

    def _load(self, mode: str) -> "Offload":
        settings = self._settings
        if not settings.interfaces:
            raise KernelError("offload needs an interface: serve with --iface IF")
        if not settings.offers_datagrams:
            raise KernelError(
                "offload serves datagrams, which are not encrypted and which this broker "
                "does not offer: serve with --datagrams"
            )
        programs, segments, _ = self._loaded
        # pyroute2 takes as long to import as the TC programs take to verify, so the two overlap.
        with ThreadPoolExecutor(1, "verifier") as pool:
            if "tc" in HOOKS_OF[mode]:
                pool.submit(lambda: programs.tc)  # If it fails, so will its first use.
            from subduct_kernel.loader.attachments import AttachOptions
            from subduct_kernel.offload import Offload

        freeze_heap()
        options = AttachOptions(settings.interfaces, settings.xdp, settings.tc)
        kernel = Offload(programs, segments, self._sessions, options, self._path_mtus)
        self._router.attach(segments.table, programs.fence, programs.session_counters)
        return kernel

    def _switch(self, mode: str, detach: bool) -> None:
        before = self._mode
        if mode == before == "off" and not (detach and self._kernel and self._kernel.attachments):
            return
        self._kernel = self._kernel or self._load(mode)
        self._unseen.check()
        passed = self._kernel.programs.frames_passed_up()
        self._kernel.set_mode(mode, detach=detach)
        self._mode = mode
        if mode == "off":
            self._unseen.stop()
        elif before == "off":
            self._unseen.start(self._kernel.programs.frames_passed_up, passed)
        self._sync()
        log.info("Offload mode is %s", "; ".join([mode, *self._kernel.attachments.describe()]))

    def _explain(self, subject: bytes) -> Explanation:
        self._sync()
        if not self._kernel or self._mode == "off":
            return OFF
        return self._kernel.explain(subject, self._settings.capacity.fanout)

    def _status(self) -> dict[str, Any]:
        self._sync()
        if self._kernel:
            self._unseen.check()
            status = self._kernel.status()
            status["kernel"]["unseen_frames"] = self._unseen.total
            return {"mode": self._mode} | status
        return {
            "mode": self._mode,
            "kernel_deliveries": 0,
            "settled": True,
            "interfaces": [
                {"name": name, "xdp": None, "tc": None} for name in self._settings.interfaces
            ],
        }
