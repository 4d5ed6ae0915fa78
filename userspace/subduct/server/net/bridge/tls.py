"""The TLS layer.

It works on memory BIOs. Given the socket, OpenSSL would save some copying, but would make a system
call and a trip through the network stack for each record, which costs more.
"""

import contextlib
import ssl

from subduct.config.tls_context import describe_error
from subduct.server.net.bridge.layer import CHUNK_BYTES, Bytes, Layer
from subduct.server.net.certificates import key_digest, tls_state_of

RECORD_BYTES = 16 << 10
SLICE_BYTES = 64 << 10
"""How much of a chunk OpenSSL is given at once, so that its copies stay in the CPU's cache."""


class SharedBuffers:
    """The buffers that all TLS sessions of one thread share. Each call leaves them empty.

    A memory BIO never shrinks, so with its own a connection would keep the size of its largest
    burst for life. OpenSSL keeps a record that was cut short in the session, not here.
    """

    def __init__(self) -> None:
        self.incoming = ssl.MemoryBIO()
        self.outgoing = ssl.MemoryBIO()
        # A chunk may also complete a record that began in the one before.
        self.plain = memoryview(bytearray(CHUNK_BYTES + 2 * RECORD_BYTES))


class TlsLayer(Layer):
    def __init__(
        self,
        buffers: SharedBuffers,
        context: ssl.SSLContext,
        pinned: frozenset[str],
        server_hostname: str | None,
    ) -> None:
        self._buffers = buffers
        self._pinned = pinned
        self._session = context.wrap_bio(
            buffers.incoming, buffers.outgoing, server_hostname is None, server_hostname
        )

    def unwrap(self, data: Bytes) -> Bytes:
        buffers = self._buffers
        incoming, outgoing, plain = buffers.incoming, buffers.outgoing, buffers.plain
        size, read = 0, self._session.read
        try:
            # Loop once even with no data, since a TLS client begins the handshake unprompted.
            for at in range(0, len(data) or 1, SLICE_BYTES):
                incoming.write(data[at : at + SLICE_BYTES])
                try:
                    if not self.established:
                        self._handshake()
                    while incoming.pending and not self.ended:
                        count: int = read(RECORD_BYTES, plain[size:])  # type: ignore[assignment]
                        size += count
                        self.ended = not count
                except ssl.SSLWantReadError:
                    continue
                if self.ended:
                    break
        except ssl.SSLZeroReturnError:
            self.ended = True
        except ssl.SSLError as error:
            self.fail(describe_error(error))
        finally:
            if incoming.pending:
                incoming.read()
            if outgoing.pending:
                self._replies += outgoing.read()
        return plain[:size]

    def _handshake(self) -> None:
        self._session.do_handshake()
        if self._pinned and (digest := key_digest(self._session)) not in self._pinned:
            self.fail(f"certificate not pinned: {digest or 'none was shown'}")
            return
        self.tls_state = tls_state_of(self._session)
        self.established = True

    def wrap(self, data: Bytes) -> Bytes:
        if not data or self.fault:
            return b""
        try:
            self._session.write(data)
        except ssl.SSLError as error:
            self.fail(describe_error(error))
        finally:
            wrapped = self._buffers.outgoing.read()
        return wrapped

    def close_bytes(self) -> Bytes:
        if self.fault or not self.established:
            return b""
        # `unwrap` sends close_notify, and then complains that the peer's has not come.
        with contextlib.suppress(ssl.SSLError):
            self._session.unwrap()
        return self._buffers.outgoing.read()
