"""A driver for each broker: how to start it, connect to it, and ask what it did.

Start at ``driver``. A new driver is a module here or in ``peers``, and an entry in ``BUILT_IN``.
Other packages add theirs through ``plugin``.
"""

import importlib
import inspect

from subduct_experiments.drivers.driver import Driver
from subduct_experiments.drivers.library import LibraryTransport
from subduct_experiments.errors import Missing
from subduct_experiments.generator.transports.transport import Transport
from subduct_experiments.plan.brokers import BROKERS, BUILT_IN
from subduct_experiments.plan.variant import Variant


def load_driver(broker: str) -> type[Driver]:
    """Raises Missing if the broker's plug-in or its client library is not installed."""
    if broker not in BROKERS:
        raise Missing(f"the plug-in for {broker} is missing: install it on each host")
    path = BROKERS[broker].driver
    try:
        module, _, name = path.partition(":")
        driver = getattr(importlib.import_module(module, __name__), name, None)
    except ModuleNotFoundError as error:
        if f"{module}.".startswith(f"{error.name}."):
            raise BROKERS.broken(broker, error) from error
        cure = "run `make peers`" if broker in BUILT_IN else "install it"
        raise Missing(f"the Python module {error.name} is missing: {cure}") from None
    except Exception as error:
        raise BROKERS.broken(broker, error) from error
    if not (isinstance(driver, type) and issubclass(driver, Driver)):
        raise BROKERS.broken(broker, f"{path} is not a subclass of Driver, as module:Class")
    if lacking := _lacking(driver):
        raise BROKERS.broken(broker, f"{path} lacks {' and '.join(lacking)}")
    return driver


def _lacking(driver: type[Driver]) -> list[str]:
    """Returns the names that the driver and its transport must define, but do not."""
    lacking = sorted(driver.__abstractmethods__)
    if inspect.getattr_static(driver, "transport") is not vars(Driver)["transport"]:
        return lacking
    transport = getattr(driver, "transport_class", None)
    if not (isinstance(transport, type) and issubclass(transport, Transport)):
        return [*lacking, "transport_class"]
    names = sorted(transport.__abstractmethods__)
    if issubclass(transport, LibraryTransport) and not hasattr(transport, "library"):
        names.append("library")
    return lacking + [f"{transport.__name__}.{name}" for name in names]


def server_version(variant: Variant) -> str:
    """Raises Missing if the server is not installed on this host."""
    driver = load_driver(variant.broker)
    version = driver.server_version(variant)
    if driver.command is Driver.command:
        raise BROKERS.broken(variant.broker, "it has a server, and its driver lacks command")
    return version


def client_version(variant: Variant) -> str:
    """Raises Missing if the client is not installed on this host.

    The result is the version to store for a variant whose server the bench does not start.
    """
    driver = load_driver(variant.broker)
    driver.check_client(variant)
    return "unknown" if variant.url else "" if variant.is_started else driver.version()
