"""Sets up deployments on a plan's hosts, in namespaces or on real machines, and keeps them."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from subduct_experiments.drivers import client_version, server_version
from subduct_experiments.errors import Missing, RunError
from subduct_experiments.generator.transports.nats import WINDOW_FRAMES
from subduct_experiments.hosts.group import ClientGroup
from subduct_experiments.hosts.remote import AgentConnection, RemoteGroups, RemoteServer
from subduct_experiments.hosts.server import Server, started_server
from subduct_experiments.meters.syscalls import SyscallCounter
from subduct_experiments.plan.hosts import Address, Hosts, Machine
from subduct_experiments.plan.runs import Run
from subduct_experiments.plan.variant import Variant
from subduct_experiments.runner.core_only import measure_core
from subduct_experiments.runner.deployment import Deployment, on_client_host
from subduct_experiments.runner.measurement import Measurement
from subduct_experiments.runner.pinning import Pinning
from subduct_experiments.runner.search import search
from subduct_experiments.system import provenance
from subduct_experiments.system.interrupts import Interrupts
from subduct_experiments.testbed.link import Link, backlog_packets
from subduct_experiments.testbed.topology import INTERFACE, Testbed, back_to_back, bridged

Versions = dict[Variant, str | Missing]


def _given_address(variant: Variant) -> Address:
    parts = urlsplit(variant.url or "")
    return parts.hostname or "127.0.0.1", parts.port or 0


def _version(
    variant: Variant, server: Callable[[Variant], str], *clients: Callable[[Variant], str]
) -> str | Missing:
    try:
        versions = [client(variant) for client in clients]
        return server(variant) if variant.is_started else versions[0]
    except Missing as error:
        return error


def _connected(host: Machine) -> contextlib.closing[AgentConnection]:
    return contextlib.closing(AgentConnection(host))


def _describe(agent: AgentConnection) -> dict[str, str]:
    about: dict[str, str] = agent.call("describe")
    if "build_hash" not in about:
        raise RunError(
            f"{agent.name} has an older Subduct, which cannot say what code it runs: "
            "install this one there"
        )
    return about


@dataclass(frozen=True)
class LocalPlacement:
    """Runs on this machine. Each broker has its own namespaces, and waits there between runs."""

    hosts: Hosts
    pinning: Pinning
    temp_root: Path
    syscalls: Callable[[], SyscallCounter]
    keeps_brokers = True

    def inspect(self, variants: list[Variant]) -> tuple[dict[str, str], Versions]:
        """Returns the environment, and each variant's version or the reason why it cannot run."""
        versions = {each: _version(each, server_version, client_version) for each in variants}
        if any(each.is_started and isinstance(versions[each], str) for each in variants):
            # The counter is loaded now, so that its cost falls on every variant alike.
            self.syscalls()
        return provenance.describe_host(), versions

    def code(self) -> dict[str, str]:
        return provenance.describe()

    def open(self, run: Run) -> Deployment:
        variant, count = run.variant, self.hosts.groups
        with contextlib.ExitStack() as stack:
            if variant.is_started:
                testbed = stack.enter_context(self._network(variant))
                host = Machine(
                    address=testbed.broker.address,
                    interface=INTERFACE,
                    xdp=self.hosts.xdp,
                    keep_awake=self.hosts.keep_awake,
                )
                cpus, syscalls = self.pinning.broker_cpus(run), self.syscalls()
                with testbed.broker.namespace.entered():
                    started = started_server(
                        variant, host, cpus, self.temp_root, syscalls, self.pinning.generator
                    )
                    server = stack.enter_context(started)
                address, topology = (host.address, host.port), testbed.description
            else:
                testbed, server, address = None, Server(), _given_address(variant)
                topology = f"this machine to {address[0]}" if variant.url else "loopback"
            details = {"topology": topology, "pinning": self.pinning.describe(run)}
            if count == 1:
                group = stack.enter_context(contextlib.closing(ClientGroup()))
                return Deployment(server, group, address, testbed, details, stack.pop_all())
            agents, free, used = [], self.pinning.generator_cpus, []
            for number in range(count):
                with on_client_host(testbed, number):
                    agents.append(stack.enter_context(_connected(Machine())))
            for number, agent in enumerate(agents):
                used.append(agent.call("start_group", free, number, count, False))
            details["group_cpus"] = ", ".join(used)
            groups = RemoteGroups(agents)
            return Deployment(server, groups, address, testbed, details, stack.pop_all())

    def fit_to_link(self, run: Run) -> Run:
        """Narrows a default window of frames until all that is in flight fits a receive queue.

        A nic link drops what a CPU's queue cannot hold, and nothing sends a frame again. Every
        group's packets can be in one queue, since the bridge works on the broker's CPU.
        """
        workload, variant = run.workload, run.variant
        is_steered = self.hosts.link == "nic" and variant.is_started
        has_default = workload.kind == "flat_out" and not workload.window
        if not (is_steered and has_default and variant.transport == "datagram"):
            return run
        frames = backlog_packets() // (self.hosts.groups * (_copies_per_frame(run) + 1))
        if frames >= WINDOW_FRAMES // run.answers:
            return run
        return run.with_workload(window=max(1, frames) * run.batch)

    def _network(self, variant: Variant) -> contextlib.AbstractContextManager[Testbed]:
        """The link depends on nothing that differs between the runs of one deployment."""
        groups, is_native = self.hosts.groups, self.hosts.xdp == "native"
        if self.hosts.link == "nic":
            link = self.pinning.nic_link(groups, pinned=variant.pinned, native_xdp=is_native)
        else:
            link = Link(native_xdp=is_native)
        is_bridged = self.hosts.bridged or link.needs_bridge
        return bridged(groups, link) if is_bridged else back_to_back(link)


