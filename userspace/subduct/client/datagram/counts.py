"""What the network did to a subscription's frames."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Counts:
    """What the network did to messages that came as frames."""

    lost: int = 0
    """Skipped by their publisher's later messages, and not seen since."""
    duplicated: int = 0
    """Seen again, and not delivered again."""
    reordered: int = 0
    """Delivered after a later message."""
    repaired: int = field(default=0, compare=False)
    """Delivered, in their place, from a frame that was sent again."""


class LossCounter:
    """One subscription's ``Counts``, which are also added to the client's ``total``."""

    def __init__(self, total: "LossCounter | None" = None) -> None:
        self.counts = Counts()
        self._total = total

    def add(
        self, lost: int = 0, duplicated: int = 0, reordered: int = 0, repaired: int = 0
    ) -> None:
        old = self.counts
        lost = max(lost, -old.lost)  # A rerouted message may already have cancelled this loss.
        self.counts = Counts(
            old.lost + lost,
            old.duplicated + duplicated,
            old.reordered + reordered,
            old.repaired + repaired,
        )
        if self._total:
            self._total.add(lost, duplicated, reordered, repaired)
