"""The workers and their threads."""

import collections
import contextlib
import threading
from collections.abc import Callable

from subduct.config.settings import Settings
from subduct.core.engines import load_engine, uring_obstacle
from subduct.core.router import Router
from subduct.core.worker import Worker
from subduct.errors import SubductError
from subduct.server.logs import log
from subduct.server.sockets import Sockets, worker_of
from subduct.server.threads import OnFailure, start_thread


class Team:
    def __init__(self, settings: Settings, router: Router, sockets: Sockets) -> None:
        def hire(engine: str) -> list[Worker]:
            self.engine, kind, hired = engine, load_engine(engine), list[Worker]()
            terms = settings.limits, settings.tuning, settings.busy_poll
            with contextlib.ExitStack() as undo:
                for udp in sockets.udp:
                    hired.append(kind(router, udp.fileno(), *terms))
                    undo.callback(hired[-1].discard)
                undo.pop_all()
            return hired

        needy = ", ".join(settings.tuning.needing_uring)
        if needy and settings.io == "epoll":
            raise SubductError(f"only io_uring has {needy}: drop that, or use --io uring")
        try:
            self.workers = hire("epoll" if settings.io == "epoll" else "uring")
        except OSError as error:
            obstacle = uring_obstacle(error)
            if needy:
                raise SubductError(
                    f"cannot use io_uring, which {needy} needs: {obstacle}"
                ) from None
            if settings.io != "auto":
                raise SubductError(f"cannot use io_uring: {obstacle}; use --io epoll") from None
            log.warning("Cannot use io_uring: %s; using epoll", obstacle)
            self.workers = hire("epoll")
        for worker in self.workers:
            worker.join_team(self.workers)
        self._threads: list[threading.Thread] = []

    def __getitem__(self, client: int) -> Worker:
        return self.workers[worker_of(client, len(self.workers))]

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