def _copies_per_frame(run: Run) -> int:
    """A queue group shares out the messages of a frame among its members."""
    return run.fanout * min(run.batch, max(1, run.workload.queue_members))


@dataclass(frozen=True)
class RemotePlacement:
    """Runs on the plan's machines, whose port and interface serve only one broker at a time."""

    broker: Machine | None
    clients: tuple[Machine, ...]
    keeps_brokers = False
    pinning = None

    def inspect(self, variants: list[Variant]) -> tuple[dict[str, str], Versions]:
        with contextlib.ExitStack() as stack:
            hosts = self.broker or self.clients[0], *self.clients
            broker, *clients = (stack.enter_context(_connected(host)) for host in hosts)
            for host, agent in zip(hosts, [broker, *clients], strict=True):
                agent.call("allowed_cpus", host.cpus)
            environment = _describe(broker)
            for number, agent in enumerate(clients, 1):
                about = _describe(agent)
                environment[f"client_host_{number}"] = f"{about['cpu']}, Linux {about['kernel']}"
                environment[f"client_build_hash_{number}"] = about["build_hash"]
            server = functools.partial(broker.call, "server_version")
            checks = [functools.partial(agent.call, "client_version") for agent in clients]
            return environment, {each: _version(each, server, *checks) for each in variants}

    def code(self) -> dict[str, str]:
        """Returns the provenance of the broker's host, which need not be the bench's."""
        with _connected(self.broker or self.clients[0]) as agent:
            return provenance.code_keys_of(_describe(agent))

    def open(self, run: Run) -> Deployment:
        with contextlib.ExitStack() as stack:
            broker = self.broker if run.variant.is_started else None
            server: Server | RemoteServer = Server()
            address, pinning = _given_address(run.variant), []
            if broker:
                agent = stack.enter_context(_connected(broker))
                pinning.append(f"broker on CPU {agent.call('start_server', run.variant, broker)}")
                server, address = RemoteServer(agent), (broker.address, broker.port)
            agents = [stack.enter_context(_connected(host)) for host in self.clients]
            for number, (host, agent) in enumerate(zip(self.clients, agents, strict=True)):
                place, groups = self.clients[:number].count(host), self.clients.count(host)
                beside = broker is not None and broker.ssh == host.ssh
                cpu = agent.call("start_group", host.cpus, place, groups, beside)
                pinning.append(f"group {number + 1} on CPU {cpu}")
            topology = f"{', '.join(agent.name for agent in agents)} to {address[0]}"
            details = {"topology": topology, "pinning": ", ".join(pinning)}
            return Deployment(server, RemoteGroups(agents), address, None, details, stack.pop_all())

    def fit_to_link(self, run: Run) -> Run:
        """Nothing is known about the queues of a real network."""
        return run


def _process_key(variant: Variant) -> Variant:
    """Clears the settings that can change between runs without restarting the broker."""
    key = dataclasses.replace(variant, name="", client="", offload=None, cut_through=False)
    key = dataclasses.replace(key, switch_to=None, switch_at_ns=None)
    return dataclasses.replace(key, transport="") if key.broker == "subduct" else key


class DeploymentPool:
    """Keeps each deployment for later runs, since starting a broker can take longer than a run.

    Only a measurement can be interrupted: set-up and clean-up always finish.
    """

    def __init__(
        self, placement: LocalPlacement | RemotePlacement, temp_root: Path, interrupts: Interrupts
    ) -> None:
        self.placement, self._temp_root, self._interrupts = placement, temp_root, interrupts
        self._open: dict[Variant, Deployment] = {}
        self._code: dict[str, str] = {}

    def current_code(self) -> dict[str, str]:
        """Returns the provenance of the next run, and ends the brokers if the code was edited.

        A new commit that leaves the build as it was changes nothing, and so splits no bench.
        """
        found = self.placement.code()
        if found["build_hash"] != self._code.get("build_hash"):
            self.close()
            self._code = found
        return self._code

    def measure(self, run: Run) -> Measurement:
        if run.workload.kind == "search":
            return search(run, self.measure)
        if run.workload.kind == "core_only" and (pinning := self.placement.pinning):
            with self._interrupts.held(False):
                measured = measure_core(run, pinning.broker_cpus(run), self._temp_root)
            measured.environment["pinning"] = pinning.describe(run)
            return measured
        if run.workload.kind == "memory":  # A broker that has served before has memory to reuse.
            fresh = self.placement.open(run)
            with contextlib.closing(fresh), self._interrupts.held(False):
                return fresh.measure(run)
        key = _process_key(run.variant)
        if key not in self._open:
            if not self.placement.keeps_brokers:
                self.close()
            self._open[key] = self.placement.open(run)
        try:
            with self._interrupts.held(False):
                return self._open[key].measure(self.placement.fit_to_link(run))
        except (RunError, KeyboardInterrupt):
            self._open.pop(key).close()
            raise

    def close(self) -> None:
        with contextlib.ExitStack() as stack:
            while self._open:
                stack.callback(self._open.popitem()[1].close)
