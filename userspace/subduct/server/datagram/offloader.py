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
from subduct.server.net.listeners import ClientPort, worker_index
from subduct.server.workers.pool import WorkerPool
from subduct.trusted_paths import trusted
from subduct_kernel.errors import KernelError
from subduct_kernel.layout import HOOKS_OF
from subduct_kernel.table.explain import OFF
from subduct_kernel.table.sessions import Peer, PublishRules, Sessions

if TYPE_CHECKING:
    from subduct_kernel.cut_through.streams import Streams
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
        self._wants_cut_through = False  # It runs while the mode has TC.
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
            if self._settings.cut_through:
                _ = self._streams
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
    def _streams(self) -> "Streams":
        from subduct_kernel.cut_through.programs import CutThroughPrograms
        from subduct_kernel.cut_through.streams import Streams

        return Streams(CutThroughPrograms(self._loaded.programs, self._settings.workers))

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
        self._post(lambda: self._remove_session(client))

    def put_stream(
        self, client: int, connection: socket.socket, peer: Peer, sent_bytes: int
    ) -> Future[int | None]:
        """Gives the kernel a TCP client, as ``Streams.add`` does, and closes the socket."""
        return self._call(lambda: self._put_stream(client, connection, peer, sent_bytes))

    def set_permissions(self, client: int, account: int, rules: PublishRules) -> None:
        self._post(lambda: self._sessions.set_permissions(client, account, rules))

    def lower_fence(self, fence: events.FenceRaised) -> None:
        """Lowers the fence once all that was posted before is in the kernel."""
        self._post(lambda: self._raised.update({fence.zone: fence.changed}))

    def switch(self, mode: str, detach: bool, cut_through: bool | None) -> Future[bool]:
        """With None, cut-through stays as it was last asked for. Returns whether it runs."""
        return self._call(lambda: self._switch(mode, detach, cut_through))

    def end_cut_through(self) -> Future[None]:
        """For a shutdown. Gives the sockets a moment to catch up with their clients."""
        return self._call(self._end_cut_through)

    def status(self) -> Future[dict[str, Any]]:
        return self._call(self._status)

    def explain(self, subject: bytes, account: int) -> Future[dict[str, Any]]:
        return self._call(lambda: self._explain(subject, account))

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

    def _remove_session(self, client: int) -> None:
        self._sessions.remove_peer(client)
        if self._kernel and self._kernel.streams:
            self._kernel.streams.remove(client)

    def _put_stream(
        self, client: int, connection: socket.socket, peer: Peer, sent_bytes: int
    ) -> int | None:
        worker = worker_index(client, len(self._pool.workers))
        with connection:
            slot = self._streams.add(client, connection, peer, worker, sent_bytes)
        if slot:
            self._sessions.add_peer(client, peer._replace(stream=slot))
            self._sync()
        return slot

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

    def _load(self, mode: str, cut_through: bool) -> "Offload":
        settings = self._settings
        if not settings.interfaces:
            raise KernelError("offload needs an interface: serve with --iface IF")
        if not (settings.offers_datagrams or cut_through):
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

    def _load_cut_through(self, kernel: "Offload") -> None:
        if self._settings.tc == "clsact":
            raise KernelError("cut-through attaches by TCX: serve without --tc clsact")
        if self._settings.run_as and not self._settings.cut_through:
            raise KernelError(
                "with --run-as, cut-through loads only at the start: give --cut-through"
            )
        programs = self._streams.programs
        rings = programs.wakeup_rings()
        try:
            self._router.attach_streams(*programs.memory)
        except ValueError as error:
            raise KernelError(f"{error}: take it from a new `subduct copy-bpf`") from None
        for worker, ring in zip(self._pool.workers, rings, strict=True):
            worker.watch_ring(*ring)
        kernel.use_streams(self._streams)

    def _switch(self, mode: str, detach: bool, cut_through: bool | None) -> bool:
        before, has_tc = self._mode, "tc" in HOOKS_OF[mode]
        if cut_through and not has_tc:
            raise KernelError(f"cut-through needs offload mode tc or full, and not {mode}")
        is_wanted = self._wants_cut_through if cut_through is None else cut_through
        if mode == before == "off" and not (detach and self._kernel and self._kernel.attachments):
            self._wants_cut_through = is_wanted
            return False
        kernel = self._kernel = self._kernel or self._load(mode, is_wanted)
        if is_wanted and not kernel.streams:
            self._load_cut_through(kernel)
        self._unseen.check()
        passed = kernel.programs.frames_passed_up()
        kernel.set_mode(mode, detach=detach, cut_through=is_wanted and has_tc)
        self._mode, self._wants_cut_through = mode, is_wanted
        if mode == "off":
            self._unseen.stop()
        elif before == "off":
            self._unseen.start(kernel.programs.frames_passed_up, passed)
        self._sync()
        log.info("Offload mode is %s", "; ".join([mode, *kernel.attachments.describe()]))
        return kernel.cuts_through

    def _end_cut_through(self) -> None:
        if self._kernel:
            self._kernel.switch_cut_through(is_on=False)

    def _explain(self, subject: bytes, account: int) -> dict[str, Any]:
        self._sync()
        if not self._kernel or self._mode == "off":
            return OFF._asdict()
        answer = self._kernel.explain(subject, account, self._settings.capacity.fanout)._asdict()
        if self._kernel.cuts_through:
            path, why, fallback, *_ = self._kernel.explain_pub(subject, account)
            answer |= {"tcp_path": path, "tcp_why": why, "tcp_fallback": fallback}
        return answer

    def _status(self) -> dict[str, Any]:
        self._sync()
        if self._kernel:
            self._unseen.check()
            status = self._kernel.status()
            status["kernel"]["unseen_frames"] = self._unseen.total
            return {"mode": self._mode} | status
        return {
            "mode": self._mode,
            "cut_through": False,
            "kernel_deliveries": 0,
            "cut_through_deliveries": 0,
            "settled": True,
            "interfaces": [
                {"name": name, "xdp": None, "tc": None} for name in self._settings.interfaces
            ],
        }
