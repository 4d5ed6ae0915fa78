"""The clients of mixed traffic, each of which can publish, subscribe and answer.

A client with a datagram session announces no features. It sends a frame where it can, and uses TCP
for a message that has a header or does not fit.
"""

from cpython.ref cimport PyObject
from libc.stdint cimport int64_t, uint16_t
from libc.stdlib cimport free
from libc.string cimport memchr, memcpy, memmove, memset
from posix.uio cimport iovec

from subduct.core.base.buffer cimport (
    Buffer, buffer_append, buffer_free, buffer_push, buffer_reserve, buffer_span
)
from subduct.core.base.intrinsics cimport allocate
from subduct.core.base.linux cimport MSG_DONTWAIT, mmsghdr, recvmmsg, sendmmsg
from subduct.core.base.span cimport (
    Span, equal, first_word, load16, put, put_decimal, put_word, span, span_of, span_of_text
)
from subduct.core.protocol.frame cimport (
    FRAME_MAX_BYTES, FRAME_MAX_SUBJECT, FRAME_MSG, FRAME_PUB, FRAME_SECRET_BYTES, add_payload,
    begin_frame, frame_header, frame_key, frame_payloads, frame_reply, frame_size, frame_subject,
    header_of, lengths_add_up, next_payload
)
from subduct_experiments.generator.traffic.ledger cimport Delivery, Ledger
from subduct_experiments.generator.traffic.messages cimport MAX_SUBJECT_BYTES, Message
from subduct_experiments.generator.transports.endpoint cimport (
    MAX_FRAMES_PER_CALL, NUMBER_BYTES, READ_BYTES, Receiver, Sender, Stream, check_errno,
    monotonic_ns, point, store_word, unexpected, wrong_frame
)


cdef extern from "<sys/epoll.h>" nogil:
    enum:
        EPOLLIN

    ctypedef union epoll_data_t:
        int fd

    struct epoll_event:
        epoll_data_t data

    int epoll_wait(int poller, epoll_event *events, int count, int timeout_ms)

cdef enum:
    MAX_LINE_BYTES = 4096
    MAX_NUMBER_DIGITS = 18
    MAX_LINE_WORDS = 6
    SIZE_BYTES = 2  # Before each frame that waits to be sent.
    # A pass has one reading of the clock, so its last write must not be much later than its first.
    MAX_PACED_WRITERS = 64

# One thread works all the clients, so they share these.
cdef char incoming[READ_BYTES]
cdef char blank_payload[FRAME_MAX_BYTES]
cdef mmsghdr reads[MAX_FRAMES_PER_CALL]
cdef iovec read_vectors[MAX_FRAMES_PER_CALL]
cdef mmsghdr writes[MAX_FRAMES_PER_CALL]
cdef iovec write_vectors[MAX_FRAMES_PER_CALL]
cdef int slot
for slot in range(MAX_FRAMES_PER_CALL):
    point(reads + slot, read_vectors + slot, incoming + slot * FRAME_MAX_BYTES, FRAME_MAX_BYTES)


cdef struct Publication:
    Span subject, reply
    size_t header_bytes, payload_bytes
    int64_t number, count  # Of the first payload, and how many follow one another.


cdef inline int64_t number_in(Span word) noexcept nogil:
    """Returns -1 for a word that is no number."""
    cdef int64_t number = 0
    cdef size_t at
    for at in range(word.size):
        if not c'0' <= word.at[at] <= c'9' or at == MAX_NUMBER_DIGITS:
            return -1
        number = 10 * number + word.at[at] - c'0'
    return number


cdef inline void consume(Buffer *buffer, size_t size) noexcept nogil:
    buffer.size -= size
    memmove(buffer.data, buffer.data + size, buffer.size)


