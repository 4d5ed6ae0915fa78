"""A deployment, which is one broker with its clients, and the steps of a run against it."""

import contextlib
import dataclasses
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

from subduct.errors import SubductError
from subduct_experiments.errors import Overload, RunError
from subduct_experiments.generator.recording.outcome import Outcome
from subduct_experiments.hosts.group import ClientGroup
from subduct_experiments.hosts.remote import RemoteGroups, RemoteServer
from subduct_experiments.hosts.server import Server
from subduct_experiments.meters.costs import Costs
from subduct_experiments.plan.hosts import Address
from subduct_experiments.plan.runs import Run
from subduct_experiments.plan.variant import OFFLOAD_MODES, TC_MODES
from subduct_experiments.plan.workload import RETRANSMIT_DRAIN_NS
from subduct_experiments.runner.measurement import Measurement
from subduct_experiments.runner.memory import measure_memory
from subduct_experiments.runner.progress import activity
from subduct_experiments.testbed import loss
from subduct_experiments.testbed.topology import Testbed

SETTLE_TIMEOUT_S = 10.0
SETTLE_S_PER_SUBJECT = 0.001
STATISTICS_PASS_NS = 200_000_000


def on_client_host(testbed: Testbed | None, number: int) -> contextlib.AbstractContextManager[None]:
    return testbed.clients[number].namespace.entered() if testbed else contextlib.nullcontext()


def _check(run: Run, outcome: Outcome, costs: Costs, *, is_retransmitted: bool) -> None:
    """Fails a run whose figures would mislead."""
    if outcome.lost and not outcome.received:
        raise Overload(f"none of {outcome.sent:,} messages was delivered")
    if is_retransmitted and outcome.lost:
        raise Overload(f"{outcome.lost:,} deliveries are missing, which TCP may yet resend")
    kernel_deliveries = costs.counters.get("kernel_deliveries")
    if outcome.seen_from_kernel not in (None, kernel_deliveries):
        raise RunError(
            f"{outcome.seen_from_kernel} probes came back with a checksum adjustment, "
            f"but the kernel counted {kernel_deliveries} deliveries"
        )
    if (costs.switch_began_ns or 0) > outcome.duration_ns:
        raise RunError("the load had ended before the switch of mode began: switch earlier")


@dataclass(frozen=True)
class Deployment:
    """Has its own network, so that no broker ever runs behind another's BPF programs."""

    server: Server | RemoteServer
    clients: ClientGroup | RemoteGroups
    address: Address
    testbed: Testbed | None
    details: dict[str, str]
    resources: contextlib.ExitStack
    _announced: set[str] = field(default_factory=set, init=False)

    def measure(self, run: Run) -> Measurement:
        """Raises RunError if the run failed, after which the deployment must be closed."""
        try:
            if run.variant.is_started:
                self._announce_once(f"Starting {run.variant.broker}", run)
            with on_client_host(self.testbed, 0):
                if run.workload.kind == "memory" and isinstance(self.server, Server):
                    measurement = measure_memory(run, self.server)
                else:
                    measurement = self._connect_and_measure(run)
            self.server.suspend()
        except (SubductError, OSError) as error:
            self.server.check_alive()
            if isinstance(error, RunError):
                raise
            reason = error if isinstance(error, SubductError) else f"lost the broker: {error}"
            raise RunError(reason) from None
        measurement.environment.update(self.details)
        return measurement

    def close(self) -> None:
        self.resources.close()

    def _announce_once(self, step: str, run: Run) -> None:
        if step not in self._announced:
            self._announced.add(step)
            activity.info("%s for %s", step, run.variant.name)

    def _connect_and_measure(self, run: Run) -> Measurement:
        server, clients = self.server, self.clients
        is_retransmitted = bool(run.workload.loss) and run.variant.transport == "tcp"
        if is_retransmitted:
            run = run.with_workload(drain_ns=max(run.workload.drain_ns, RETRANSMIT_DRAIN_NS))
        server.resume()
        if run.variant.offloads:
            self._announce_once("Compiling the BPF programs", run)
        server.prepare(run)
        activity.debug("connecting")
        subjects, details = clients.connect(run, self.address)
        self._settle(subjects)
        activity.debug("measuring")  # Now, so that the terminal is at rest after the warm-up.
        with self._dropping_packets(run.workload.loss):
            clients.warm_up()
            server.start_metering()
            clients.phase(run.workload.duration_ns, server.read_meters)
            costs = server.costs()
        outcome = clients.outcome()
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(outcome.close)
            _check(run, outcome, costs, is_retransmitted=is_retransmitted)
            is_failed_search_step = run.workload.max_latency_ns and outcome.lost
            if run.variant.offloads and not is_failed_search_step:
                costs = dataclasses.replace(costs, programs=self._time_programs(run, subjects))
            if run.workload.change_rate:
                self._check_caught_up(subjects, run.workload.drain_ns / 1e9)
            clients.disconnect()
            on_failure.pop_all()
        return Measurement(outcome, costs, costs.details | details)

    def _settle(self, subjects: int) -> None:
        self.server.settle(subjects, SETTLE_TIMEOUT_S + subjects * SETTLE_S_PER_SUBJECT)

    def _time_programs(self, run: Run, subjects: int) -> list[tuple[str, int, int, int, int]]:
        """Repeats the load briefly with the kernel's statistics on, which slow the programs."""
        activity.debug("timing the BPF programs")
        variant = run.variant
        timed_modes = TC_MODES if variant.cut_through else set(OFFLOAD_MODES) - {"off"}
        if variant.switch_to and variant.switch_to not in timed_modes and variant.offload:
            self.server.set_offload(variant.offload)
            self._settle(subjects)
        self.server.start_program_statistics()
        self.clients.phase(min(run.workload.duration_ns, STATISTICS_PASS_NS), lambda: None)
        programs = self.server.program_statistics()
        assert programs is not None
        with contextlib.closing(self.clients.outcome()) as outcome:
            return [
                (name, count, ns, outcome.sent, outcome.received) for name, count, ns in programs
            ]

    @contextlib.contextmanager
    def _dropping_packets(self, share: float | None) -> Iterator[None]:
        """Packets are dropped only during the load, since the handshakes are not measured."""
        if not share:
            yield
            return
        assert self.testbed and self.testbed.switch
        loss.set_loss(self.testbed.switch, share)
        yield
        loss.set_loss(self.testbed.switch, 0)

    def _check_caught_up(self, subjects: int, timeout_s: float) -> None:
        """Fails the run if changes piled up unread, which would overstate the achieved rate."""
        behind_s, start = self.clients.confirm_changes(), time.monotonic()
        self.server.settle(subjects, timeout_s)
        if (behind_s := behind_s + time.monotonic() - start) > timeout_s:
            raise Overload(f"the broker was {behind_s:.1f} s behind the changes of subscriptions")
