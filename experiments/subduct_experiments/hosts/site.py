"""Where a plan runs: checks its hosts, and sets up a station for each broker."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from urllib.parse import urlsplit

from subduct_experiments import machine
from subduct_experiments.drivers import client_version, server_version
from subduct_experiments.errors import Missing, RunError
from subduct_experiments.generator.wiring import Address
from subduct_experiments.hosts.group import Group
from subduct_experiments.hosts.link import Link
from subduct_experiments.hosts.remote import Groups, RemoteServer
from subduct_experiments.hosts.server import Server, StartedServer
from subduct_experiments.meters.syscalls import SyscallCounter
from subduct_experiments.pinning import Pinning
from subduct_experiments.plan import Hosts, Machine, Run, Variant
from subduct_experiments.station import Station
from subduct_experiments.system import provenance
from subduct_experiments.testbed.topology import INTERFACE, back_to_back, bridged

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


@contextlib.contextmanager
def _linked(host: Machine) -> Iterator[Link]:
    with contextlib.closing(Link(host)) as link:
        yield link


def _describe(link: Link) -> dict[str, str]:
    about: dict[str, str] = link.call("describe")
    if "build_hash" not in about:
        raise RunError(
            f"{link.name} has an older Subduct, which cannot say what code it runs: "
            "install this one there"
        )
    return about


class ThisMachine:
    """Each broker gets namespaces of its own, and so can wait there for its next run."""

    keeps_brokers = True

    def __init__(
        self,
        hosts: Hosts,
        pinning: Pinning,
        scratch: Path,
        counter: Callable[[], SyscallCounter],
    ) -> None:
        self._hosts, self.pinning, self._scratch, self._counter = hosts, pinning, scratch, counter

    def survey(self, variants: list[Variant]) -> tuple[dict[str, str], Versions]:
        """The environment, and each variant's version or why it cannot run."""
        versions = {each: _version(each, server_version, client_version) for each in variants}
        if any(each.is_started and isinstance(versions[each], str) for each in variants):
            self._counter()  # Now, so that its cost falls on every variant alike.
        return machine.describe(), versions

    def code(self) -> dict[str, str]:
        return provenance.describe()

    def open(self, run: Run) -> Station:
        variant, count = run.variant, self._hosts.groups
        with contextlib.ExitStack() as stack:
            if variant.is_started:
                testbed = stack.enter_context(
                    bridged(count) if self._hosts.bridged else back_to_back()
                )
                host = Machine(address=testbed.broker.address, interface=INTERFACE)
                cpus, counter = self.pinning.broker_cpus(run), self._counter()
                with testbed.broker.namespace.entered():
                    server: Server = StartedServer(variant, host, cpus, self._scratch, counter)
                stack.callback(server.close)
                address, topology = (host.address, host.port), testbed.description
            else:
                testbed, server, address = None, Server(), _given_address(variant)
                topology = f"this machine to {address[0]}" if variant.url else "loopback"
            details = {"topology": topology, "pinning": self.pinning.describe(run)}
            if count == 1:
                group: Group | Groups = stack.enter_context(contextlib.closing(Group()))
                return Station(server, group, address, testbed, details, stack.pop_all())
            links = []
            for number in range(count):
                with (
                    testbed.clients[number].namespace.entered()
                    if testbed
                    else contextlib.nullcontext()
                ):
                    links.append(stack.enter_context(_linked(Machine())))
            free = self.pinning.generator_cpus
            used = [
                link.call("start_group", free, at, count, False) for at, link in enumerate(links)
            ]
            details["group_cpus"] = ", ".join(used)
            return Station(server, Groups(links), address, testbed, details, stack.pop_all())


class Machines:
    """Their port and their interface can serve only one broker at a time."""

    keeps_brokers = False
    pinning = None

    def __init__(self, hosts: Hosts) -> None:
        self._broker, self._clients = hosts.broker, hosts.clients

    def survey(self, variants: list[Variant]) -> tuple[dict[str, str], Versions]:
        with contextlib.ExitStack() as stack:
            hosts = self._broker or self._clients[0], *self._clients
            broker, *clients = (stack.enter_context(_linked(host)) for host in hosts)
            for host, link in zip(hosts, [broker, *clients], strict=True):
                link.call("allowed_cpus", host.cpus)
            environment = _describe(broker)
            for number, link in enumerate(clients, 1):
                about = _describe(link)
                environment[f"client_host_{number}"] = f"{about['cpu']}, Linux {about['kernel']}"
                environment[f"client_build_hash_{number}"] = about["build_hash"]
            server = functools.partial(broker.call, "server_version")
            checks = [functools.partial(link.call, "client_version") for link in clients]
            return environment, {each: _version(each, server, *checks) for each in variants}

    def code(self) -> dict[str, str]:
        """That of the broker's host, which need not be the bench's."""
        with _linked(self._broker or self._clients[0]) as link:
            return provenance.code_in(_describe(link))

    def open(self, run: Run) -> Station:
        with contextlib.ExitStack() as stack:
            broker = self._broker if run.variant.is_started else None
            server, address, pinning = Server(), _given_address(run.variant), []
            if broker:
                link = stack.enter_context(_linked(broker))
                pinning.append(f"broker on CPU {link.call('start_server', run.variant, broker)}")
                server, address = RemoteServer(link), (broker.address, broker.port)
            links = [stack.enter_context(_linked(host)) for host in self._clients]
            for number, (host, link) in enumerate(zip(self._clients, links, strict=True)):
                place, crowd = self._clients[:number].count(host), self._clients.count(host)
                beside = broker is not None and broker.ssh == host.ssh
                cpu = link.call("start_group", host.cpus, place, crowd, beside)
                pinning.append(f"group {number + 1} on CPU {cpu}")
            topology = f"{', '.join(link.name for link in links)} to {address[0]}"
            details = {"topology": topology, "pinning": ", ".join(pinning)}
            return Station(server, Groups(links), address, None, details, stack.pop_all())
