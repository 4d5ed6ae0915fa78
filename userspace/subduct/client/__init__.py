"""An asyncio client for core NATS, and for Subduct's datagram leg (docs/guides/client.md).

The names here, in ``blocking`` and in ``patterns`` are the whole public interface. Start reading at
``client``. A message goes out through ``connection.outbox``, and comes in through
``protocol.dispatch``. Those are compiled; ``sender`` and ``dispatcher`` hold their policy.
"""

from subduct.client.client import Client, connect
from subduct.client.datagram.counts import Counts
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
from subduct.client.protocol.message import Message
from subduct.client.subscription import Subscription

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