cdef class Client:
    cdef Ledger ledger
    cdef Stream stream
    cdef int64_t number
    cdef Buffer unread, output, frames
    cdef size_t written  # How much of the output has left.
    cdef bint is_listed  # Whether the pool knows that it has something to write.
    cdef int udp
    cdef size_t max_frame_bytes
    cdef unsigned publisher
    cdef char secret[FRAME_SECRET_BYTES]

    def __init__(self, number, Stream stream not None, Ledger ledger not None, session=None):
        self.number, self.stream, self.ledger = number, stream, ledger
        if session:
            self.udp, self.publisher = session.socket.fileno(), session.publisher
            self.max_frame_bytes = min(session.max_frame_bytes, FRAME_MAX_BYTES)
            put(self.secret, span_of(session.secret[:FRAME_SECRET_BYTES]))

    def __dealloc__(self):
        buffer_free(&self.unread)
        buffer_free(&self.output)
        buffer_free(&self.frames)

    cdef void publish(self, const Publication *each) noexcept nogil:
        cdef int64_t number
        cdef size_t size = frame_size(
            each.subject.size + each.reply.size, each.count, each.count * each.payload_bytes
        )
        if (
            size <= self.max_frame_bytes
            and not each.header_bytes
            and each.subject.size <= FRAME_MAX_SUBJECT
        ):
            self.add_frame(each, size)
        else:
            for number in range(each.number, each.number + each.count):
                self.add_pub(each, number)

    cdef void add_frame(self, const Publication *each, uint16_t size) noexcept nogil:
        cdef int64_t number
        buffer_push(&self.frames, &size, SIZE_BYTES)
        cdef frame_header *header = <frame_header *>buffer_reserve(&self.frames, size)
        cdef char *at = begin_frame(header, FRAME_PUB, each.number, each.subject, each.reply)
        header.publisher = self.publisher
        memcpy(frame_key(header), self.secret, FRAME_SECRET_BYTES)
        for number in range(each.number, each.number + each.count):
            at = add_payload(header, at, span(blank_payload, each.payload_bytes))
            store_word(at - each.payload_bytes, number)
        self.frames.size += size

    cdef void add_pub(self, const Publication *each, int64_t number) noexcept nogil:
        cdef size_t size = each.header_bytes + each.payload_bytes
        cdef char *at = buffer_reserve(&self.output, MAX_LINE_BYTES + size)
        at = put(at, span_of_text(b"HPUB ") if each.header_bytes else span_of_text(b"PUB "))
        at = put_word(at, each.subject)
        if each.reply.size:
            at = put_word(at, each.reply)
        if each.header_bytes:
            at = put(put_decimal(at, each.header_bytes), span_of_text(b" "))
        at = put(put_decimal(at, size), span_of_text(b"\r\n"))
        at = self.ledger.messages.put_header(at, each.header_bytes)
        store_word(at, number)
        memset(at + NUMBER_BYTES, 0, each.payload_bytes - NUMBER_BYTES)
        at = put(at + each.payload_bytes, span_of_text(b"\r\n"))
        self.output.size = at - self.output.data

    cdef int flush(self) except -1 nogil:
        """Returns whether anything left."""
        cdef int64_t size = 0
        if self.output.size:
            size = self.stream.write(
                self.output.data + self.written, self.output.size - self.written
            )
            self.written += size
            if 2 * self.written >= self.output.size:
                consume(&self.output, self.written)
                self.written = 0
        cdef bint wrote = size > 0
        # What stays behind counts as the broker's back-pressure, so only a full socket leaves any.
        while self.frames.size and self.send_frames():
            wrote = True
        return wrote

    cdef int send_frames(self) except -1 nogil:
        """Makes one system call. Returns whether anything left."""
        cdef size_t at = 0
        cdef int count = 0
        while at < self.frames.size and count < MAX_FRAMES_PER_CALL:
            point(
                writes + count,
                write_vectors + count,
                self.frames.data + at + SIZE_BYTES,
                load16(self.frames.data + at),
            )
            at += SIZE_BYTES + write_vectors[count].iov_len
            count += 1
        count = sendmmsg(self.udp, writes, count, MSG_DONTWAIT)
        if count <= 0:
            return check_errno()
        cdef iovec *last = write_vectors + count - 1
        consume(&self.frames, <char *>last.iov_base + last.iov_len - self.frames.data)
        return True

    cdef int read_stream(self) except -1 nogil:
        cdef int64_t now_ns, size = READ_BYTES
        cdef size_t used
        # After a large read, TLS may hold more, of which epoll knows nothing.
        while size > READ_BYTES // 2:
            size = self.stream.fetch(incoming, READ_BYTES)
            now_ns = monotonic_ns()
            if self.unread.size:
                buffer_append(&self.unread, span(incoming, size))
                consume(&self.unread, self.parse(buffer_span(&self.unread), now_ns))
            else:
                used = self.parse(span(incoming, size), now_ns)
                buffer_append(&self.unread, span(incoming + used, size - used))
        return 0

    cdef int64_t parse(self, Span data, int64_t now_ns) except -1 nogil:
        """Returns how many bytes it used."""
        cdef const char *at = data.at
        cdef const char *end = data.at + data.size
        cdef const char *newline
        cdef int64_t size
        while at < end:
            newline = <const char *>memchr(at, c'\n', min(end - at, MAX_LINE_BYTES))
            if newline == NULL:
                if end - at >= MAX_LINE_BYTES:
                    return unexpected(at, end - at)
                break
            size = self.operation(span(at, max(0, newline - at - 1)), end - newline - 1, now_ns)
            if size > end - newline - 1:
                break
            at = newline + 1 + size
        return at - data.at

    cdef int64_t operation(self, Span line, int64_t arrived, int64_t now_ns) except -1 nogil:
        """Returns the size of what follows the line. It acts only if so much has arrived."""
        cdef Span words[MAX_LINE_WORDS]
        cdef Span rest = line
        cdef int count = 0
        while count < MAX_LINE_WORDS and (rest.size or not count):
            words[count] = first_word(&rest)
            count += 1
        if equal(words[0], span_of_text(b"PING")):
            buffer_append(&self.output, span_of_text(b"PONG\r\n"))
            return 0
        if equal(words[0], span_of_text(b"INFO")):
            return 0
        cdef bint has_header = equal(words[0], span_of_text(b"HMSG"))
        cdef int replies = count - 4 - has_header
        if rest.size or not 0 <= replies <= 1 or not (
            has_header or equal(words[0], span_of_text(b"MSG"))
        ):
            return unexpected(line.at, line.size)
        cdef int64_t size = number_in(words[count - 1])
        cdef int64_t header_bytes = number_in(words[count - 2]) if has_header else 0
        cdef const char *body = line.at + line.size + 2
        if not 0 <= header_bytes <= size:
            return unexpected(line.at, line.size)
        if size + 2 > arrived:
            return size + 2
        if not equal(span(body + size, 2), span_of_text(b"\r\n")):
            return unexpected(line.at, line.size)
        cdef Delivery delivery
        delivery.subject, delivery.sid = words[1], number_in(words[2])
        delivery.reply = words[3] if replies else span(body, 0)
        delivery.header = span(body, header_bytes)
        delivery.payload = span(body + header_bytes, size - header_bytes)
        self.receive(&delivery, now_ns)
        return size + 2

    cdef int read_frames(self) except -1 nogil:
        """Empties the socket, since one pass's requests can bring many more answers to it."""
        cdef int index, count = MAX_FRAMES_PER_CALL
        cdef int64_t now_ns
        while count == MAX_FRAMES_PER_CALL:
            count = recvmmsg(self.udp, reads, MAX_FRAMES_PER_CALL, MSG_DONTWAIT, NULL)
            if count < 0:
                return check_errno()
            now_ns = monotonic_ns()
            for index in range(count):
                self.parse_frame(
                    span(incoming + index * FRAME_MAX_BYTES, reads[index].msg_len), now_ns
                )
        return 0

    cdef int parse_frame(self, Span data, int64_t now_ns) except -1 nogil:
        cdef const frame_header *header = header_of(data)
        if not header or not lengths_add_up(header, data.size):
            return wrong_frame(data.at, data.size)
        if header.kind != FRAME_MSG:  # With no payload, it is a second answer in the handshake.
            return wrong_frame(data.at, data.size) if header.count else 0
        cdef const char *cursor = frame_payloads(header)
        cdef int index, next_index = header.share_start if header.share_step else 0
        cdef Delivery delivery
        delivery.sid, delivery.header = header.sid, span(cursor, 0)
        delivery.subject, delivery.reply = frame_subject(header), frame_reply(header)
        for index in range(header.count):
            delivery.payload = next_payload(&cursor)
            if index == next_index:
                next_index += max(1, header.share_step)
                self.receive(&delivery, now_ns)
        return 0

    cdef int receive(self, Delivery *delivery, int64_t now_ns) except -1 nogil:
        cdef Publication answer
        delivery.client = self.number
        answer.number = self.ledger.deliver(delivery, now_ns)
        if answer.number:
            answer.subject, answer.reply = delivery.reply, span(delivery.reply.at, 0)
            answer.header_bytes, answer.payload_bytes, answer.count = 0, delivery.payload.size, 1
            self.publish(&answer)
        return 0


