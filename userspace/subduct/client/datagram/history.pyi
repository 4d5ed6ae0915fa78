MAX_NUMBERED_SUBJECTS: int
MAX_FRAMES: int
MAX_BYTES: int

class History:
    next_number: int
    in_flight: int
    """How many frames are awaited."""
    window: int
    kept_bytes: int
    repairs: int

    def __len__(self) -> int: ...
    @property
    def subject_count(self) -> int: ...
    def has_passed(self, end: int) -> bool:
        """Whether no frame with a number below ``end`` is still awaited."""

    def request_acks(self, now_ns: int) -> None:
        """Asks the receivers of the latest frames not to delay their acks."""

    def hand_over(self, now_ns: int) -> None:
        """Before a close: gives the broker the next of the frames that are kept for laggards."""

    def hand_over_subject(self, name: bytes, now_ns: int) -> bool:
        """Likewise for one subject, before a message goes by TCP. If this returns True, wait for
        ``has_passed`` and call it again."""

    def oldest_unrouted(self) -> tuple[int, int] | None:
        """The oldest frame's number and its repairs, if nothing shows that it was routed."""
