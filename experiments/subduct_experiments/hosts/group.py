"""The clients' side of a run: one generator, with its publishers and subscribers."""

import contextlib
import resource
import time
from collections.abc import Callable

from subduct_experiments.drivers import load_driver
from subduct_experiments.drivers.public_clients import mixed_public_clients
from subduct_experiments.errors import Overload
from subduct_experiments.generator.pacing.background import background_interest
from subduct_experiments.generator.pacing.load import Load
from subduct_experiments.generator.pacing.storm import StormLoad
from subduct_experiments.generator.pacing.time_to_kernel import SubscriptionTimer
from subduct_experiments.generator.recording.outcome import Outcome
from subduct_experiments.generator.traffic.connect import mixed_clients
from subduct_experiments.generator.transports.nats import subscriber_node, wait_for_interest
from subduct_experiments.plan.hosts import Address
from subduct_experiments.plan.runs import Run


class ClientGroup:
    def __init__(self, *, shares_cpu: bool = False) -> None:
        self._shares_cpu, self._stack = shares_cpu, contextlib.ExitStack()
        self.load: Load | SubscriptionTimer | StormLoad

    def connect(self, run: Run, address: Address) -> tuple[int, dict[str, str]]:
        """Returns the number of subjects subscribed to, and details for the run's environment."""
        workload, enter = run.workload, self._stack.enter_context
        _, max_files = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max_files, max_files))
        if run.variant.nodes > 1:  # A new route gets the interest that it missed in any order.
            wait_for_interest(address, subscriber_node(address, run.variant), run.variant)
        self._workload, self._background = workload, enter(background_interest(address, run))
        if workload.kind == "time_to_kernel":
            self.load = SubscriptionTimer(self._stack, address, workload, self._background)
            return self._background.subscriptions, {}
        if workload.kind == "storm":
            self.load = StormLoad(self._stack, address, run)
            return 0, {}
        clients = enter(
            (mixed_clients if run.variant.client == "compiled" else mixed_public_clients)(
                address, run
            )
            if workload.is_mixed
            else load_driver(run.variant.broker).transport(address, run).connected()
        )
        self.load = Load(
            clients, workload, self._background, shares_cpu=self._shares_cpu, seed=run.seed
        )
        details = workload.subject_details | clients.details
        if workload.rate is None:
            details["window"] = clients.window_text
        return self._background.subscriptions + bool(run.fanout), details

    def warm_up(self) -> None:
        if self._workload.warmup_ns:
            self.load.phase(self._workload.warmup_ns, lambda: None)
        self.start_recording()

    def start_recording(self) -> None:
        if isinstance(self.load, Load):
            self.load.start_recording()

    def phase(self, duration_ns: int, read_meters: Callable[[], object]) -> None:
        self.load.phase(duration_ns, read_meters)

    def outcome(self) -> Outcome:
        return self.load.outcome()

    def confirm_changes(self) -> float:
        """Returns the seconds that the broker took to read the last background change."""
        start = time.monotonic()
        if self._background.churn:
            try:
                self._background.churn.confirm()
            except TimeoutError:
                raise Overload("the broker fell far behind the changes of subscriptions") from None
        return time.monotonic() - start

    def disconnect(self) -> None:
        self._stack.close()

    def close(self) -> None:
        """Ignores errors, since the connections may be broken after a failed run."""
        with contextlib.suppress(Exception):
            self._stack.close()
