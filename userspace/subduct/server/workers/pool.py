"""Creates the core's workers on an I/O engine, and runs each on a thread of its own."""

import collections
import contextlib
import threading
from collections.abc import Callable

from subduct.config.settings import Settings
from subduct.core.control.worker import Worker
from subduct.core.engines import load_engine, uring_obstacle
from subduct.core.router.router import Router
from subduct.errors import SubductError
from subduct.server.base.logs import log
from subduct.server.base.threads import OnFailure, start_thread
from subduct.server.net.listeners import ClientPort, worker_index


class Corked:
    """Within this block, commands gather. A worker that shares our CPU would wake for each."""

    def __init__(self, workers: list[Worker]) -> None:
        self._workers = workers

    def __enter__(self) -> None:
        for worker in self._workers:
            worker.cork()

    def __exit__(self, *_: object) -> None:
        for worker in self._workers:
            worker.uncork()


class WorkerPool:
    def __init__(self, settings: Settings, router: Router, client_port: ClientPort) -> None:
        def create(engine: str) -> list[Worker]:
            self.engine, worker_class, workers = engine, load_engine(engine), list[Worker]()
            options = settings.limits, settings.tuning, settings.busy_poll
            with contextlib.ExitStack() as undo:
                for udp in client_port.udp:
                    workers.append(worker_class(router, udp.fileno(), *options))
                    undo.callback(workers[-1].discard)
                undo.pop_all()
            return workers

        uring_only = ", ".join(settings.tuning.needing_uring)
        if uring_only and settings.io == "epoll":
            raise SubductError(f"only io_uring has {uring_only}: drop that, or use --io uring")
        try:
            self.workers = create("epoll" if settings.io == "epoll" else "uring")
        except OSError as error:
            obstacle = uring_obstacle(error)
            if uring_only:
                raise SubductError(
                    f"cannot use io_uring, which {uring_only} needs: {obstacle}"
                ) from None
            if settings.io != "auto":
                raise SubductError(f"cannot use io_uring: {obstacle}; use --io epoll") from None
            log.warning("Cannot use io_uring: %s; using epoll", obstacle)
            self.workers = create("epoll")
        for worker in self.workers:
            worker.join_pool(self.workers)
        self.corked = Corked(self.workers)
        self._threads: list[threading.Thread] = []

    def worker_of(self, connection_id: int) -> Worker:
        return self.workers[worker_index(connection_id, len(self.workers))]

    def configure(self, settings: Settings) -> None:
        for worker in self.workers:
            worker.configure(settings.limits, settings.logging.trace)

    def start(self, on_failure: OnFailure) -> None:
        for index, worker in enumerate(self.workers):
            self._threads.append(start_thread(f"worker-{index}", worker.run, on_failure))

    def stop(self) -> None:
        for worker in self.workers:
            worker.stop()
        for thread in self._threads:
            thread.join()

    def total(self, counters: Callable[[Worker], dict[str, int]]) -> dict[str, int]:
        sums = collections.Counter[str]()
        for worker in self.workers:
            sums.update(counters(worker))
        return dict(sums)
