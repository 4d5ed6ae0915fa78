"""The TCP relay's loop: one large read, then one blocking write to each subscriber.

In a mesh, a message goes only to the subscriber of its prefix, whose three digits index an array.
Each then gets one write for all the reads that were ready together.
"""

from libc.errno cimport EAGAIN, EINTR, errno
from libc.stdint cimport int64_t, uint32_t, uint64_t
from libc.stdlib cimport free, malloc
from libc.string cimport memchr, memcmp, memcpy, memmove
from posix.unistd cimport close

from subduct.core.base.linux cimport MSG_DONTWAIT, MSG_NOSIGNAL, recv, send
from subduct.core.base.span cimport blanks_in, load64
from subduct_experiments.generator.transports.endpoint cimport store_word

import os
import select


cdef extern from "<sys/epoll.h>" nogil:
    struct epoll_event:
        uint32_t events
        int fd "data.fd"

    int epoll_wait(int poller, epoll_event *events, int count, int timeout_ms)

cpdef enum:
    SLACK_BYTES = 64  # Beyond the end of each buffer, so that a copy of fixed size may overshoot.
    MAX_PAYLOAD_BYTES = 1 << 20
    MAX_SID_BYTES = 7
    READ_BYTES = 256 * 1024
    MAX_LINE_BYTES = 4096
    INPUT_BYTES = MAX_LINE_BYTES + MAX_PAYLOAD_BYTES + READ_BYTES + SLACK_BYTES
    MAX_BATCHES = 4096
    MAX_DESCRIPTORS = 1024
    EVENTS = MAX_DESCRIPTORS
    PREFIXES = 1000
    PREFIX_BEFORE_END = 11  # of a subject, which ends as in ".007.0000007".


cdef struct Batch:  # Messages in a row whose subjects and payloads have the same sizes.
    const char *start
    int64_t count
    int64_t head_bytes  # Up to the end of the subject.
    int64_t line_bytes
    int64_t message_bytes


cdef struct Sid:
    int64_t word  # A space and the sid.
    int64_t size  # With the space; 0 for no subscription.


cdef inline uint64_t first_bytes(int64_t count) noexcept nogil:
    """Returns the mask of the first 1 to 8 bytes of a little-endian word."""
    return ~(<uint64_t>0) >> (64 - 8 * count)


cdef inline bint parse_line(const char *line, int64_t size, Batch *batch) noexcept nogil:
    """Starts a batch with a whole line that begins with "PUB ". False if it is malformed."""
    cdef int64_t at = 4, payload_bytes = 0
    while <unsigned char>line[at] > c' ':
        at += 1
    if at == 4 or line[at] != c' ' or at + 3 >= size or line[size - 2] != c'\r':
        return False
    batch.start, batch.count, batch.head_bytes, batch.line_bytes = line, 0, at, size
    for at in range(batch.head_bytes + 1, size - 2):
        payload_bytes = payload_bytes * 10 + line[at] - c'0'
        if not c'0' <= line[at] <= c'9' or payload_bytes > MAX_PAYLOAD_BYTES:
            return False
    batch.message_bytes = size + payload_bytes + 2
    return True


cdef inline int64_t count_same_shape(const Batch *batch, const char *end) noexcept nogil:
    """Counts the whole messages in a row that have the first one's sizes.

    To check every byte against a guess is much faster than to search, since the processor need not
    finish one line before it knows where the next begins.
    """
    cdef const char *at = batch.start
    cdef int64_t head = batch.head_bytes, stride = batch.message_bytes, count = 0, word_at
    cdef int64_t tail_bytes = batch.line_bytes - head, last_at = 4 + (head - 5) // 8 * 8
    cdef uint64_t last_mask = first_bytes(head - last_at)
    cdef uint64_t tail_mask = first_bytes(min(tail_bytes, 8)), tail = load64(at + head), wrong
    while end - at >= stride:
        wrong = blanks_in(load64(at + last_at)) & last_mask
        wrong |= (load64(at + head) ^ tail) & tail_mask
        word_at = 4
        while word_at < last_at:
            wrong |= blanks_in(load64(at + word_at))
            word_at += 8
        if wrong or memcmp(at, b"PUB ", 4) or memcmp(at + stride - 2, b"\r\n", 2):
            break
        if tail_bytes > 8 and memcmp(at + head, batch.start + head, tail_bytes):
            break
        at += stride
        count += 1
    return count


cdef inline char *render_copying(
    char *out, Batch batch, Sid sid, int64_t head_copy, int64_t rest_copy
) noexcept nogil:
    cdef const char *at = batch.start
    cdef int64_t head = batch.head_bytes, stride = batch.message_bytes
    for _ in range(batch.count):
        memcpy(out, at, head_copy)
        memcpy(out, b"MSG ", 4)
        store_word(out + head, sid.word)
        memcpy(out + head + sid.size, at + head, rest_copy)
        at += stride
        out += stride + sid.size
    return out


