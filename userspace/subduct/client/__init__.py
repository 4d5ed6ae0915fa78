"""An asyncio client for core NATS, and for Subduct's datagram leg (docs/guides/client.md).

The names here are the whole public interface. The modules behind them may change.
"""

from subduct.client.client import Client, connect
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
from subduct.client.message import Message
from subduct.client.sequences import Counts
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
