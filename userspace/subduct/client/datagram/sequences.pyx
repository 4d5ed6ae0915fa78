"""Finds lost, duplicated and reordered messages among frames that are not reliable."""

cimport cython

from collections import OrderedDict

MAX_SERIES = 65_536
# How far behind the newest number a late message can still be told from a duplicate.
WINDOW = 16_384
# No network holds a duplicate for this long, so an old number then means a restarted series.
RESTART_AFTER_S = 5.0
# The longest time between a gap and the rerouted message that explains it.
cdef double REROUTE_WINDOW_S = 1.0


@cython.final
cdef class Series:
    """One publisher's numbers on one subject, as one subscription sees them."""

    cdef object first, next
    cdef object missing  # Bit `i` is set while number `next - 1 - i` is missing.
    cdef object first_payload_hash  # tells a duplicate of message 1 from the start of a new series
    cdef double advanced_at

    def __init__(self, first, now):
        self.first = self.next = first
        self.missing, self.advanced_at = 0, now

    cdef advance(self, sequence, count, double now):
        """Takes numbers from `next` or beyond, and returns how many they skip."""
        skipped = sequence - self.next
        if skipped or self.missing:
            gap = min(skipped, WINDOW)
            self.missing = (((self.missing + 1) << gap) - 1 << count) & (1 << WINDOW) - 1
        self.next, self.advanced_at = sequence + count, now
        return skipped

    cdef extend_back(self, sequence):
        """Learns that the series began earlier, and returns how many more are thus missing."""
        if sequence >= self.first or self.next - sequence > WINDOW:
            return 0
        more, self.first = self.first - sequence, sequence
        self.missing |= (1 << more) - 1 << self.next - sequence - more
        return more

    cdef bint fill(self, number) except -1:
        """Returns whether a number before `next` was missing."""
        age = self.next - 1 - number
        if not self.missing >> age & 1:
            return False
        self.missing ^= 1 << age
        return True

    cdef bint is_restarted_by(self, sequence, payload_hash, double now) except -1:
        if sequence >= self.next:
            return False
        age = self.next - 1 - sequence
        if self.missing >> age & 1:
            return False
        if now - self.advanced_at > RESTART_AFTER_S:
            return True
        if sequence != 1:
            return False
        if self.first_payload_hash is None:
            return age >= WINDOW
        return self.first_payload_hash != payload_hash

    cdef list admit_late(self, sequence, int count, counter, double now):
        newly_missing = self.extend_back(sequence)
        cdef int index, old = min(count, self.next - sequence)
        late = [index for index in range(old) if self.fill(sequence + index)]
        counter.add(newly_missing - len(late), old - len(late), len(late))
        # The broker may have put a duplicate in one frame with the new messages that followed it.
        if count > old:
            self.advance(self.next, count - old, now)
        return [*late, *range(old, count)]


@cython.final
cdef class SequenceTracker:
    cdef object series
    cdef object balances  # by sid and subject: recent losses minus rerouted messages, and the time

    def __init__(self):
        self.series, self.balances = OrderedDict(), OrderedDict()

    def admit(self, sid, publisher, subject, sequence, count, payload_hash, counter, double now):
        # The broker, as publisher 0, counts from 1 for each subscription, across its subjects.
        key = sid, publisher, subject if publisher else b""
        cdef Series series = self.series.get(key)
        if series is None or series.is_restarted_by(sequence, payload_hash, now):
            known_start = series is None and not publisher and len(self) < MAX_SERIES
            series = Series(1 if known_start else sequence, now)
        lru_put(self.series, key, series)
        if sequence == 1:
            series.first_payload_hash = payload_hash
        if sequence < series.next:
            return series.admit_late(sequence, count, counter, now)
        lost = series.advance(sequence, count, now)
        if publisher and (lost or self.balances):
            lost = self.subtract_rerouted((sid, subject), lost, now)
        if lost:
            counter.add(lost=lost)
        return None

    def note_rerouted(self, sid, subject, counter, double now):
        balance, changed_at = self.balances.get((sid, subject), (0, now))
        if balance > 0 and now - changed_at > REROUTE_WINDOW_S:
            balance = 0
        if balance > 0:
            counter.add(lost=-1)
        lru_put(self.balances, (sid, subject), (balance - 1, now))

    cdef subtract_rerouted(self, key, skipped, double now):
        balance, changed_at = self.balances.get(key, (0, now))
        # A rerouted message counts however old it is, since only the next frame shows its gap.
        lost = max(0, skipped + min(balance, 0))
        if now - changed_at > REROUTE_WINDOW_S:
            del self.balances[key]
            balance = lost - skipped
        if skipped:
            lru_put(self.balances, key, (balance + skipped, now))
        return lost

    def __len__(self):
        return len(self.series)


cdef lru_put(table, key, value):
    table[key] = value
    table.move_to_end(key)
    if len(table) > MAX_SERIES:
        table.popitem(False)