cdef inline char *render(char *out, Batch batch, Sid sid) noexcept nogil:
    """Writes the batch as MSGs, and returns their end. A copy of constant size needs no call."""
    cdef int64_t head = batch.head_bytes, rest = batch.message_bytes - head
    if head > 32:
        return render_copying(out, batch, sid, head, rest)
    if rest > 32:
        return render_copying(out, batch, sid, 32, rest)
    if head > 16:
        return render_copying(out, batch, sid, 32, 32)
    return render_copying(out, batch, sid, 16, 32)


cdef inline char *replace_sid(char *out, Batch batch, Sid sid) noexcept nogil:
    """Like ``render``, for a batch that was just rendered for another sid of the same size."""
    cdef char *at = out + batch.head_bytes
    cdef int64_t stride = batch.message_bytes + sid.size
    cdef int64_t word = (load64(at) & ~first_bytes(sid.size)) | sid.word
    # Every message has the same bytes after its sid, unless the word reaches into the payload.
    cdef bint alike = sid.size + batch.line_bytes - batch.head_bytes >= 8
    for _ in range(batch.count):
        store_word(at, word if alike else (load64(at) & ~first_bytes(sid.size)) | sid.word)
        at += stride
    return out + batch.count * stride


cdef struct Client:
    char *input  # NULL while the descriptor is not a client's.
    int64_t kept  # Bytes of an operation that the last read cut short.
    Sid sid
    char *output  # NULL unless it subscribes to a prefix.
    int64_t output_bytes


cdef inline int prefix_at(const char *digits) noexcept nogil:
    """Returns -1 unless there are three digits between dots."""
    cdef int at, prefix = 0
    for at in range(3):
        if not c'0' <= digits[at] <= c'9':
            return -1
        prefix = prefix * 10 + digits[at] - c'0'
    return prefix if digits[-1] == digits[3] == c'.' else -1


cdef void write_all(int fd, const char *data, int64_t size) noexcept nogil:
    """A connection that fails is closed when it is next read."""
    cdef int64_t written
    while size:
        written = send(fd, data, size, MSG_NOSIGNAL)
        if written >= 0:
            data, size = data + written, size - written
        elif errno != EINTR:
            return


cdef bint begins(const char *line, int64_t size, const char *verb, int64_t length) noexcept nogil:
    return size > length and memcmp(line, verb, length) == 0


cdef bint subscribe(Client *client, const char *line, int64_t size) noexcept nogil:
    cdef int64_t end = size - 2, start = end - 1
    while line[start] != c' ':
        start -= 1
    if not 1 < end - start <= 1 + MAX_SID_BYTES:
        return False
    client.sid = Sid(0, end - start)
    memcpy(&client.sid.word, line + start, end - start)
    return True


