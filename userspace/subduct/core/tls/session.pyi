from subduct.core.tls.context import TlsContext, TlsError

class NameMismatchError(TlsError):
    """The server's certificate is valid, but is not for the name that was asked for."""

class TlsSession:
    """It does no I/O. Once a worker has adopted it, it is of no more use here."""

    def __init__(self, context: TlsContext, server_name: str | None = ...) -> None:
        """With the name or address of a server, this is the client."""

    @property
    def is_established(self) -> bool: ...
    @property
    def has_ended(self) -> bool:
        """Whether the peer has said that it is done, or has broken the protocol."""

    def receive(self, records: bytes) -> bytes:
        """Goes on with the handshake, and returns any plain text. Raises TlsError if that fails."""

    def send(self, plain: bytes) -> None: ...
    def close(self) -> None: ...
    def take_output(self) -> bytes:
        """The records to send. Any of the last three calls may have made some."""

    @property
    def version(self) -> str: ...
    @property
    def cipher(self) -> str: ...
    @property
    def is_peer_verified(self) -> bool: ...
    def peer_key(self) -> bytes | None:
        """The SubjectPublicKeyInfo of the peer's certificate, verified or not."""

    def peer_subject(self) -> list[list[tuple[str, str]]]:
        """The parts of the verified certificate's name, each with OpenSSL's long names of types."""

    def peer_alternative_names(self) -> list[tuple[str, str]]:
        """Each is of the kind "email", "DNS" or "URI"."""
