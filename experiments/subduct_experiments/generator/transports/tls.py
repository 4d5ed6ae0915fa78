"""The generator's side of a TLS connection."""

import functools
import os
import socket
import ssl

from subduct_experiments.errors import Overload, RunError

READ_BYTES = 256 << 10
RECORD_BYTES = 16 << 10

_ciphertext = memoryview(bytearray(READ_BYTES))  # One thread reads all connections.


@functools.cache
def client_context() -> ssl.SSLContext:
    # The broker was started for this bench, with a certificate that nobody has signed.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    # Hosts prefer different curves, and a handshake with P-384 costs several times as much.
    context.set_ecdh_curve("prime256v1")
    return context


class TlsStream:
    """Makes one system call for a chunk, where an ``SSLSocket`` makes one or two for each record.

    ``send``, ``sendall`` and ``recv`` stand in for a socket's. The compiled loops use ``send``
    and ``read_into``, which never wait.
    """

    def __init__(self, raw: socket.socket) -> None:
        self._raw, self._fd = raw, raw.fileno()
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._session = client_context().wrap_bio(self._incoming, self._outgoing)
        self._unsent, self._unsent_plain_bytes = memoryview(b""), 0
        self._peeked = b""
        self._handshake()

    @property
    def description(self) -> str:
        cipher, version, _ = self._session.cipher() or ("", "", 0)
        return f"{version}, {cipher}"

    def send(self, data: bytes | bytearray | memoryview) -> int:
        """Returns 0 until all the data has left. Until then, each call must repeat that data."""
        if not self._unsent:
            self._unsent_plain_bytes = self._session.write(data)
            self._unsent = memoryview(self._outgoing.read())
        try:
            self._unsent = self._unsent[os.write(self._fd, self._unsent) :]
        except BlockingIOError:
            return 0
        except OSError as error:
            raise Overload(f"lost the broker: {error.strerror}") from None
        return 0 if self._unsent else self._unsent_plain_bytes

    def read_into(self, buffer: memoryview) -> int:
        """Returns 0 if nothing is there."""
        if size := len(self._peeked):
            buffer[:size], self._peeked = self._peeked, b""
            return size
        if self._incoming.pending or self._session.pending():
            size = self._decrypt(buffer)
        if size:
            return size
        try:
            self._feed(_ciphertext[: os.readv(self._fd, [_ciphertext])])
        except BlockingIOError:
            return 0
        except OSError as error:
            raise Overload(f"lost the broker: {error.strerror}") from None
        return self._decrypt(buffer)

    def sendall(self, data: bytes | bytearray) -> None:
        while data:
            if not (size := self.send(data)):
                self._raw.sendall(self._unsent)
                self._unsent, size = memoryview(b""), self._unsent_plain_bytes
            data = data[size:]

    def recv(self, limit: int, flags: int = 0) -> bytes:
        buffer = memoryview(bytearray(limit))
        while not self._peeked:
            self._peeked = bytes(buffer[: self._decrypt(buffer)])
            if not self._peeked:
                self._feed(self._raw.recv(RECORD_BYTES))
        data = self._peeked[:limit]
        if not flags & socket.MSG_PEEK:
            self._peeked = self._peeked[limit:]
        return data

    def _handshake(self) -> None:
        while True:
            try:
                self._session.do_handshake()
            except ssl.SSLWantReadError:
                self._raw.sendall(self._outgoing.read())
                self._feed(self._raw.recv(RECORD_BYTES))
            except ssl.SSLError as error:
                raise RunError(f"the TLS handshake failed: {error}") from None
            else:
                self._raw.sendall(self._outgoing.read())
                return

    def _feed(self, data: bytes | memoryview) -> None:
        if not data:
            raise Overload("the broker closed a connection")
        self._incoming.write(data)

    def _decrypt(self, buffer: memoryview) -> int:
        size, read = 0, self._session.read
        try:
            while room := len(buffer) - size:
                count: int = read(room, buffer[size:])  # type: ignore[assignment]
                size += count
                # After close_notify, the next read finds the end of the socket.
                if not (count and self._incoming.pending):
                    break
        except ssl.SSLWantReadError:
            pass
        except ssl.SSLError as error:
            raise RunError(f"the broker broke the TLS stream: {error}") from None
        return size
