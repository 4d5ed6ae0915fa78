"""nats-server, with no settings but the variant's, or any NATS server by URL."""

from importlib.util import find_spec

from subduct_experiments.drivers.driver import Driver, find_program, output_of
from subduct_experiments.drivers.nats_config import config_flags
from subduct_experiments.errors import Missing
from subduct_experiments.generator.transports.nats import DatagramTransport, TcpTransport
from subduct_experiments.generator.transports.transport import Transport
from subduct_experiments.plan.hosts import Address
from subduct_experiments.plan.runs import Run
from subduct_experiments.plan.variant import Variant


def _executable() -> str:
    return find_program("nats-server", "run `apt install nats-server`")


class NatsServerDriver(Driver):
    @classmethod
    def version(cls) -> str:
        return output_of(_executable(), "-v").strip().removeprefix("nats-server: v")

    @classmethod
    def check_client(cls, variant: Variant) -> None:
        if variant.client == "python" and find_spec("nats") is None:
            raise Missing("the Python module nats is missing: run `make peers`")

    @classmethod
    def transport(cls, address: Address, run: Run) -> Transport:
        if run.variant.client == "python":
            from subduct_experiments.drivers.nats_py import NatsPy

            return NatsPy(address, run)
        return (TcpTransport if run.variant.transport == "tcp" else DatagramTransport)(address, run)

    def command(self) -> list[str]:
        return [_executable(), *self._shared_flags()]

    def _shared_flags(self) -> list[str]:
        host, port = self.location.host, str(self.location.port)
        return ["-a", host, "-p", port, *config_flags(self.variant, self.location)]
