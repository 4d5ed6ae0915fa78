"""A subscriber's side of reliable frames: it delivers them once and in order, and acks them.

A *series* is one publisher's frames on one subject, as one subscription gets them. A frame is
acknowledged only once it is delivered, and later still while its reader is behind.
"""

cimport cython
from libc.stdint cimport UINT64_MAX
from libc.string cimport memcmp, memcpy

from subduct.core.base.span cimport bytes_of, put, span_of
from subduct.core.protocol.frame cimport (
    ACK_GAP, ACK_MEMBER, ACK_OF_REPAIR, ACK_TAKEN, ACK_UNSURE, FRAME_ACK, FRAME_AFTER_GAP,
    FRAME_AFTER_STREAM, FRAME_FIRST, FRAME_MAX_SUBJECT, FRAME_REPAIR, FRAME_URGENT, add_range,
    begin_ack, frame_header, frame_subject, frame_trailer, trailer_of, weight_of
)

import collections
from heapq import heappop, heappush

from subduct.client.logs import RateLimitedWarning

MAX_SERIES = 65_536
MAX_HELD_BYTES = 32 << 20

cdef str GIVEN_UP = "this client fell too far behind their publisher; read faster"
cdef str UNANSWERED = "the network lost them, and their publisher did not send them again"

cdef enum:
    ACK_DELAY_NS = 2_000_000
    HIGH_WATER_COST = 8 << 20  # With so much unread, acks wait for the reader.
    MAX_WITHHELD = 65_536
    HELD_OVERHEAD_BYTES = 200
    SECOND_NS = 1_000_000_000
    GAP_TIMEOUT_S = 5
    HEARD_GAP_TIMEOUT_S = 30  # A publisher that is alive may leave a laggard out for 16 s.
    HELD_TICK_NS = 100_000_000


@cython.final
@cython.no_gc
cdef class Publisher:
    pass


@cython.final
@cython.no_gc
cdef class Series:
    pass


cdef inline const frame_header* header_in(Span frame) noexcept:
    return <const frame_header*>frame.at


cdef inline uint64_t previous_of(Span frame) noexcept:
    """The number of the frame that this receiver must have first, or 0."""
    cdef const frame_trailer* trailer = trailer_of(frame)
    if header_in(frame).flags & FRAME_FIRST or not 0 < trailer.distance < trailer.number:
        return 0
    return trailer.number - trailer.distance


cdef inline void note_number(Publisher publisher, uint64_t number) noexcept:
    if number > publisher.highest + RECENT_FRAMES:
        publisher.highest = number - RECENT_FRAMES
    while publisher.highest < number:
        publisher.highest += 1
        publisher.delivered[publisher.highest // 64 % RECENT_WORDS] &= ~(
            1ULL << publisher.highest % 64
        )


