"""The relays that Subduct's userspace paths are held against."""

from subduct import __version__
from subduct_experiments.drivers.driver import Driver
from subduct_experiments.generator.clients import OverTcp, ThroughRelay
from subduct_experiments.generator.wiring import Address, Wiring
from subduct_experiments.plan import Run
from subduct_experiments.system.process import module_command


class RelayDriver(Driver):
    @classmethod
    def version(cls) -> str:
        return __version__

    @classmethod
    def wiring(cls, address: Address, run: Run) -> Wiring:
        return (OverTcp if run.variant.transport == "tcp" else ThroughRelay)(address, run)

    def command(self) -> list[str]:
        address = self.berth.host, str(self.berth.port)
        return [*module_command("subduct_experiments.relay"), *address, self.variant.transport]