cdef class StreamRelay:
    cdef object poller
    cdef int listener, highest_fd, batch_count
    cdef Client clients[MAX_DESCRIPTORS]
    cdef int by_prefix[PREFIXES]
    cdef int prefixed  # How many clients subscribe to one.
    cdef Batch batches[MAX_BATCHES]
    cdef char output[2 * INPUT_BYTES]  # A sid is shorter than the shortest message.

    def __init__(self, int listener):
        self.listener, self.poller = listener, select.epoll()
        self.poller.register(listener, select.EPOLLIN)

    def run(self, accept):
        cdef epoll_event events[EVENTS]
        cdef int index, count, poller = self.poller.fileno()
        with nogil:
            while True:
                count = epoll_wait(poller, events, EVENTS, -1)
                if count < 0 and errno != EINTR:
                    raise OSError(errno, os.strerror(errno))
                for index in range(count):
                    if events[index].fd == self.listener:
                        with gil:
                            self.add_client(accept())
                    elif not self.serve(events[index].fd):
                        self.close_client(events[index].fd)
                for index in range(self.highest_fd + 1 if self.prefixed else 0):
                    self.flush(index)

    cdef int add_client(self, fd) except -1:
        if fd is None:
            return 0
        if fd >= MAX_DESCRIPTORS:
            os.close(fd)
            return 0
        cdef char *buffer = <char *>malloc(INPUT_BYTES)
        if buffer == NULL:
            raise MemoryError
        self.clients[fd].input = buffer
        self.highest_fd = max(self.highest_fd, fd)
        self.poller.register(fd, select.EPOLLIN)
        return 0

    cdef void close_client(self, int fd) noexcept nogil:
        free(self.clients[fd].input)
        self.prefixed -= self.clients[fd].output != NULL
        free(self.clients[fd].output)
        self.clients[fd] = Client(NULL, 0, Sid(0, 0), NULL, 0)
        close(fd)

    cdef bint serve(self, int fd) noexcept nogil:
        """Returns whether the client may stay."""
        cdef Client *client = &self.clients[fd]
        cdef int64_t size = recv(fd, client.input + client.kept, READ_BYTES, MSG_DONTWAIT), used
        if size <= 0:
            return size < 0 and (errno == EAGAIN or errno == EINTR)
        size += client.kept
        used = self.parse(fd, client.input, client.input + size)
        self.deliver(fd)
        if used < 0:
            write_all(fd, b"-ERR 'Unknown Protocol Operation'\r\n", 35)
            return False
        client.kept = size - used
        if used:
            memmove(client.input, client.input + used, client.kept)
        return True

    cdef int64_t parse(self, int fd, const char *start, const char *end) noexcept nogil:
        """Returns how many bytes were whole operations, or -1 if one was malformed."""
        cdef const char *at = start
        cdef const char *newline
        cdef Batch *batch
        while at < end:
            newline = <const char *>memchr(at, c'\n', min(end - at, <int64_t>MAX_LINE_BYTES))
            if newline == NULL:
                return at - start if end - at < MAX_LINE_BYTES else -1
            if not begins(at, newline - at, b"PUB ", 4):
                if not self.handle_command(fd, at, newline + 1 - at):
                    return -1
                at = newline + 1
                continue
            if self.batch_count == MAX_BATCHES:
                self.deliver(fd)
            batch = &self.batches[self.batch_count]
            if not parse_line(at, newline + 1 - at, batch):
                return -1
            if end - at < batch.message_bytes:
                break
            batch.count = count_same_shape(batch, end)
            if not batch.count:
                return -1
            self.batch_count += 1
            at += batch.count * batch.message_bytes
        return at - start

    cdef bint handle_command(self, int fd, const char *line, int64_t size) noexcept nogil:
        """Handles any line but PUB. Returns whether it was understood."""
        if begins(line, size - 2, b"SUB ", 4):
            return subscribe(&self.clients[fd], line, size) and self.note_prefix(fd, line, size)
        if begins(line, size, b"UNSUB ", 6):
            self.clients[fd].sid.size = 0
        elif begins(line, size, b"PING", 4):
            self.deliver(fd)
            self.flush(fd)
            write_all(fd, b"PONG\r\n", 6)
        else:
            return begins(line, size, b"PONG", 4) or begins(line, size, b"CONNECT ", 8)
        return True

    cdef bint note_prefix(self, int fd, const char *line, int64_t size) noexcept nogil:
        cdef const char *wildcard = <const char *>memchr(line, c'>', size)
        cdef int prefix = prefix_at(wildcard - 4) if wildcard and wildcard - line > 8 else -1
        if prefix < 0:
            return True
        if not self.clients[fd].output:
            self.clients[fd].output = <char *>malloc(2 * INPUT_BYTES)
            self.prefixed += self.clients[fd].output != NULL
        self.by_prefix[prefix] = fd
        return self.clients[fd].output != NULL

    cdef void flush(self, int fd) noexcept nogil:
        write_all(fd, self.clients[fd].output, self.clients[fd].output_bytes)
        self.clients[fd].output_bytes = 0

    cdef void deliver_by_prefix(self, Batch batch) noexcept nogil:
        cdef int64_t count = batch.count
        cdef Client *client
        cdef int prefix
        batch.count = 1
        for _ in range(count if batch.head_bytes > 4 + PREFIX_BEFORE_END else 0):
            prefix = prefix_at(batch.start + batch.head_bytes - PREFIX_BEFORE_END)
            client = &self.clients[self.by_prefix[max(prefix, 0)]]
            if prefix >= 0 and client.output and client.sid.size:
                client.output_bytes = (
                    render(client.output + client.output_bytes, batch, client.sid) - client.output
                )
                if client.output_bytes > READ_BYTES:
                    self.flush(self.by_prefix[prefix])
            batch.start += batch.message_bytes

    cdef void deliver(self, int publisher) noexcept nogil:
        """Sends what has been parsed to every subscriber but the publisher itself."""
        cdef int64_t rendered_for = 0
        cdef int fd, index
        cdef char *end
        cdef Sid sid
        if self.prefixed:
            for index in range(self.batch_count):
                self.deliver_by_prefix(self.batches[index])
            self.batch_count = 0
        if not self.batch_count:
            return
        for fd in range(self.highest_fd + 1):
            sid, end = self.clients[fd].sid, self.output
            if not sid.size or fd == publisher:
                continue
            for index in range(self.batch_count):
                if sid.size == rendered_for:
                    end = replace_sid(end, self.batches[index], sid)
                else:
                    end = render(end, self.batches[index], sid)
            rendered_for = sid.size
            write_all(fd, self.output, end - self.output)
        self.batch_count = 0
