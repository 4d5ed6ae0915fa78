"""The part of the start that may need root. It starts no thread."""

import contextlib
from typing import NamedTuple

from subduct.config.checks import find_user
from subduct.config.settings import Settings
from subduct.core.router.router import Router
from subduct.server.datagram.offloader import Offloader
from subduct.server.net.listeners import Listeners
from subduct.server.net.tls_contexts import TlsContexts


class Resources(NamedTuple):
    """What the daemon opens before it gives up root."""

    listeners: Listeners
    contexts: TlsContexts
    router: Router
    offloader: Offloader


def bootstrap(settings: Settings, opened: contextlib.ExitStack) -> Resources:
    """With --run-as, the process is that user by the time this returns."""
    contexts, listeners = TlsContexts.of(settings), Listeners(settings, opened)
    router = Router(settings.tuning, clustered=bool(settings.cluster))
    offloader = Offloader(settings, router, listeners.client_port)
    if settings.run_as:
        from subduct.server import privilege

        has_use = settings.offers_datagrams or settings.cut_through
        if offloads := bool(settings.interfaces) and has_use:
            offloader.preload()
        privilege.become(find_user(settings.run_as), offloads=offloads)
    return Resources(listeners, contexts, router, offloader)
