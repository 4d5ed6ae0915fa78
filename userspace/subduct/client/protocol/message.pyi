from collections.abc import Callable, Mapping
from typing import Any

class Message:
    subject: str
    data: bytes
    reply: str | None
    headers: Mapping[str, str]
    """Empty if there are none. The values of a repeated name are joined with commas."""
    status: int | None
    """Set in a notice from the server: 503 says that nobody took a message with this reply."""

    size: int
    """In bytes, with its subjects and headers."""

    def __init__(
        self,
        subject: str,
        data: bytes,
        reply: str | None,
        headers: Mapping[str, str],
        status: int | None,
        sender: Callable[[str, bytes, Mapping[str, str] | None], Any],
    ) -> None: ...
    def __copy__(self) -> Message: ...
    def respond(self, payload: bytes = b"", *, headers: Mapping[str, str] | None = None) -> Any:
        """Publishes on the reply subject. Await it, unless the client is the blocking one."""
