class WebSocketProbe:
    def __init__(self, may_deflate: bool, max_inflated: int) -> None: ...
    @property
    def has_ended(self) -> bool: ...
    def read(self, data: bytes, room: int) -> bytes:
        """The stream in a client's frames, which the codec gives ``room`` bytes at a time."""

    def close(self) -> bytes:
        """All the frames that the server has to send: its pongs, and then its close frame."""
