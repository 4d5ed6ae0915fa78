"""Sends PUBs and checks MSGs on a NATS connection whose handshake is over."""

from libc.stdint cimport INT64_MAX, int64_t, uint32_t
from libc.string cimport memchr, memcmp, memcpy

from subduct.core.base.linux cimport MSG_DONTWAIT, MSG_TRUNC, recv
from subduct.core.base.span cimport load64
from subduct_experiments.generator.recording.deliveries cimport MessageCounter
from subduct_experiments.generator.transports.endpoint cimport (
    NUMBER_BYTES, READ_BYTES, Receiver, Sender, Stream, check_errno, closed, monotonic_ns,
    store_word, unexpected
)

cdef enum:
    MAX_LINE_BYTES = 4096
    MAX_LINE_WORDS = 64
    MAX_UNCONFIRMED_WRITES = 1024
    PING_BYTES = 6
    PONG_BYTES = 6
    WORD_BYTES = 8
    LOW_INDEXES = 1000
    HIGH_INDEXES = 10_000

cdef const char *PONG = b"PONG\r\n"


# A numbered subject ends in a dot and seven digits, so one 64-bit word tells it from the others.
# That word is put together from two tables, which are small enough to stay in the CPU's cache.
cdef struct SubjectSuffixes:
    int64_t high[HIGH_INDEXES]
    int64_t low[LOW_INDEXES]

cdef SubjectSuffixes suffixes
suffixes.high = [load64(f".{index:04}\0\0\0".encode()) for index in range(HIGH_INDEXES)]
suffixes.low = [load64(f"\0\0\0\0\0{index:03}".encode()) for index in range(LOW_INDEXES)]


