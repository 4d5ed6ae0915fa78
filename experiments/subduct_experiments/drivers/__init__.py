"""A driver for each broker: how to start it, connect to it, and ask what it did.

Start at ``driver``. A new driver is a module here or in ``peers``, and an entry in ``BROKERS``.
"""

import importlib

from subduct_experiments.drivers.driver import Driver
from subduct_experiments.errors import Missing
from subduct_experiments.plan.brokers import BROKERS
from subduct_experiments.plan.variant import Variant


def load_driver(broker: str) -> type[Driver]:
    """Raises Missing if the broker's client library is not installed."""
    module, name = BROKERS[broker].driver.rsplit(".", 1)
    try:
        driver: type[Driver] = getattr(importlib.import_module(f"{__name__}.{module}"), name)
    except ModuleNotFoundError as error:
        raise Missing(f"the Python module {error.name} is missing: run `make peers`") from None
    return driver


def server_version(variant: Variant) -> str:
    """Raises Missing if the server is not installed on this host."""
    return load_driver(variant.broker).version()


def client_version(variant: Variant) -> str:
    """Raises Missing if the client is not installed on this host.

    The result is the version to store for a variant whose server the bench does not start.
    """
    driver = load_driver(variant.broker)
    driver.check_client(variant)
    return "unknown" if variant.url else "" if variant.is_started else driver.version()
