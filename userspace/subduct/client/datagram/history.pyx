"""A publisher's side of the datagram leg: it numbers frames, and keeps each until it is *settled*.

A frame is settled once the weights of those who acknowledged it make up its total. Until then it
is *awaited*, and fills the window, or it is *retained*: its receiver does not keep up, so it is
only kept in case that one comes back. Such a *laggard*, which may be several receivers, is known by
the weight that is missing.
"""

cimport cython
from cpython.bytes cimport PyBytes_FromStringAndSize
from libc.stdint cimport UINT32_MAX
from libc.string cimport memcpy

from subduct.client.protocol.pending cimport GRACE_NS, MAX_CREDIT_NS, MESSAGE_COST, PACE_NS_PER_COST
from subduct.core.base.span cimport bytes_of, equal, load32, span, span_of
from subduct.core.protocol.frame cimport (
    ACK_GAP, ACK_MEMBER, ACK_OF_REPAIR, ACK_ROUTED, ACK_START, ACK_TAKEN, ACK_UNSURE,
    BROKER_WINDOW_FRAMES, FRAME_AFTER_GAP, FRAME_AFTER_STREAM, FRAME_LAST_REPAIR, FRAME_PUB,
    FRAME_RELIABLE, FRAME_REPAIR, FRAME_URGENT, FRAME_WANTS_RECEIPT, balance, frame_subject,
    frame_trailer, trailer_of, weight_of
)

import collections
import itertools

from subduct.client.logs import RateLimitedWarning
from subduct.client.protocol.subjects import DEFAULT_INBOX_PREFIX

MAX_NUMBERED_SUBJECTS = 65_536
MAX_FRAMES = 65_536
MAX_BYTES = 64 << 20

cdef bytes INBOX_PREFIX = f"{DEFAULT_INBOX_PREFIX}.".encode()

cdef enum:
    AWAITED, RETAINED, GIVEN_UP, SETTLED

cdef enum:
    MIN_WINDOW = 16
    FIRST_WINDOW = 32
    MAX_WINDOW = 512
    RECEIVER_WINDOW_NS = 1_000_000_000  # how long the narrowest receiver's window holds
    MIN_TIMEOUT_NS = 8_000_000
    MAX_TIMEOUT_NS = 250_000_000
    PROBES_PER_TIMEOUT = 4  # Each that helps earns two more.
    MAX_REQUESTS = 8  # for one frame, after which only the timer sends it
    FRAMES_PER_REQUEST = 64
    MAX_FLUSHED_SUBJECTS = 32
    MAX_STREAMED_SUBJECTS = 32_768
    MAX_KEPT_SUBJECTS = 32_768
    MAX_LAG_COUNTS = 1024
    MAX_KNOWN_WEIGHTS = 65_536
    MAX_KEPT_WEIGHTS = 3  # by a retained frame, beside the first. One with more keeps their sum.
    SECOND_NS = 1_000_000_000
    MAX_AGE_S = 3600  # A trailer cannot give a much greater age.


@cython.final
@cython.no_gc
cdef class Subject:
    pass


@cython.final
@cython.no_gc
@cython.freelist(64)
cdef class Sent:
    pass


@cython.final
cdef class Laggard:
    cdef size_t frames
    cdef uint64_t latest  # the frame with which to probe
    cdef uint64_t latest_streamed
    cdef int64_t since_ns, probe_ns
    cdef int64_t until_ns  # Before then, its receivers are not waited for even if they answer.
    cdef int64_t heard_ns


