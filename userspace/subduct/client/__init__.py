"""An asyncio client for core NATS, and for Subduct's datagram leg (docs/guides/client.md).

The names here are the whole public interface. Start reading at ``client``. A message goes out
through ``sender``, and comes in through ``dispatcher`` to a ``subscription`` or the ``inbox``.
"""

from subduct.client.client import Client, connect
from subduct.client.datagram.sequences import Counts
from subduct.client.errors import (
    ClosedError,
    ConnectError,
    DatagramError,
    InvalidError,
    LoginError,
    LostError,
    NoRespondersError,
    RefusedError,
    TimedOutError,
    UnconfirmedError,
)
from subduct.client.subscription import Message, Subscription

__all__ = [
    "Client",
    "ClosedError",
    "ConnectError",
    "Counts",
    "DatagramError",
    "InvalidError",
    "LoginError",
    "LostError",
    "Message",
    "NoRespondersError",
    "RefusedError",
    "Subscription",
    "TimedOutError",
    "UnconfirmedError",
    "connect",
]