cdef class PoolSender(Sender):
    """Hands each message to its publisher, and writes for the clients that have something to."""

    cdef Ledger ledger
    cdef tuple owned
    cdef PyObject **clients
    cdef PyObject **writers
    cdef int writer_count

    def __init__(self, clients, Ledger ledger not None, batch, capacity):
        self.owned, self.ledger, self.batch, self.capacity = tuple(clients), ledger, batch, capacity
        self.clients = <PyObject **>allocate(len(clients) * sizeof(PyObject *))
        self.writers = <PyObject **>allocate(len(clients) * sizeof(PyObject *))
        for index, client in enumerate(self.owned):
            self.clients[index] = <PyObject *>client

    def __dealloc__(self):
        free(self.clients)
        free(self.writers)

    cdef int64_t publish(self, int64_t first, int64_t count) except -1 nogil:
        cdef char subject[MAX_SUBJECT_BYTES]
        cdef char reply[MAX_SUBJECT_BYTES]
        cdef const Message *message
        cdef Publication each
        cdef char *end
        if self.ledger.messages.layout.host:  # Another host sends them.
            self.ledger.enter(first + count - 1)
            self.flush()
            return count
        if self.blocked:
            return 0
        each.subject.at, each.reply.at = subject, reply
        each.number, each.count = first, self.batch
        cdef bint is_paced = self.ledger.schedule.rate > 0
        while each.number < first + count:
            message = self.ledger.enter(each.number + self.batch - 1)
            each.subject.size = self.ledger.messages.put_subject(subject, message) - subject
            each.reply.size = 0
            if message.has_reply:
                end = self.ledger.messages.put_reply(reply, message, each.number)
                each.reply.size = end - reply
            each.header_bytes, each.payload_bytes = message.header_bytes, message.payload_bytes
            (<Client>self.clients[message.publisher]).publish(&each)
            self.list_writer(<Client>self.clients[message.publisher])
            each.number += self.batch
            if is_paced and self.writer_count >= MAX_PACED_WRITERS:
                break
        self.flush()
        return each.number - first

    cdef inline void list_writer(self, Client client) noexcept nogil:
        if not client.is_listed:
            client.is_listed, self.writers[self.writer_count] = True, <PyObject *>client
            self.writer_count += 1

    cdef int flush(self) except -1 nogil:
        cdef int index, count = self.writer_count, wrote = False
        self.writer_count = 0
        for index in range(count):
            wrote |= self.flush_client(<Client>self.writers[index])
        self.blocked = self.writer_count > 0
        if not self.blocked:
            self.ledger.all_have_left()
        return wrote

    cdef int flush_client(self, Client client) except -1 nogil:
        cdef int wrote = client.flush()
        client.is_listed = False
        if client.output.size or client.frames.size:
            self.list_writer(client)
        return wrote


