from collections.abc import Callable
from typing import NoReturn

class DatagramRelay:
    def __init__(self, fd: int) -> None: ...
    def set_last_receiver(self, sid: int, source: bytes) -> None:
        """Sids count from 1, so setting the first starts a new list."""

    def run(self, on_other: Callable[[bytes, bytes], None]) -> NoReturn:
        """Forwards PUB frames. Anything else goes to ``on_other``, with its ``sockaddr_in``."""
