"""nats-server, with no settings but the variant's, or any NATS server by URL."""

import subprocess
from importlib.util import find_spec

from subduct_experiments.drivers.driver import Driver, find_program
from subduct_experiments.drivers.nats_config import config_flags
from subduct_experiments.drivers.public_clients import PublicClient
from subduct_experiments.errors import Missing
from subduct_experiments.generator.transports.nats import DatagramTransport, TcpTransport
from subduct_experiments.generator.transports.transport import Transport
from subduct_experiments.plan.hosts import Address
from subduct_experiments.plan.runs import Run
from subduct_experiments.plan.variant import Variant

VERSION_PREFIX = "nats-server: v"
VERSION_TIMEOUT_S = 10


def _executable(variant: Variant | None = None) -> str:
    if variant and variant.executable:
        cure = f"give variants.{variant.name}.executable the path of a nats-server"
        return find_program(variant.executable.path, cure)
    return find_program("nats-server", "run `apt install nats-server`")


def _version(executable: str) -> str:
    try:
        said = subprocess.run(
            [executable, "-v"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=VERSION_TIMEOUT_S,
            check=False,
        ).stdout.decode(errors="replace")
    except OSError as error:
        raise Missing(f"cannot run {executable}: {error.strerror}") from None
    except subprocess.TimeoutExpired:
        said = ""
    if not said.startswith(VERSION_PREFIX):
        raise Missing(f"{executable} is not a nats-server: with -v, it names no version of one")
    return said.removeprefix(VERSION_PREFIX).strip()


class NatsServerDriver(Driver):
    @classmethod
    def version(cls) -> str:
        return _version(_executable())

    @classmethod
    def server_version(cls, variant: Variant) -> str:
        return _version(_executable(variant)) if variant.executable else cls.version()

    @classmethod
    def check_client(cls, variant: Variant) -> None:
        if variant.client == "python" and find_spec("nats") is None:
            raise Missing("the Python module nats is missing: run `make peers`")

    @classmethod
    def transport(cls, address: Address, run: Run) -> Transport:
        if run.variant.client == "python":
            from subduct_experiments.drivers.nats_py import NatsPy

            return NatsPy(address, run)
        if run.variant.client != "compiled":
            return PublicClient(address, run)
        return (TcpTransport if run.variant.transport == "tcp" else DatagramTransport)(address, run)

    def command(self) -> list[str]:
        return [_executable(self.variant), *self._shared_flags()]

    def _shared_flags(self) -> list[str]:
        host, port = self.location.host, str(self.location.port)
        return ["-a", host, "-p", port, *config_flags(self.variant, self.location)]