cdef inline uint32_t age_us(int64_t since_ns, int64_t now_ns) noexcept:
    return min((now_ns - since_ns) // 1000, <int64_t>UINT32_MAX)


cdef inline bint has_acked(Sent frame, uint32_t weight) except -1:
    if frame.is_sealed:
        return weight != frame.total - frame.acked
    if weight == frame.first_weight:
        return True
    return frame.more_weights is not None and weight in frame.more_weights


cdef inline forget_acks(Sent frame):
    frame.acked = frame.first_weight = 0
    frame.more_weights, frame.is_sealed, frame.forgot_acks = None, False, True


@cython.final
cdef class History:
    def __init__(self, Port port, is_reliable):
        self.port, self.is_reliable = port, is_reliable
        self.max_numbered = MAX_NUMBERED_SUBJECTS
        self.max_frames, self.max_bytes = MAX_FRAMES, MAX_BYTES
        self.subjects, self.frames, self.last_repairs = {}, {}, {}
        self.laggards, self.lag_counts, self.known_weights = {}, {}, set()
        self.streamed, self.kept_subjects = collections.OrderedDict(), collections.deque()
        # Both lose a frame only when it reaches their front. The first is in order of number.
        self.awaited, self.retained = collections.deque(), collections.deque()
        self.next_number = self.oldest_awaited = 1
        self.window, self.threshold, self.receiver_window = FIRST_WINDOW, MAX_WINDOW, MAX_WINDOW
        self.warning = RateLimitedWarning(
            "Messages on %r may not have reached a queue group, whose losses are not repaired"
        )

    def __len__(self):
        return len(self.frames) + len(self.last_repairs)

    @property
    def subject_count(self):
        return len(self.subjects)

    cdef bint has_room(self) noexcept:
        if len(self.last_repairs) >= MAX_WINDOW:
            return False
        return not self.in_flight or (
            self.in_flight < min(self.window, self.receiver_window)
            and self.next_number - self.oldest_awaited < BROKER_WINDOW_FRAMES // 2
        )

    def has_passed(self, uint64_t end):
        return not self.last_repairs and (not self.in_flight or self.oldest_awaited >= end)

    cdef bint publish(
        self, frame_header* header, size_t size, bint is_response, int64_t now_ns
    ) except -1:
        """The frame has no trailer yet. Returns False if it could not be sent."""
        cdef Subject subject = self.subject_for(frame_subject(header), is_response)
        header.sequence = subject.messages + 1 if subject.is_numbered else 0
        subject.messages += header.count
        if not self.is_reliable:
            return self.port.send_frame(header, size)
        cdef Sent frame = Sent.__new__(Sent)
        cdef Sent previous = self.frames.get(subject.last_number)
        frame.number, frame.subject, frame.first_ns = self.next_number, subject, now_ns
        frame.flags, frame.cost = header.flags | FRAME_RELIABLE, size + header.count * MESSAGE_COST
        frame.data = PyBytes_FromStringAndSize(NULL, size + sizeof(frame_trailer))
        memcpy(<char*>frame.data, header, size)
        if previous is not None:
            previous.next_number = frame.number
        if previous is not None or subject.after_last_repair:
            frame.distance = min(frame.number - subject.last_number, <uint64_t>UINT32_MAX)
            frame.previous_ns, frame.follows_last_repair = subject.last_ns, previous is None
            frame.flags |= FRAME_AFTER_GAP if subject.after_gap else 0
        if self.streamed and self.streamed.pop(subject.name, False):
            frame.flags |= FRAME_AFTER_STREAM
        cdef uint8_t flags = FRAME_WANTS_RECEIPT if self.laggards else 0
        cdef size_t window = min(self.window, self.receiver_window), used = self.in_flight + 1
        # Past half of the window some frames ask for an ack at once, and near its end all do.
        if 8 * used > 7 * window or (2 * used >= window and not used % (window // 16 + 4)):
            flags |= FRAME_URGENT
        if not self.transmit(frame, flags, 0, now_ns):
            return False
        subject.last_number, subject.last_ns = frame.number, now_ns
        subject.after_last_repair = subject.after_gap = False
        if not self.in_flight:
            self.oldest_awaited = frame.number
            self.awaited.clear()
            self.port.tick_at(now_ns + self.timeout_ns())
        self.next_number += 1
        self.in_flight += 1
        self.kept_bytes += len(frame.data)
        self.frames[frame.number] = frame
        self.awaited.append(frame)
        while self.laggards and self.retained and (
            len(self.retained) > self.max_frames or self.kept_bytes > self.max_bytes
        ):
            self.give_up(self.retained.popleft(), now_ns)
        return True

    cdef Subject subject_for(self, Span name, bint is_response):
        """One that is not numbered is in the table only while a receiver may lack a frame."""
        if self.last_subject is not None and equal(name, span_of(self.last_subject.name)):
            return self.last_subject
        cdef bytes key = bytes_of(name)
        cdef Subject subject = self.subjects.get(key)
        if subject is None:
            subject = Subject.__new__(Subject)
            subject.name = key
            # An inbox with a custom prefix looks like any subject, so responses may fill only half
            # the table. It evicts nothing: numbers that began again would be read as duplicates.
            subject.is_numbered = not key.startswith(INBOX_PREFIX) and self.numbered < (
                self.max_numbered // 2 if is_response else self.max_numbered
            )
            self.numbered += subject.is_numbered
            if subject.is_numbered or self.is_reliable:
                self.subjects[key] = subject
        self.last_subject = subject if subject.is_numbered else None
        return subject

    cdef note_streamed(self, Span name):
        """A message has gone by TCP. The subject's next frame must not overtake it."""
        if self.is_reliable:
            self.streamed[bytes_of(name)] = True
            if len(self.streamed) > MAX_STREAMED_SUBJECTS:
                self.streamed.popitem(last=False)

    cdef bint transmit(self, Sent frame, uint8_t flags, uint32_t only, int64_t now_ns) except -1:
        cdef frame_header* header = <frame_header*><char*>frame.data
        cdef frame_trailer* trailer = trailer_of(span(<char*>header, len(frame.data)))
        header.flags = frame.flags | flags
        trailer[0] = frame_trailer(
            frame.number, frame.distance, frame.distance and age_us(frame.previous_ns, now_ns),
            age_us(frame.first_ns, now_ns), only, self.port.token, 0, 0
        )
        balance(trailer)
        frame.sent_ns = now_ns
        return self.port.send_frame(header, len(frame.data))

    cdef resend(self, Sent frame, uint32_t only, int64_t now_ns):
        if frame.state == GIVEN_UP:
            (<frame_header*><char*>frame.data).kind = FRAME_LAST_REPAIR
        elif not (frame.flags & FRAME_AFTER_GAP or frame.follows_last_repair):
            if frame.number - frame.distance not in self.frames:
                frame.distance = 0
        frame.attempts += 1
        self.repairs += 1
        self.transmit(frame, FRAME_REPAIR | FRAME_URGENT, only, now_ns)

    cdef take_acks(self, const frame_header* header, size_t size, int64_t now_ns):
        """The broker vouches for the sender in `header.publisher`, and gives 0 for itself."""
        cdef const ack_range* ranges = <const ack_range*>(<const char*>header + ACK_START)
        cdef size_t index, window = load32(<const char*>ranges - sizeof(uint32_t))
        cdef uint64_t number
        cdef ack_range ack
        cdef int kind
        cdef uint32_t weight
        cdef Sent frame
        if window and (
            window <= self.receiver_window or now_ns - self.receiver_window_ns > RECEIVER_WINDOW_NS
        ):
            self.receiver_window, self.receiver_window_ns = max(window, <size_t>4), now_ns
        for index in range((size - ACK_START) // sizeof(ack_range)):
            ack = ranges[index]
            kind = ack.kind & ~ACK_OF_REPAIR
            weight = weight_of(header.publisher, ack.sid) if header.publisher else 0
            if ack.count > BROKER_WINDOW_FRAMES or ack.first >= self.next_number:
                continue
            for number in range(ack.first, min(ack.first + ack.count, self.next_number)):
                if kind == ACK_ROUTED and not header.publisher:
                    if ack.sid == FRAME_LAST_REPAIR:
                        self.end_last_repair(number, now_ns)
                    self.take_total(number, ack.total, ack.kind & ACK_OF_REPAIR, now_ns)
                    continue
                frame = self.frames.get(number)
                if frame is not None:
                    self.take_ack(frame, ack, weight, now_ns)

    cdef take_ack(self, Sent frame, ack_range ack, uint32_t weight, int64_t now_ns):
        cdef int kind = ack.kind & ~ACK_OF_REPAIR
        cdef bint of_repair = ack.kind & ACK_OF_REPAIR
        if frame.state == RETAINED and (kind == ACK_GAP or not of_repair):
            self.resume(frame.missing, now_ns)
        if not weight:
            frame.attempts = min(frame.attempts, <uint32_t>8)  # The broker has it.
        if kind == ACK_GAP:
            self.answer_gap(frame, weight, now_ns)
        elif kind == ACK_UNSURE and frame.forgot_acks:
            kind = ACK_TAKEN  # It may have said so before, and must not report a loss then.
        elif kind == ACK_UNSURE and frame.requests < MAX_REQUESTS and not has_acked(frame, weight):
            frame.requests += 1
            self.resend(frame, weight, now_ns)
        if not weight or (kind != ACK_TAKEN and kind != ACK_MEMBER):
            return
        if kind == ACK_MEMBER:
            frame.member_asked |= of_repair
            frame.member_took |= not of_repair
        if ack.total and not frame.has_total:
            frame.total, frame.has_total = ack.total, True
        if has_acked(frame, weight):
            return
        if weight != self.last_weight:
            if len(self.known_weights) == MAX_KNOWN_WEIGHTS:
                self.known_weights.clear()
            self.known_weights.add(weight)
            self.last_weight = weight
        frame.acked += weight
        if not frame.first_weight:
            frame.first_weight = weight
        elif frame.more_weights is None:
            frame.more_weights = {weight}
        else:
            frame.more_weights.add(weight)
        if of_repair and frame.attempts:
            self.note_congestion(frame)
        self.review(frame, of_repair, now_ns)

    cdef take_total(self, uint64_t number, uint32_t total, bint of_repair, int64_t now_ns):
        """From the broker or its kernel. The total changes if a receiver has left."""
        cdef Sent other, frame = self.frames.get(number)
        if frame is None:
            return
        if frame.state == RETAINED and frame.total - total == frame.missing:
            for other in self.retained:
                if other.state == RETAINED and other.missing == frame.missing:
                    self.settle(other)
            return
        if frame.has_total and total != frame.total:
            if not of_repair:
                return
            if total != frame.acked:
                forget_acks(frame)
        frame.total, frame.has_total = total, True
        self.review(frame, of_repair, now_ns)

    cdef end_last_repair(self, uint64_t number, int64_t now_ns):
        if self.last_repairs.pop(number, None) is not None:
            self.has_progress, self.handed_over_ns = True, now_ns
            self.earn_repairs()

    cdef answer_gap(self, Sent frame, uint32_t weight, int64_t now_ns):
        """A receiver holds `frame`, and lacks the one before it."""
        cdef list missing = []
        cdef Sent each = frame
        while each.distance and len(missing) < FRAMES_PER_REQUEST:
            each = self.frames.get(each.number - each.distance)
            if each is None or each.requests == MAX_REQUESTS:
                break
            if has_acked(each, weight) if weight else each.has_total:
                break
            if each.attempts and not each.acked and now_ns - each.sent_ns < self.round_trip_ns:
                break
            missing.append(each)
            if not each.attempts and not each.acked and now_ns - each.sent_ns < self.timeout_ns():
                break  # Those before it have most likely arrived, and their acks are on the way.
        if missing:
            self.note_congestion(missing[0])
        elif frame.requests < MAX_REQUESTS and frame.number - frame.distance not in self.frames:
            missing.append(frame)  # This time it says that there is nothing to wait for.
        for each in reversed(missing):
            each.requests += 1
            self.resend(each, weight if each.acked or each is frame else 0, now_ns)

    cdef review(self, Sent frame, bint of_repair, int64_t now_ns):
        cdef uint32_t missing = frame.total - frame.acked
        if not frame.has_total:
            return
        if not missing:
            if frame.state == RETAINED:
                self.resume(frame.missing, now_ns)
                if of_repair:
                    self.earn_repairs()
                self.has_progress = True
            if frame.state == AWAITED:
                self.stop_waiting(frame, of_repair, now_ns)
            self.settle(frame)
        elif frame.state == AWAITED and self.laggards and missing in self.laggards:
            self.stop_waiting(frame, of_repair, now_ns)
            self.retain(frame, missing)

    cdef stop_waiting(self, Sent frame, bint of_repair, int64_t now_ns):
        self.in_flight -= 1
        self.has_progress = True
        self.credit_until_ns = min(
            max(self.credit_until_ns, now_ns) + frame.cost * PACE_NS_PER_COST,
            now_ns + MAX_CREDIT_NS,
        )
        if of_repair:
            self.earn_repairs()
        elif not frame.attempts:
            self.round_trip_ns += (now_ns - frame.first_ns - self.round_trip_ns) // 8
        self.growth += self.window if self.window < self.threshold else 1
        if self.growth >= self.window:
            self.growth, self.window = 0, min(self.window + 1, <size_t>MAX_WINDOW)

    cdef inline void earn_repairs(self) noexcept:
        self.budget, self.has_earned = min(self.budget + 2, self.window), True

    cdef note_congestion(self, Sent frame):
        """Halves the window, but only once for the losses of one window."""
        if frame.number >= self.recovery_number:
            self.recovery_number = self.next_number
            self.window = self.threshold = max(self.window // 2, <size_t>MIN_WINDOW)

    cdef settle(self, Sent frame):
        """Takes it out of the history."""
        cdef Laggard laggard
        if frame.state == RETAINED:
            laggard = self.laggards[frame.missing]
            laggard.frames -= 1
            if not laggard.frames:
                del self.laggards[frame.missing]
        if frame.member_asked and not frame.member_took:
            self.warning.log(frame.subject.name.decode("utf-8", "replace"))
        if frame.subject.last_number == frame.number and not frame.subject.is_numbered:
            del self.subjects[frame.subject.name]
        del self.frames[frame.number]
        self.kept_bytes -= len(frame.data)
        frame.state, frame.data, frame.more_weights = SETTLED, None, None

    cdef retain(self, Sent frame, uint32_t missing):
        cdef Laggard laggard = self.laggards[missing]
        laggard.frames += 1
        laggard.latest = max(laggard.latest, frame.number)
        frame.state, frame.missing = RETAINED, missing
        if frame.more_weights is not None and len(frame.more_weights) > MAX_KEPT_WEIGHTS:
            frame.is_sealed, frame.more_weights = True, None
        self.retained.append(frame)

    cdef find_laggards(self, int64_t now_ns):
        """Stops waiting for those who lack old frames. The broker is waited for without limit."""
        cdef Sent frame
        cdef Laggard laggard
        cdef uint32_t missing
        for frame in self.awaited:
            missing = frame.total - frame.acked
            if frame.state != AWAITED or not frame.has_total:
                continue
            if missing not in self.laggards:
                # The attempts show that it was not this process that paused.
                if now_ns - frame.first_ns < GRACE_NS or frame.attempts < 3:
                    continue
                laggard = self.laggards[missing] = Laggard()
                laggard.since_ns = now_ns
                # One that lags again and again is left out for longer each time.
                count, last_ns = self.lag_counts.pop(missing, (0, now_ns))
                count = count if now_ns - last_ns < 60 * <int64_t>SECOND_NS else 0
                laggard.until_ns = now_ns + min(2 ** count // 4, 16) * <int64_t>SECOND_NS
                self.lag_counts[missing] = min(count + 1, 6), now_ns
                if len(self.lag_counts) > MAX_LAG_COUNTS:
                    del self.lag_counts[next(iter(self.lag_counts))]
            self.in_flight -= 1
            self.has_progress = True
            self.earn_repairs()
            self.retain(frame, missing)

    cdef resume(self, uint32_t missing, int64_t now_ns):
        """A receiver that lagged has answered, so it gets its repairs, and is waited for again."""
        cdef Sent frame
        cdef Laggard laggard = self.laggards[missing]
        if now_ns < laggard.until_ns:
            laggard.heard_ns = self.laggard_heard_ns = now_ns
            self.port.tick_at(now_ns + MIN_TIMEOUT_NS // 2)
            return
        del self.laggards[missing]
        cdef dict awaited = {}
        for frame in self.retained:
            if frame.state == RETAINED and frame.missing == missing:
                frame.state, frame.attempts = AWAITED, 0
                frame.sent_ns = now_ns
                self.in_flight += 1
        for frame in itertools.chain(self.retained, self.awaited):
            if frame.state == AWAITED:
                awaited[frame.number] = frame
        self.retained = collections.deque(
            [frame for frame in self.retained if frame.state == RETAINED]
        )
        self.awaited = collections.deque([awaited[number] for number in sorted(awaited)])
        self.credit_until_ns = max(self.credit_until_ns, now_ns + GRACE_NS)
        self.has_progress = True
        self.port.tick_at(now_ns + MIN_TIMEOUT_NS)

    cdef give_up(self, Sent frame, int64_t now_ns):
        """Its subject's next frame tells of the gap. If there is none, it goes by way of TCP."""
        if frame.state != RETAINED:
            return
        cdef Sent successor = self.frames.get(frame.next_number)
        if frame.next_number:
            frame.member_asked = False
            self.settle(frame)
        else:
            frame.subject.after_gap = True
            self.send_last_repair(frame, now_ns)
        if successor is not None:
            successor.flags |= FRAME_AFTER_GAP

    cdef keep_subject(self, Subject subject):
        """Its next frame must name the last one, which a receiver may still lack."""
        subject.after_last_repair = True
        if subject.is_numbered:
            return
        self.subjects[subject.name] = subject
        self.kept_subjects.append(subject)
        if len(self.kept_subjects) > MAX_KEPT_SUBJECTS:
            subject = self.kept_subjects.popleft()
            if subject.after_last_repair and self.subjects.get(subject.name) is subject:
                del self.subjects[subject.name]

    cdef send_last_repair(self, Sent frame, int64_t now_ns):
        """The broker passes it on by TCP, where it can wait for as long as its receiver may."""
        cdef bytes data = frame.data
        cdef Sent successor = self.frames.get(frame.next_number)
        if successor is not None:
            successor.follows_last_repair = True
        frame.member_asked = False
        self.settle(frame)
        if not frame.next_number:
            self.keep_subject(frame.subject)
        frame.state, frame.data, frame.attempts = GIVEN_UP, data, 0
        self.last_repairs[frame.number] = frame
        self.resend(frame, frame.missing, now_ns)
        self.port.tick_at(now_ns + self.timeout_ns())

    def hand_over(self, int64_t now_ns):
        while self.retained and len(self.last_repairs) < MAX_WINDOW:
            self.pass_on(self.retained.popleft(), now_ns)

    cpdef bint hand_over_subject(self, bytes name, int64_t now_ns) except -1:
        cdef Subject subject = self.subjects.get(name) if self.laggards else None
        cdef Sent frame = None if subject is None else self.frames.get(subject.last_number)
        cdef list retained = []
        while frame is not None:
            if frame.state == RETAINED:
                retained.append(frame)
            frame = self.frames.get(frame.number - frame.distance) if frame.distance else None
        for frame in reversed(retained):
            if len(self.last_repairs) < MAX_WINDOW:
                self.pass_on(frame, now_ns)
        return bool(retained)

    cdef pass_on(self, Sent frame, int64_t now_ns):
        if 4 * self.kept_bytes > 3 * self.max_bytes:
            self.give_up(frame, now_ns)  # All of it would exceed the default `max_pending`.
        elif frame.state == RETAINED:
            self.send_last_repair(frame, now_ns)

    def request_acks(self, int64_t now_ns):
        cdef Sent frame
        cdef int count = 0
        for frame in itertools.islice(reversed(self.awaited), MAX_WINDOW):
            if frame.state == AWAITED and not (frame.next_number or frame.attempts):
                self.transmit(frame, FRAME_REPAIR | FRAME_URGENT, 0, now_ns)
                count += 1
                if count == MAX_FLUSHED_SUBJECTS:
                    break

    def oldest_unrouted(self):
        cdef Sent frame = self.frames.get(self.oldest_awaited) if self.in_flight else None
        return (frame.number, frame.attempts) if frame is not None and not frame.has_total else None

    cdef int64_t timeout_ns(self) noexcept:
        return min(MIN_TIMEOUT_NS + 2 * self.round_trip_ns, <int64_t>GRACE_NS // 4)

    cdef repair(self, Sent frame, int64_t now_ns):
        """If what is missing is one receiver's weight, the frame goes to that receiver alone."""
        cdef uint32_t missing = frame.total - frame.acked
        if not frame.has_total or not (
            missing in self.known_weights or (frame.acked and not frame.attempts)
        ):
            missing = 0
            # An ack from a receiver who has left since would keep the sum from coming out.
            if frame.is_sealed or frame.attempts % 16 == 15:
                forget_acks(frame)
        self.resend(frame, missing, now_ns)

    cdef repair_overdue(self, int64_t now_ns):
        """A slow receiver looks like a loss, so few are sent until they prove useful."""
        cdef Sent frame
        cdef int64_t timeout_ns = self.timeout_ns()
        frames = itertools.islice(self.awaited, BROKER_WINDOW_FRAMES)
        if now_ns - self.laggard_heard_ns < MAX_TIMEOUT_NS:
            # The oldest go first, since a receiver can take no frame before the ones that it lacks.
            oldest = itertools.islice(self.frames.values(), BROKER_WINDOW_FRAMES)
            frames = itertools.chain(frames, oldest)
        for frame in frames:
            if not self.budget or self.port.is_blocked:
                break
            if frame.state == RETAINED:
                if now_ns - (<Laggard>self.laggards[frame.missing]).heard_ns > MAX_TIMEOUT_NS:
                    continue
            elif frame.state != AWAITED:
                continue
            if now_ns - frame.sent_ns >= min(
                timeout_ns << min(frame.attempts // 4, <uint32_t>8), <int64_t>MAX_TIMEOUT_NS
            ):
                self.budget -= 1
                self.repair(frame, now_ns)
        if now_ns - self.handed_over_ns < timeout_ns:
            return  # The broker is at work, and each copy would add to a receiver's backlog.
        for frame in list(itertools.islice(self.last_repairs.values(), self.budget)):
            if now_ns - frame.sent_ns >= timeout_ns << min(frame.attempts // 2, <uint32_t>5):
                self.budget -= 1
                self.resend(frame, frame.missing, now_ns)

    cdef bint after_input(self, int64_t now_ns) except -1:
        """Returns whether a publisher or a flush may now go on."""
        if not self.has_progress:
            return False
        self.has_progress = False
        while self.awaited and (<Sent>self.awaited[0]).state != AWAITED:
            self.awaited.popleft()
        self.oldest_awaited = (<Sent>self.awaited[0]).number if self.awaited else self.next_number
        if not self.laggards:
            self.retained.clear()
        if self.has_earned:
            self.has_earned = False
            self.repair_overdue(now_ns)
        return True

    cdef tick(self, int64_t now_ns):
        cdef Laggard laggard
        if self.in_flight and now_ns > self.credit_until_ns:
            self.find_laggards(now_ns)
        if now_ns - self.refilled_ns >= self.timeout_ns():
            self.refilled_ns = now_ns
            self.budget = max(self.budget // 2, <size_t>PROBES_PER_TIMEOUT)
        self.repair_overdue(now_ns)
        while self.retained and (
            (<Sent>self.retained[0]).state != RETAINED
            or now_ns - (<Sent>self.retained[0]).first_ns > MAX_AGE_S * <int64_t>SECOND_NS
        ):
            self.give_up(self.retained.popleft(), now_ns)
        for missing, laggard in self.laggards.items():
            if laggard.probe_ns <= now_ns:
                laggard.probe_ns = now_ns + min(
                    MIN_TIMEOUT_NS + (now_ns - laggard.since_ns) // 4, <int64_t>MAX_TIMEOUT_NS
                )
                self.probe(missing, now_ns)
            self.port.tick_at(laggard.probe_ns)
        if self.in_flight or self.last_repairs or now_ns - self.laggard_heard_ns < MAX_TIMEOUT_NS:
            self.port.tick_at(now_ns + MIN_TIMEOUT_NS // 2)

    cdef probe(self, uint32_t missing, int64_t now_ns):
        """A stuck receiver's socket may be full. So the frame also goes by TCP, once, and shows
        that receiver its gap even if this process has been killed by then."""
        cdef Laggard laggard = self.laggards[missing]
        cdef Sent frame = self.frame_to_probe_with(missing)
        cdef frame_header* header = <frame_header*><char*>frame.data
        self.repair(frame, now_ns)
        if frame.number > laggard.latest_streamed:
            laggard.latest_streamed, header.kind = frame.number, FRAME_LAST_REPAIR
            self.transmit(frame, FRAME_REPAIR | FRAME_URGENT, missing, now_ns)
            header.kind = FRAME_PUB

    cdef Sent frame_to_probe_with(self, uint32_t missing):
        cdef Laggard laggard = self.laggards[missing]
        cdef Sent frame = self.frames.get(laggard.latest)
        if frame is None or frame.state != RETAINED:
            for frame in reversed(self.retained):
                if frame.state == RETAINED and frame.missing == missing:
                    break
            laggard.latest = frame.number
        return frame