cdef inline int64_t suffix_of(uint32_t index) noexcept nogil:
    return suffixes.high[index // LOW_INDEXES] | suffixes.low[index % LOW_INDEXES]


cdef inline uint32_t index_after(uint32_t index, uint32_t subjects) noexcept nogil:
    return 0 if index + 1 == subjects else index + 1


cdef class PubTemplate:
    """Keeps the bytes of a publisher's writes ready, so that only numbers are filled in."""

    cdef readonly int64_t capacity, changes, message_bytes
    cdef readonly bint confirmed
    cdef bytearray pattern
    cdef int64_t subjects, change_every, lead
    cdef int64_t number_at, suffix_at, change_bytes
    cdef char *origin
    cdef char *start  # Where the latest write begins.
    cdef char *ping
    cdef int64_t under_ping

    def __init__(
        self,
        bytes subject,
        int64_t payload_bytes,
        int64_t capacity,
        int64_t subjects=1,
        change_every=None,
        bint confirmed=False,
        bint as_delivered=False,
    ):
        line = (b"MSG %b 1 %d\r\n" if as_delivered else b"PUB %b %d\r\n") % (subject, payload_bytes)
        message = line + bytes(payload_bytes) + b"\r\n"
        change = b"SUB %b 1\r\nUNSUB 1\r\n" % subject
        self.capacity, self.subjects, self.confirmed = capacity, subjects, confirmed
        self.number_at = len(line) if payload_bytes >= WORD_BYTES else 0
        self.message_bytes = len(message)
        self.suffix_at, self.change_bytes = len(b"PUB " + subject) - WORD_BYTES, len(change)
        self.change_every = change_every or INT64_MAX
        # The pattern opens with ``lead`` messages. A write skips as many of them as it takes to put
        # the first SUB and UNSUB where they are due.
        self.lead = min(self.change_every, capacity)
        self.pattern = bytearray(message * self.lead)
        if change_every:
            groups, rest = divmod(<object>capacity, change_every)
            self.pattern += change + (message * self.lead + change) * groups + message * rest
        self.pattern += bytes(WORD_BYTES)
        self.origin = self.pattern

    def render(self, int64_t first, int64_t count):
        if first < 1 or not 0 <= count <= self.capacity:
            raise ValueError(f"a write has up to {self.capacity} messages, numbered from 1")
        cdef int64_t size = self.compose(first, count)
        return self.start[:size]

    cdef int64_t compose(self, int64_t first, int64_t count) noexcept nogil:
        """Returns the size of the write, whose bytes are at ``start`` until the next call."""
        cdef int64_t end = first + count
        cdef int64_t until_change = self.change_every - (first - 1) % self.change_every
        cdef char *at = self.origin + max(0, self.lead - until_change) * self.message_bytes
        cdef uint32_t changed
        if self.ping:
            store_word(self.ping, self.under_ping)
        self.start = at
        while until_change <= end - first:
            at = self.number_messages(at, first, until_change)
            first, until_change = first + until_change, self.change_every
            if self.subjects > 1:
                changed = (first - 1) // self.change_every % self.subjects
                store_word(at + self.suffix_at, suffix_of(changed))
            at += self.change_bytes
            self.changes += 2
        at = self.number_messages(at, first, end - first)
        if self.confirmed:
            self.ping, self.under_ping = at, load64(at)
            memcpy(at, b"PING\r\n", PING_BYTES)
            at += PING_BYTES
        return at - self.start

    cdef char *number_messages(self, char *at, int64_t first, int64_t count) noexcept nogil:
        cdef int64_t stride = self.message_bytes, number
        cdef int64_t number_at = self.number_at, suffix_at = self.suffix_at
        cdef uint32_t subjects = self.subjects, index = first % subjects
        for number in range(first, first + count):
            if number_at:
                store_word(at + number_at, number)
            if subjects > 1:
                store_word(at + suffix_at, suffix_of(index))
                index = index_after(index, subjects)
            at += stride
        return at


cdef struct ExpectedMsg:  # What each delivery to one subscription must look like.
    int64_t words[MAX_LINE_WORDS]  # The MSG line.
    int64_t masks[MAX_LINE_WORDS]  # The bytes of the line that never change.
    int64_t word_count, line_bytes, message_bytes
    int64_t suffix_at
    uint32_t subjects


cdef inline int64_t count_in_order(
    const ExpectedMsg *expected, const char *data, int64_t limit, int64_t word_count, bint numbered
) noexcept nogil:
    """Returns how many messages have the expected MSG line and consecutive numbers.

    Callers give constants for the last two arguments, to get a loop with one branch a message.
    """
    cdef int64_t first = load64(data + expected.line_bytes), count, word, mismatch
    cdef uint32_t index = <unsigned long long>first % expected.subjects if numbered else 0
    for count in range(limit):
        mismatch = load64(data + expected.line_bytes) ^ (first + count)
        mismatch |= (load64(data) ^ expected.words[0]) & expected.masks[0]
        mismatch |= (load64(data + 8) ^ expected.words[1]) & expected.masks[1]
        for word in range(2, word_count):
            mismatch |= (load64(data + 8 * word) ^ expected.words[word]) & expected.masks[word]
        if numbered:
            mismatch |= load64(data + expected.suffix_at) ^ suffix_of(index)
            index = index_after(index, expected.subjects)
        if mismatch:
            return count
        data += expected.message_bytes
    return limit


cdef int64_t count_matching(
    const ExpectedMsg *expected, const char *data, int64_t limit
) noexcept nogil:
    if expected.subjects > 1:
        if expected.word_count == 3:
            return count_in_order(expected, data, limit, 3, True)
        return count_in_order(expected, data, limit, expected.word_count, True)
    if expected.word_count == 2:
        return count_in_order(expected, data, limit, 2, False)
    if expected.word_count == 3:
        return count_in_order(expected, data, limit, 3, False)
    return count_in_order(expected, data, limit, expected.word_count, False)


cdef class StreamSender(Sender):
    cdef Stream stream
    cdef PubTemplate template
    cdef int64_t written, filled, pong_bytes
    cdef int64_t pings, pongs
    cdef int64_t unconfirmed[MAX_UNCONFIRMED_WRITES][2]  # A ring of first numbers and counts.

    def __init__(self, int fd, PubTemplate template=None, tls=None):
        self.stream, self.template = Stream(fd, tls), template
        self.batch, self.capacity = 1, template.capacity if template else 0

    cdef int64_t publish(self, int64_t first, int64_t count) except -1 nogil:
        if self.blocked or self.pings - self.pongs == MAX_UNCONFIRMED_WRITES:
            return 0
        if self.template.confirmed:
            self.unconfirmed[self.pings % MAX_UNCONFIRMED_WRITES][0] = first
            self.unconfirmed[self.pings % MAX_UNCONFIRMED_WRITES][1] = count
            self.pings += 1
        self.written, self.filled = 0, self.template.compose(first, count)
        self.flush()
        return count

    cdef int flush(self) except -1 nogil:
        cdef int64_t size = 0, rest
        if self.written < self.filled:
            size = self.stream.write(self.template.start + self.written, self.filled - self.written)
            self.written += size
        elif self.pong_bytes:  # A PONG may go out only between messages.
            rest = (self.pong_bytes - 1) % PONG_BYTES + 1
            size = self.stream.write(PONG + PONG_BYTES - rest, rest)
            self.pong_bytes -= size
        self.blocked = self.written < self.filled or self.pong_bytes > 0
        return size > 0


cdef class StreamReceiver(Receiver):
    """A message's number decides its MSG line, so the line is compared instead of parsed."""

    cdef StreamSender sender
    cdef ExpectedMsg expected
    cdef int64_t partial_number, partial_bytes_left  # A message of which only the start has come.
    cdef char carry[MAX_LINE_BYTES]  # The start of a line that the last read cut short.
    cdef int64_t carry_size

    def __init__(self, StreamSender sender not None, char[::1] buffer not None):
        self.sender, self.buffer = sender, buffer

    def expect(
        self, MessageCounter counter not None, bytes subject, sid, payload_bytes, subjects=1
    ):
        line = b"MSG %b %d %d\r\n" % (subject, sid, payload_bytes)
        if len(line) > sizeof(self.expected.words):
            raise ValueError("the subject is too long")
        mask = bytearray(b"\xff" * len(line))
        suffix_at = len(b"MSG " + subject) - 8
        if subjects > 1:
            mask[suffix_at : suffix_at + 8] = bytes(8)
        self.counter = counter
        memcpy(self.expected.words, <char *>line, len(line))
        memcpy(self.expected.masks, <char *>mask, len(line))
        self.expected.word_count, self.expected.line_bytes = (len(line) + 7) // 8, len(line)
        self.expected.message_bytes = len(line) + payload_bytes + 2
        self.expected.suffix_at, self.expected.subjects = suffix_at, subjects

    def expect_pongs(self, MessageCounter counter not None):
        self.counter = counter

    cdef int read(self) except -1 nogil:
        cdef char *data = &self.buffer[0]
        cdef int64_t size = self.fetch(data + self.carry_size, READ_BYTES - self.carry_size)
        if not size:
            return False
        cdef int64_t now_ns = monotonic_ns()
        memcpy(data, self.carry, self.carry_size)
        size += self.carry_size
        cdef int64_t used = self.parse(data, size, now_ns)
        if size - used > MAX_LINE_BYTES:
            return unexpected(data + used, size - used)
        self.carry_size = size - used
        memcpy(self.carry, data + used, self.carry_size)
        return True

    cdef int64_t fetch(self, char *data, int64_t limit) except -1 nogil:
        return self.sender.stream.fetch(data, limit)

    cdef int64_t parse(self, const char *data, int64_t size, int64_t now_ns) except -1 nogil:
        """Returns how many bytes it used."""
        cdef const char *newline
        cdef int64_t at = min(size, self.partial_bytes_left)
        self.partial_bytes_left -= at
        if at and not self.partial_bytes_left:
            self.counter.add(self.partial_number, 1, now_ns)
        while at < size:
            if self.expected.subjects:
                at += self.whole_messages(data + at, size - at, now_ns)
                if size - at < self.expected.line_bytes + NUMBER_BYTES:
                    if self.may_be_ours(data + at, size - at):
                        break
                elif count_matching(&self.expected, data + at, 1):
                    self.partial_number = load64(data + at + self.expected.line_bytes)
                    self.partial_bytes_left = self.expected.message_bytes - (size - at)
                    return size
            newline = <const char *>memchr(data + at, c'\n', size - at)
            if newline == NULL:
                break
            self.other_line(data + at, newline - data - at, now_ns)
            at = newline + 1 - data
        return at

    cdef int64_t whole_messages(
        self, const char *data, int64_t size, int64_t now_ns
    ) except -1 nogil:
        cdef int64_t stride = self.expected.message_bytes, at = 0, count = 1
        while count and size - at >= stride:
            count = count_matching(&self.expected, data + at, (size - at) // stride)
            self.counter.add(load64(data + at + self.expected.line_bytes), count, now_ns)
            at += count * stride
        return at

    cdef bint may_be_ours(self, const char *data, int64_t size) noexcept nogil:
        """Returns whether an incomplete line could still become the expected MSG line."""
        cdef const char *line = <const char *>self.expected.words
        cdef const char *mask = <const char *>self.expected.masks
        cdef int64_t at
        for at in range(min(size, self.expected.line_bytes)):
            if (data[at] ^ line[at]) & mask[at]:
                return False
        return True

    cdef int other_line(self, const char *line, int64_t size, int64_t now_ns) except -1 nogil:
        cdef int64_t *confirmed
        if size >= 4 and memcmp(line, b"PONG", 4) == 0 and self.sender.pongs < self.sender.pings:
            confirmed = self.sender.unconfirmed[self.sender.pongs % MAX_UNCONFIRMED_WRITES]
            self.sender.pongs += 1
            return self.counter.add(confirmed[0], confirmed[1], now_ns)
        if size >= 4 and memcmp(line, b"PING", 4) == 0:
            self.sender.pong_bytes += PONG_BYTES
            return self.sender.flush()
        if size >= 4 and memcmp(line, b"INFO", 4) == 0:
            return 0
        return unexpected(line, size)


cdef class MemorySender(StreamSender):
    """Leaves each write in the template, until a MemoryReceiver has copied all of it."""

    def __init__(self, PubTemplate template not None):
        super().__init__(-1, template)

    cdef int flush(self) except -1 nogil:
        self.blocked = self.written < self.filled
        return False


cdef class MemoryReceiver(StreamReceiver):
    cdef int64_t fetch(self, char *data, int64_t limit) except -1 nogil:
        cdef int64_t size = min(limit, self.sender.filled - self.sender.written)
        memcpy(data, self.sender.template.start + self.sender.written, size)
        self.sender.written += size
        return size


cdef class NullSink(Receiver):
    """Has the kernel discard a stream, and counts its messages by their size."""

    cdef int64_t message_bytes, left_over, next_number

    def __init__(self, int fd, MessageCounter counter not None, message_bytes):
        self.fd, self.counter, self.message_bytes, self.next_number = fd, counter, message_bytes, 1

    cdef int read(self) except -1 nogil:
        cdef int64_t count, size = recv(self.fd, NULL, 1 << 30, MSG_DONTWAIT | MSG_TRUNC)
        if size <= 0:
            return check_errno() if size < 0 else closed()
        count = (self.left_over + size) // self.message_bytes
        self.left_over = (self.left_over + size) % self.message_bytes
        self.counter.add(self.next_number, count, monotonic_ns())
        self.next_number += count
        return True
