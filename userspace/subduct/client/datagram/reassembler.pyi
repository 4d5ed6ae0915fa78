MAX_SERIES: int
MAX_HELD_BYTES: int

class Reassembler:
    held_bytes: int
    capacity_frames: int
    """How many frames the socket's buffer is sure to hold."""

    def __len__(self) -> int: ...
    def send_acks(self) -> None: ...
    def note_stream(self, pongs: int, now_ns: int) -> None:
        """The stream has brought something, and so many PONGs in all."""

    def release_all(self, now_ns: int, sid: int | None = None) -> None:
        """For when no more repairs can come: delivers what is held, and reports the gaps."""
