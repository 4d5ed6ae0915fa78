"""The part of the start that may need root. It starts no thread."""

import contextlib
from typing import NamedTuple

from subduct.config.checks import find_user
from subduct.config.settings import Settings
from subduct.core.router import Router
from subduct.server.offloader import Offloader
from subduct.server.ports import Ports
from subduct.server.wrapping import Contexts


class Footing(NamedTuple):
    ports: Ports
    contexts: Contexts
    router: Router
    offloader: Offloader


def gain_footing(settings: Settings, opened: contextlib.ExitStack) -> Footing:
    """Returns as the user that the daemon is to run as."""
    contexts, ports = Contexts.of(settings), Ports(settings, opened)
    router = Router(settings.tuning, clustered=bool(settings.cluster))
    offloader = Offloader(settings, router, ports.clients)
    if settings.run_as:
        from subduct.server import privilege

        if offloads := bool(settings.interfaces) and settings.offers_datagrams:
            offloader.load_ahead()
        privilege.become(find_user(settings.run_as), offloads=offloads)
    return Footing(ports, contexts, router, offloader)
