"""The client's exceptions, told apart by what the caller can do about them."""

from subduct.errors import SubductError


class InvalidError(SubductError, ValueError):
    """An argument is not valid. The connection is unharmed."""


class ConnectError(SubductError):
    """No connection was made."""


class LoginError(ConnectError):
    """The server refused the login, or wants one."""


class DatagramError(SubductError):
    """The datagram leg is not available. A connection without it may work."""


class ClosedError(SubductError):
    """The connection or the subscription has ended."""


class RefusedError(SubductError):
    """The server refused an operation, and kept the connection."""


class UnconfirmedError(SubductError):
    """Messages may be lost, because their connection or leg ended. The client goes on."""


class LostError(SubductError):
    """Messages for a subscription were dropped, as a rule because it was read too slowly."""


class NoRespondersError(SubductError):
    """Nobody subscribes to the subject of a request."""


class TimedOutError(SubductError, TimeoutError):
    """An answer did not come in time."""
