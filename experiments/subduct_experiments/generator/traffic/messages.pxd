from libc.stdint cimport int64_t, uint16_t, uint32_t, uint64_t, uint8_t

from subduct.core.base.span cimport Span
from subduct_experiments.generator.traffic.layout cimport Layout

cdef enum:
    MAX_SUBJECT_BYTES = 2048


cdef struct Message:
    uint32_t subject
    uint32_t interest
    uint32_t payload_bytes
    uint32_t header_bytes
    uint16_t publisher
    uint8_t has_reply
    uint8_t is_wanted


cdef class Messages:
    cdef readonly Layout layout
    cdef list owned
    cdef Span inbox, header, header_end

    cdef Span keep(self, bytes text)
    cdef void draw(self, int64_t index, int64_t phase, Message *message) noexcept nogil
    cdef char *put_subject(self, char *to, const Message *message) noexcept nogil
    cdef char *put_reply(self, char *to, const Message *message, int64_t number) noexcept nogil
    cdef char *put_header(self, char *to, size_t size) noexcept nogil
    cdef bint is_header(self, const char *at, size_t size) noexcept nogil