cdef class PoolReceiver(Receiver):
    """Reads the sockets that are ready. An answer leaves before the next socket is read."""

    cdef PoolSender sender
    cdef object poller
    cdef PyObject **readers  # By descriptor.
    cdef epoll_event *events
    cdef int socket_count

    def __init__(self, PoolSender sender not None, poller):
        cdef Client client
        self.sender, self.counter = sender, sender.ledger
        self.poller, self.fd = poller, poller.fileno()
        by_fd = {}
        for client in filter(None, sender.owned):
            by_fd[client.stream.fd] = client
            if client.max_frame_bytes:
                by_fd[client.udp] = client
        self.socket_count = max(1, len(by_fd))
        self.readers = <PyObject **>allocate((max(by_fd, default=0) + 1) * sizeof(PyObject *))
        self.events = <epoll_event *>allocate(self.socket_count * sizeof(epoll_event))
        for fd, client in by_fd.items():
            poller.register(fd, EPOLLIN)
            self.readers[<int>fd] = <PyObject *>client

    def __dealloc__(self):
        free(self.readers)
        free(self.events)

    cdef int read(self) except -1 nogil:
        cdef int index, fd, count = epoll_wait(self.fd, self.events, self.socket_count, 0)
        if count < 0:
            return check_errno()
        for index in range(count):
            fd = self.events[index].data.fd
            self.serve(<Client>self.readers[fd], fd)
        return count > 0

    cdef int serve(self, Client client, int fd) except -1 nogil:
        if fd == client.stream.fd:
            client.read_stream()
        else:
            client.read_frames()
        if not client.is_listed:
            self.sender.flush_client(client)
        return 0
