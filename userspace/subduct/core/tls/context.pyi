from collections.abc import Sequence
from pathlib import Path

class TlsError(OSError):
    """Has OpenSSL's reason, such as "key values mismatch"."""

class TlsContext:
    """Each method raises TlsError. Names are OpenSSL's, in order of preference."""

    def __init__(self, *, is_server: bool) -> None: ...
    def set_suites_1_2(self, names: Sequence[str]) -> None:
        """With none, only TLS 1.3 is spoken."""

    def set_suites_1_3(self, names: Sequence[str]) -> None: ...
    def set_curves(self, names: Sequence[str]) -> None: ...
    def load_certificate(self, file: Path) -> None: ...
    def load_key(self, file: Path) -> None: ...
    def set_alternatives(self, contexts: Sequence[TlsContext]) -> None:
        """A client that names a host that this certificate lacks gets the first that has it."""

    def trust(self, file: Path | None) -> None:
        """None stands for the system's authorities."""

    def verify_peers(self) -> None: ...
    def complete_chain(self) -> None:
        """Gives a certificate that came with no chain its issuers from among the trusted ones.

        OpenSSL would otherwise do so in every handshake.
        """
