"""Finds lost, duplicated and reordered messages from the sequence numbers in frames."""

from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

from subduct.client.protocol.operations import Delivery

MAX_SERIES = 65_536
# How far behind the newest number a late message can still be told from a duplicate.
WINDOW = 16_384
# No network holds a duplicate for this long, so an old number then means a restarted series.
RESTART_AFTER_S = 5.0
# The longest time between a gap and the rerouted message that explains it.
REROUTE_WINDOW_S = 1.0

_Key = TypeVar("_Key")
_Value = TypeVar("_Value")


@dataclass(frozen=True)
class Counts:
    """What the network did to messages that came as frames."""

    lost: int = 0
    """Skipped by their publisher's later messages, and not seen since."""
    duplicated: int = 0
    """Seen again, and not delivered again."""
    reordered: int = 0
    """Delivered after a later message."""


class LossCounter:
    """One subscription's ``Counts``, which are also added to the client's ``total``."""

    def __init__(self, total: "LossCounter | None" = None) -> None:
        self.counts = Counts()
        self._total = total

    def add(self, lost: int = 0, duplicated: int = 0, reordered: int = 0) -> None:
        old = self.counts
        lost = max(lost, -old.lost)  # A rerouted message may already have cancelled this loss.
        self.counts = Counts(
            old.lost + lost, old.duplicated + duplicated, old.reordered + reordered
        )
        if self._total:
            self._total.add(lost, duplicated, reordered)


class _Series:
    """One publisher's numbers on one subject, as one subscription sees them."""

    __slots__ = ("advanced_at", "first", "first_payload_hash", "missing", "next")

    def __init__(self, first: int, now: float) -> None:
        self.first = self.next = first
        self.missing = 0
        """Bit ``i`` is set while number ``next - 1 - i`` is missing."""
        self.advanced_at = now
        self.first_payload_hash: int | None = None
        """Tells a duplicate of message 1 from the start of a new series."""

    def advance(self, sequence: int, count: int, now: float) -> int:
        """Takes numbers from ``next`` or beyond, and returns how many they skip."""
        skipped = sequence - self.next
        if skipped or self.missing:
            gap = min(skipped, WINDOW)
            self.missing = (((self.missing + 1) << gap) - 1 << count) & (1 << WINDOW) - 1
        self.next, self.advanced_at = sequence + count, now
        return skipped

    def extend_back(self, sequence: int) -> int:
        """Learns that the series began earlier, and returns how many more are thus missing."""
        if sequence >= self.first or self.next - sequence > WINDOW:
            return 0
        more, self.first = self.first - sequence, sequence
        self.missing |= (1 << more) - 1 << self.next - sequence - more
        return more

    def fill(self, number: int) -> bool:
        """Returns whether a number before ``next`` was missing."""
        age = self.next - 1 - number
        if not self.missing >> age & 1:
            return False
        self.missing ^= 1 << age
        return True

    def is_restarted_by(self, delivery: Delivery, now: float) -> bool:
        if delivery.sequence >= self.next:
            return False
        age = self.next - 1 - delivery.sequence
        if self.missing >> age & 1:
            return False
        if now - self.advanced_at > RESTART_AFTER_S:
            return True
        if delivery.sequence != 1:
            return False
        if self.first_payload_hash is None:
            return age >= WINDOW
        return self.first_payload_hash != hash(delivery.payloads[0])


class SequenceTracker:
    """The series seen on one connection. The next connection has other publisher ids."""

    def __init__(self) -> None:
        self._series: OrderedDict[tuple[int, int, bytes], _Series] = OrderedDict()
        # By sid and subject: recent losses minus rerouted messages, and when that last changed.
        self._balances: OrderedDict[tuple[int, bytes], tuple[int, float]] = OrderedDict()

    def admit(self, delivery: Delivery, counter: LossCounter, now: float) -> Sequence[bytes]:
        """Counts a numbered frame, and returns its payloads without the duplicates."""
        series = self._find(delivery, now)
        sequence, payloads = delivery.sequence, delivery.payloads
        if sequence == 1:
            series.first_payload_hash = hash(payloads[0])
        if sequence < series.next:
            return _admit_late(series, delivery, counter, now)
        lost = series.advance(sequence, len(payloads), now)
        if delivery.publisher and (lost or self._balances):
            lost = self._subtract_rerouted((delivery.sid, delivery.subject), lost, now)
        if lost:
            counter.add(lost=lost)
        return payloads

    def note_rerouted(self, delivery: Delivery, counter: LossCounter, now: float) -> None:
        """Counts a message that may have been published in a frame, but came here by TCP.

        TCP carries no publisher id or sequence number, so the message may explain any gap on its
        subject.
        """
        key = delivery.sid, delivery.subject
        balance, changed_at = self._balances.get(key, (0, now))
        if balance > 0 and now - changed_at > REROUTE_WINDOW_S:
            balance = 0
        if balance > 0:
            counter.add(lost=-1)
        _lru_put(self._balances, key, (balance - 1, now))

    def _subtract_rerouted(self, key: tuple[int, bytes], skipped: int, now: float) -> int:
        balance, changed_at = self._balances.get(key, (0, now))
        # A rerouted message counts however old it is, since only the next frame shows its gap.
        lost = max(0, skipped + min(balance, 0))
        if now - changed_at > REROUTE_WINDOW_S:
            del self._balances[key]
            balance = lost - skipped
        if skipped:
            _lru_put(self._balances, key, (balance + skipped, now))
        return lost

    def _find(self, delivery: Delivery, now: float) -> _Series:
        # The broker, as publisher 0, counts from 1 for each subscription, across its subjects.
        key = delivery.sid, delivery.publisher, delivery.subject if delivery.publisher else b""
        series = self._series.get(key)
        if series is None or series.is_restarted_by(delivery, now):
            known_start = series is None and not delivery.publisher and len(self) < MAX_SERIES
            series = _Series(1 if known_start else delivery.sequence, now)
        _lru_put(self._series, key, series)
        return series

    def __len__(self) -> int:
        return len(self._series)


def _admit_late(
    series: _Series, delivery: Delivery, counter: LossCounter, now: float
) -> list[bytes]:
    sequence, payloads = delivery.sequence, delivery.payloads
    newly_missing = series.extend_back(sequence)
    old, new = payloads[: series.next - sequence], payloads[series.next - sequence :]
    late = [payload for number, payload in enumerate(old, sequence) if series.fill(number)]
    counter.add(newly_missing - len(late), len(old) - len(late), len(late))
    # The broker may have put a duplicate in one frame with the new messages that followed it.
    if new:
        series.advance(series.next, len(new), now)
    return [*late, *new]


def _lru_put(table: OrderedDict[_Key, _Value], key: _Key, value: _Value) -> None:
    table[key] = value
    table.move_to_end(key)
    if len(table) > MAX_SERIES:
        table.popitem(last=False)
