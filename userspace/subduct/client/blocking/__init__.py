"""The client without asyncio: the same calls and arguments, not awaited (docs/guides/client.md).

Start at ``client``. A call reads and writes the sockets in the caller's own thread, through the
``poller``. The asyncio client's policy runs on a ``background`` thread, which also serves the
sockets while no call does.
"""

from subduct.client.blocking.client import Client, Subscription, connect

__all__ = ["Client", "Subscription", "connect"]
