"""Parses the messages that a server sends straight into the columns of a trace's next file."""

from cpython.bytearray cimport PyByteArray_AS_STRING, PyByteArray_GET_SIZE, PyByteArray_Resize
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memchr, memcpy
from posix.strings cimport strncasecmp

import pyarrow as pa

from subduct.client.protocol import operations

cdef enum:
    # HMSG, the subject, the sid, the reply subject and two sizes.
    MAX_WORDS = 6

cdef int64_t MAX_MESSAGE_BYTES = operations.MAX_MESSAGE_BYTES

cdef struct Word:
    const char *start
    Py_ssize_t size


cdef inline int append(bytearray column, const void *value, Py_ssize_t size) except -1:
    cdef Py_ssize_t used = PyByteArray_GET_SIZE(column)
    PyByteArray_Resize(column, used + size)
    memcpy(PyByteArray_AS_STRING(column) + used, value, size)
    return 0


cdef inline bint is_blank(char byte) noexcept:
    """A CR is none, since servers pass on a subject that has one."""
    return byte == c' ' or byte == c'\t'


cdef int split(const char *at, const char *end, Word *words) noexcept:
    """Returns the number of words, or MAX_WORDS + 1 if there are more."""
    cdef int count = 0
    while True:
        while at < end and is_blank(at[0]):
            at += 1
        if at == end:
            return count
        if count == MAX_WORDS:
            return count + 1
        words[count].start = at
        while at < end and not is_blank(at[0]):
            at += 1
        words[count].size = at - words[count].start
        count += 1


cdef inline bint is_operation(Word word, const char *name, Py_ssize_t size) noexcept:
    return word.size == size and strncasecmp(word.start, name, size) == 0


cdef int32_t parse_size(Word word) noexcept:
    """Returns -1 for what is no size of a message."""
    cdef int64_t size = 0
    cdef Py_ssize_t index
    for index in range(word.size):
        size = size * 10 + word.start[index] - c'0'
        if not c'0' <= word.start[index] <= c'9' or size > MAX_MESSAGE_BYTES:
            return -1
    return size


cdef class BinaryColumn:
    """Values of any length, laid out as Arrow has them."""

    cdef bytearray offsets, values

    def __cinit__(self):
        self.offsets, self.values = bytearray(sizeof(int32_t)), bytearray()

    cdef int add(self, const char *value, Py_ssize_t size) except -1:
        append(self.values, value, size)
        cdef int32_t end = PyByteArray_GET_SIZE(self.values)
        return append(self.offsets, &end, sizeof(end))


cdef class Batch:
    cdef readonly Py_ssize_t rows
    cdef bint keeps_payloads
    cdef bytearray times_ns, payload_bytes, header_bytes, has_reply, late, after_gap
    cdef BinaryColumn subjects, headers, payloads

    def __cinit__(self, bint keeps_payloads):
        self.keeps_payloads = keeps_payloads
        self.times_ns, self.payload_bytes, self.header_bytes = bytearray(), bytearray(), bytearray()
        self.has_reply, self.late, self.after_gap = bytearray(), bytearray(), bytearray()
        self.subjects, self.headers, self.payloads = BinaryColumn(), BinaryColumn(), BinaryColumn()

    @property
    def binary_bytes(self):
        return len(self.subjects.values) + len(self.headers.values) + len(self.payloads.values)

    def parse(
        self, bytearray data, Py_ssize_t limit, int64_t time_ns, char late, char after_gap
    ):
        cdef const char *start = PyByteArray_AS_STRING(data)
        cdef const char *end = start + PyByteArray_GET_SIZE(data)
        cdef const char *at = start
        cdef const char *body
        cdef Word words[MAX_WORDS]
        cdef int count, has_headers
        cdef int32_t total, header_bytes, payload_bytes
        cdef char has_reply
        while limit > 0:
            body = <const char *>memchr(at, c'\n', end - at)
            if body == NULL:
                break
            count = split(at, body - (body > at and body[-1] == c'\r'), words)
            body += 1
            has_headers = count > 0 and is_operation(words[0], b"HMSG", 4)
            if not (has_headers or count > 0 and is_operation(words[0], b"MSG", 3)):
                return at - start, body - start
            total = header_bytes = -1
            if 4 <= count - has_headers <= 5:
                total = parse_size(words[count - 1])
                header_bytes = parse_size(words[count - 2]) if has_headers else 0
            if not 0 <= header_bytes <= total:
                raise operations.ProtocolError(repr(at[:min(body - at, 60)]))
            if end - body < total + 2:
                break
            if body[total] != c'\r' or body[total + 1] != c'\n':
                raise operations.ProtocolError("a payload longer than announced")
            payload_bytes, has_reply = total - header_bytes, count - has_headers == 5
            append(self.times_ns, &time_ns, sizeof(time_ns))
            append(self.payload_bytes, &payload_bytes, sizeof(payload_bytes))
            append(self.header_bytes, &header_bytes, sizeof(header_bytes))
            append(self.has_reply, &has_reply, 1)
            append(self.late, &late, 1)
            append(self.after_gap, &after_gap, 1)
            self.subjects.add(words[1].start, words[1].size)
            if self.keeps_payloads:
                self.headers.add(body, header_bytes)
                self.payloads.add(body + header_bytes, payload_bytes)
            self.rows += 1
            at, limit, after_gap = body + total + 2, limit - 1, False
        return at - start, at - start

    def columns(self):
        columns = {
            "time_ns": self._array(pa.int64(), (self.times_ns,)),
            "subject": self._binary(self.subjects),
            "payload_bytes": self._array(pa.int32(), (self.payload_bytes,)),
            "header_bytes": self._array(pa.int32(), (self.header_bytes,)),
            "has_reply": self._flags(self.has_reply),
            "late": self._flags(self.late),
            "after_gap": self._flags(self.after_gap),
        }
        if self.keeps_payloads:
            columns.update(headers=self._binary(self.headers), payload=self._binary(self.payloads))
        return columns

    cdef _array(self, kind, tuple buffers):
        return pa.Array.from_buffers(kind, self.rows, [None, *map(pa.py_buffer, buffers)])

    cdef _binary(self, BinaryColumn column):
        return self._array(pa.binary(), (column.offsets, column.values))

    cdef _flags(self, bytearray column):
        return self._array(pa.int8(), (column,)).cast(pa.bool_())