cdef inline bint may_be_forgotten(Publisher publisher, uint64_t number) noexcept:
    """Whether the frame may have been delivered, in a series that has left the table since."""
    return number <= publisher.forgotten and (
        publisher.highest - number >= RECENT_FRAMES
        or publisher.delivered[number // 64 % RECENT_WORDS] >> number % 64 & 1
    )


@cython.final
cdef class Reassembler:
    def __init__(self, Port port, DispatchTable table, ping):
        self.port, self.table, self.ping = port, table, ping
        self.series, self.older_series, self.holding, self.publishers = {}, {}, {}, {}
        self.unacked, self.withholding = [], set()
        self.max_series, self.max_held_bytes = MAX_SERIES, MAX_HELD_BYTES
        self.capacity_frames = 1 << 16
        self.warning = RateLimitedWarning("Missed messages on %r: %s")

    def __len__(self):
        return len(self.series) + len(self.older_series) + len(self.publishers)

    cdef take(self, Span frame, int64_t now_ns):
        cdef const frame_header* header = header_in(frame)
        cdef const frame_trailer* trailer = trailer_of(frame)
        cdef Publisher publisher = self.publisher_of(frame)
        cdef Target target = self.table.find(<uint32_t>header.sid)
        self.is_urgent |= header.flags & FRAME_URGENT != 0
        if target is None:
            return self.acknowledge(None, publisher, frame, ACK_TAKEN, now_ns)
        cdef Series series = self.series_of(frame, publisher)
        if target.is_member:
            self.take_as_member(target, series, frame, now_ns)
        elif trailer.number <= series.last:
            if target.counter is not None and not header.flags & FRAME_REPAIR:
                target.counter.add(duplicated=header.count)
            self.acknowledge(target, publisher, frame, ACK_TAKEN, now_ns)
        elif not series.last and may_be_forgotten(publisher, trailer.number):
            # It may have been delivered. If it is sent to this receiver alone, no ack says so.
            if trailer.only == weight_of(self.port.publisher, series.sid):
                self.report(target, 0, GIVEN_UP)
                self.acknowledge(target, publisher, frame, ACK_TAKEN, now_ns)
            else:
                self.acknowledge(target, publisher, frame, ACK_UNSURE, now_ns)
        elif target.is_nearly_full and target.keeps_up(now_ns):
            series.waiting_ns = now_ns  # It will come again.
        elif not series.held and self.is_next(series, frame) and not self.is_gated(series, frame):
            self.deliver(target, series, frame, None, now_ns)
        else:
            self.hold(target, series, frame, now_ns)

    cdef Publisher publisher_of(self, Span frame):
        cdef uint32_t id = header_in(frame).publisher
        cdef Publisher publisher
        if self.last_series is not None and self.last_series.publisher.id == id:
            publisher = self.last_series.publisher
        else:
            publisher = self.publishers.get(id)
        if publisher is None:
            if len(self.publishers) >= self.max_series:
                self.renew()
            publisher = self.publishers[id] = Publisher.__new__(Publisher)
            publisher.id = id
        (<frame_header*>publisher.ack).sequence = id | <uint64_t>trailer_of(frame).token << 32
        note_number(publisher, trailer_of(frame).number)
        self.recent_publishers += not publisher.is_recent
        publisher.is_recent = True
        return publisher

    cdef Series series_of(self, Span frame, Publisher publisher):
        cdef char[8 + FRAME_MAX_SUBJECT] name
        cdef uint32_t sid = <uint32_t>header_in(frame).sid
        memcpy(name, &sid, 4)
        memcpy(name + 4, &publisher.id, 4)
        cdef Py_ssize_t size = put(name + 8, frame_subject(header_in(frame))) - <char*>name
        cdef Series series = self.last_series
        if series is not None and len(series.key) == size and not memcmp(
            <char*>series.key, name, size
        ):
            return series
        cdef bytes key = name[:size]
        series = self.series.get(key)
        if series is None:
            series = self.older_series.pop(key, None)
            if series is None:
                series = Series.__new__(Series)
                series.key, series.publisher, series.sid = key, publisher, sid
            # Repairs get more room, or a client that catches up would forget what it still lacks.
            self.unrepaired_series += not header_in(frame).flags & FRAME_REPAIR
            if (
                2 * self.unrepaired_series > self.max_series
                or len(self.series) >= 2 * self.max_series
            ):
                self.renew()
                self.publishers[publisher.id] = publisher
            self.series[key] = series
        self.last_series = series
        return series

    cdef renew(self):
        """Forgets the series that have not been heard since the last time, and their publishers."""
        cdef Publisher publisher
        cdef Series series
        self.older_series, self.series, self.last_series = self.series, {}, None
        self.unrepaired_series = 0
        self.older_series.update(self.holding)
        for publisher in self.publishers.values():
            publisher.forgotten = publisher.highest_before
            publisher.highest_before = publisher.highest
        self.publishers = {}
        for series in self.older_series.values():
            self.publishers[series.publisher.id] = series.publisher

    cdef take_as_member(self, Target target, Series series, Span frame, int64_t now_ns):
        """A repair only asks whether the member is there. Another may have taken the original."""
        cdef uint64_t number = trailer_of(frame).number
        cdef bint is_new = not header_in(frame).flags & FRAME_REPAIR
        self.has_members = True
        if is_new and number > series.last:
            series.recent = series.recent << (number - series.last) if (
                number - series.last < 64
            ) else 0
            series.last = number
        cdef uint64_t bit = 1ULL << (series.last - number) if series.last - number < 64 else 0
        cdef bint took = is_new or series.recent & bit
        if is_new and not series.recent & bit:
            series.recent |= bit
            self.table.deliver_frame(target, series.sid, header_in(frame), None)
        self.acknowledge(
            target, series.publisher, frame, ACK_MEMBER if took else ACK_MEMBER | ACK_OF_REPAIR,
            now_ns
        )

    cdef bint is_next(self, Series series, Span frame) noexcept:
        cdef uint64_t previous = previous_of(frame)
        return previous <= series.last or (
            not series.last and may_be_forgotten(series.publisher, previous)
        )

    cdef bint is_gated(self, Series series, Span frame) except -1:
        """Whether it follows a message that went by TCP, and that may not have come yet."""
        if not header_in(frame).flags & FRAME_AFTER_STREAM:
            return False
        if series.gated != trailer_of(frame).number:
            series.gated, series.gate_ping = trailer_of(frame).number, self.ping()
        return self.pongs < series.gate_ping

    cdef hold(self, Target target, Series series, Span frame, int64_t now_ns):
        cdef uint64_t number = trailer_of(frame).number, until = 0
        cdef str cause = None
        if not series.held:
            series.held, series.order, series.waiting_ns = {}, [], now_ns
            self.holding[series.key] = series
            self.port.tick_at(now_ns + HELD_TICK_NS)
        series.heard_ns = now_ns
        if number in series.held:
            self.held_bytes -= len(series.held[number]) + HELD_OVERHEAD_BYTES
        else:
            heappush(series.order, number)
        series.held[number] = bytes_of(frame)
        self.held_bytes += frame.size + HELD_OVERHEAD_BYTES
        if header_in(frame).flags & FRAME_AFTER_GAP:
            until, cause = number, GIVEN_UP
        elif self.is_next(series, frame):
            until = number  # Any older ones are from before the subscription.
        elif self.held_bytes > self.max_held_bytes and number != series.order[0]:
            del series.held[number]  # It will come again.
            self.held_bytes -= frame.size + HELD_OVERHEAD_BYTES
        elif header_in(frame).flags & FRAME_REPAIR or previous_of(frame) not in series.held:
            self.is_urgent = True
            self.add_ack(series.publisher, ack_range(number, 1, ACK_GAP, series.sid, 0), now_ns)
        self.release(series, until, cause, now_ns)

    cdef release(self, Series series, uint64_t until, str cause, int64_t now_ns):
        """Delivers the held frames whose turn has come, and all up to `until` in any case."""
        cdef bytes data
        cdef Target target
        while series.held:
            number = series.order[0]
            data = series.held.get(number)
            if data is not None and (
                not (number <= until or self.is_next(series, span_of(data)))
                or (until != UINT64_MAX and self.is_gated(series, span_of(data)))
            ):
                return
            heappop(series.order)
            if data is None:
                continue
            del series.held[number]
            self.held_bytes -= len(data) + HELD_OVERHEAD_BYTES
            series.waiting_ns = now_ns
            target = self.table.find(series.sid)
            if target is not None:
                self.deliver(target, series, span_of(data), cause, now_ns)
        series.held = series.order = None
        self.holding.pop(series.key, None)

    cdef deliver(self, Target target, Series series, Span frame, str cause, int64_t now_ns):
        cdef const frame_header* header = header_in(frame)
        if cause is not None and not self.is_next(series, frame):
            self.report(
                target,
                header.sequence - series.next_sequence
                if 0 < series.next_sequence < header.sequence else 0,
                cause,
            )
        series.last = trailer_of(frame).number
        if series.publisher.highest - series.last < RECENT_FRAMES:
            series.publisher.delivered[series.last // 64 % RECENT_WORDS] |= 1ULL << series.last % 64
        series.next_sequence = header.sequence + header.count if header.sequence else 0
        if target.counter is not None and header.flags & FRAME_REPAIR:
            target.counter.add(repaired=header.count)
        self.table.deliver_frame(target, series.sid, header, None)
        self.acknowledge(target, series.publisher, frame, ACK_TAKEN, now_ns)

    cdef report(self, Target target, uint64_t missed, str cause):
        """`missed` is 0 if their number is not known."""
        target.note_loss(cause, missed)
        if target.counter is not None:
            target.counter.add(lost=missed or 1)
        self.warning.log(target.subject, cause)

    cdef acknowledge(
        self, Target target, Publisher publisher, Span frame, int kind, int64_t now_ns
    ):
        cdef const frame_header* header = header_in(frame)
        if kind != ACK_MEMBER and header.flags & FRAME_REPAIR:
            kind |= ACK_OF_REPAIR
        cdef ack_range ack = ack_range(
            trailer_of(frame).number, 1, kind, <uint32_t>header.sid, header.sid >> 32
        )
        if target is None or not (
            target.withheld
            or (target.put_cost - target.taken_cost > HIGH_WATER_COST and target.keeps_up(now_ns))
        ):
            return self.add_ack(publisher, ack, now_ns)
        if target.withheld is None:
            target.withheld = collections.deque(maxlen=MAX_WITHHELD)
        target.withheld.append((target.put_cost, publisher, (<char*>&ack)[:sizeof(ack)]))
        self.withholding.add(target)
        self.port.tick_at(now_ns + ACK_DELAY_NS)

    cdef add_ack(self, Publisher publisher, ack_range ack, int64_t now_ns):
        cdef frame_header* header = <frame_header*>publisher.ack
        if not publisher.ack_size:
            self.unacked.append(publisher)
            self.port.tick_at(now_ns + ACK_DELAY_NS)
        elif add_range(header, &publisher.ack_size, ack):
            return
        else:
            self.send_ack(publisher)
        # The publishers that have been heard lately share the socket's buffer.
        cdef size_t senders = max(self.senders, self.recent_publishers, <size_t>1)
        publisher.ack_size = begin_ack(
            header, FRAME_ACK, header.sequence, max(self.capacity_frames // senders, <size_t>1)
        )
        add_range(header, &publisher.ack_size, ack)

    cdef send_ack(self, Publisher publisher):
        cdef size_t size = publisher.ack_size
        publisher.ack_size = 0
        if size:
            self.port.send_frame(<frame_header*>publisher.ack, size)

    cdef after_input(self, int64_t now_ns):
        if self.is_urgent:
            self.send_acks()

    def send_acks(self):
        self.is_urgent = False
        unacked, self.unacked = self.unacked, []
        for publisher in unacked:
            self.send_ack(publisher)

    def note_stream(self, pongs, int64_t now_ns):
        cdef Series series
        self.stream_active_ns = now_ns
        if pongs != self.pongs:
            self.pongs = pongs
            for series in list(self.holding.values()):
                self.release(series, series.gated, GIVEN_UP, now_ns)
            self.send_acks()

    def release_all(self, int64_t now_ns, sid=None):
        cdef Series series
        for series in list(self.holding.values()):
            if sid is None or sid == series.sid:
                self.release(series, UINT64_MAX, UNANSWERED, now_ns)

    cdef tick(self, int64_t now_ns):
        cdef Target target
        cdef Series series
        cdef Publisher publisher
        cdef bint keeps_up
        for target in list(self.withholding):
            keeps_up = target.keeps_up(now_ns)
            while target.withheld and not (
                keeps_up and target.withheld[0][0] > target.taken_cost + HIGH_WATER_COST
            ):
                _, publisher, ack = target.withheld.popleft()
                self.add_ack(publisher, (<ack_range*><char*>ack)[0], now_ns)
            if not target.withheld:
                self.withholding.remove(target)
        cdef bint has_paused = now_ns - self.ticked_ns > SECOND_NS
        self.ticked_ns = now_ns
        for series in list(self.holding.values()):
            if has_paused:
                series.waiting_ns = now_ns  # This process could not have taken a repair.
            elif self.pongs < series.gate_ping:
                if now_ns - max(series.waiting_ns, self.stream_active_ns) > SECOND_NS:
                    series.gate_ping = 0  # The broker may be stopped.
                    self.release(series, series.gated, GIVEN_UP, now_ns)
            elif (
                (now_ns - max(series.waiting_ns, series.heard_ns)) // SECOND_NS >= GAP_TIMEOUT_S
                or (now_ns - series.waiting_ns) // SECOND_NS >= HEARD_GAP_TIMEOUT_S
            ):
                self.release(series, UINT64_MAX, UNANSWERED, now_ns)
        if now_ns - self.counted_ns > SECOND_NS:
            self.counted_ns, self.senders = now_ns, self.recent_publishers
            self.recent_publishers = 0
            for publisher in self.publishers.values():
                publisher.is_recent = False
        self.send_acks()
        if self.withholding or self.holding:
            self.port.tick_at(now_ns + (ACK_DELAY_NS if self.withholding else HELD_TICK_NS))
