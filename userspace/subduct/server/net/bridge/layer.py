"""A protocol that wraps a byte stream. A layer does no I/O."""

from abc import ABC, abstractmethod

from subduct.server.net.certificates import TlsState

Bytes = bytes | bytearray | memoryview

CHUNK_BYTES = 512 << 10
"""The most that is read from a socket, or inflated, in one turn."""


class HandshakeError(OSError):
    """Why a connection was not let in, fit for a log line."""


class Layer(ABC):
    established = False
    ended = False
    """The peer has said that it is done, or has broken the protocol."""
    has_more = False
    """Input is held back: `unwrap` has more to give without being fed."""
    fault = ""
    tls_state: TlsState | None = None
    _replies = b""

    @abstractmethod
    def unwrap(self, data: Bytes) -> Bytes:
        """The plain bytes in what the peer sent. Any layer's next call may overwrite them."""

    @abstractmethod
    def wrap(self, data: Bytes) -> Bytes:
        """What to send the peer, so that it gets these plain bytes."""

    @abstractmethod
    def close_bytes(self) -> Bytes:
        """The last bytes to send."""

    def replies(self) -> Bytes:
        """What the protocol itself has to send. To be taken after each `unwrap`."""
        replies, self._replies = self._replies, b""
        return replies

    def fail(self, fault: str) -> None:
        self.ended = True
        self.fault = fault


class LayerStack(Layer):
    """One layer inside another."""

    def __init__(self, outer: Layer, inner: Layer) -> None:
        self._outer = outer
        self._inner = inner

    def unwrap(self, data: Bytes) -> Bytes:
        outer, inner = self._outer, self._inner
        plain = inner.unwrap(outer.unwrap(data) if data else data)
        self.established = inner.established
        self.has_more = inner.has_more
        self.ended = inner.ended or (outer.ended and not inner.has_more)
        self.fault = inner.fault or outer.fault
        self.tls_state = outer.tls_state
        return plain

    def wrap(self, data: Bytes) -> Bytes:
        return self._outer.wrap(self._inner.wrap(data))

    def replies(self) -> Bytes:
        return b"".join((self._outer.replies(), self._outer.wrap(self._inner.replies())))

    def close_bytes(self) -> Bytes:
        return b"".join((self._outer.wrap(self._inner.close_bytes()), self._outer.close_bytes()))
