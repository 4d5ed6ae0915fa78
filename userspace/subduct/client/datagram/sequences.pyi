from subduct.client.datagram.counts import LossCounter

MAX_SERIES: int
WINDOW: int

class SequenceTracker:
    """The series seen on one connection. The next connection has other publisher ids."""

    def __len__(self) -> int: ...
    def admit(
        self,
        sid: int,
        publisher: int,
        subject: bytes,
        sequence: int,
        count: int,
        payload_hash: int | None,
        counter: LossCounter,
        now: float,
    ) -> list[int] | None:
        """Counts a numbered frame. Returns the indexes of its new payloads, or None for all.

        ``payload_hash`` is that of the first payload, if ``sequence`` is 1.
        """

    def note_rerouted(self, sid: int, subject: bytes, counter: LossCounter, now: float) -> None:
        """Counts a message that may have been published in a frame, but came here by TCP.

        TCP carries no publisher id or sequence number, so the message may explain any gap on its
        subject.
        """
