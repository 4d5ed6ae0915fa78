"""A deployment, which is one broker with its clients, and the steps of a run against it."""

import contextlib
import time
from collections.abc import Iterator
from dataclasses import dataclass

from subduct.errors import SubductError
from subduct_experiments.errors import Overload, RunError
from subduct_experiments.hosts.group import ClientGroup
from subduct_experiments.hosts.remote import RemoteGroups, RemoteServer
from subduct_experiments.hosts.server import Server
from subduct_experiments.plan.hosts import Address
from subduct_experiments.plan.runs import Run
from subduct_experiments.runner.measurement import Measurement
from subduct_experiments.runner.memory import measure_memory
from subduct_experiments.testbed import loss
from subduct_experiments.testbed.topology import Testbed

SETTLE_TIMEOUT_S = 10.0
SETTLE_S_PER_SUBJECT = 0.001
RETRANSMIT_DRAIN_NS = 30 * 10**9  # TCP doubles its wait with each loss in a row.


def on_client_host(testbed: Testbed | None, number: int) -> contextlib.AbstractContextManager[None]:
    return testbed.clients[number].namespace.entered() if testbed else contextlib.nullcontext()


@dataclass(frozen=True)
class Deployment:
    """Has its own network, so that no broker ever runs behind another's BPF programs."""

    server: Server | RemoteServer
    clients: ClientGroup | RemoteGroups
    address: Address
    testbed: Testbed | None
    details: dict[str, str]
    resources: contextlib.ExitStack

    def measure(self, run: Run) -> Measurement:
        """Raises RunError if the run failed, after which the deployment must be closed."""
        try:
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

    def _connect_and_measure(self, run: Run) -> Measurement:
        server, clients = self.server, self.clients
        is_retransmitted = bool(run.workload.loss) and run.variant.transport == "tcp"
        if is_retransmitted:
            run = run.with_workload(drain_ns=max(run.workload.drain_ns, RETRANSMIT_DRAIN_NS))
        server.prepare(run)
        subjects, details = clients.connect(run, self.address)
        server.settle(subjects, SETTLE_TIMEOUT_S + subjects * SETTLE_S_PER_SUBJECT)
        with self._dropping_packets(run.workload.loss):
            clients.warm_up()
            server.start_metering()
            clients.phase(run.workload.duration_ns, server.read_meters)
            costs = server.costs()
        outcome = clients.outcome()
        if run.fanout and not outcome.received:
            raise Overload(f"none of {outcome.sent:,} messages was delivered")
        if is_retransmitted and outcome.lost:
            raise Overload(f"{outcome.lost:,} deliveries are missing, which TCP may yet resend")
        kernel_deliveries = costs.counters.get("kernel_deliveries")
        if outcome.seen_from_kernel not in (None, kernel_deliveries):
            raise RunError(
                f"{outcome.seen_from_kernel} probes came back with a checksum adjustment, "
                f"but the kernel counted {kernel_deliveries} deliveries"
            )
        if run.workload.change_rate:
            self._check_caught_up(subjects, run.workload.drain_ns / 1e9)
        clients.disconnect()
        return Measurement(outcome, costs, costs.details | details)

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
