from libc.stdint cimport int64_t, uint64_t

from subduct.core.base.span cimport Span
from subduct_experiments.generator.recording.deliveries cimport MessageCounter
from subduct_experiments.generator.traffic.messages cimport Message, Messages


cdef struct Delivery:
    int64_t client, sid
    Span subject, reply, header, payload


cdef struct Entry:
    Message message
    int awaited  # Deliveries on this host that have yet to come.


cdef class Ledger(MessageCounter):
    cdef Messages messages
    cdef bint is_answered
    cdef int64_t phase, delivery_count, due_count, unwanted_count
    cdef int64_t drawn  # The number of the next message to be drawn.
    cdef int64_t oldest  # Every message before it is done with, or has been overtaken.
    cdef int64_t unawaited  # Messages with no delivery on this host, which may not have left yet.
    cdef int64_t words  # Of ``seen``, for each entry.
    cdef Entry *entries
    cdef uint64_t[::1] seen  # For each entry, a bit for each group, and one for each's answer.
    cdef int64_t[::1] latest  # For each client and publisher, the highest number delivered.

    cdef const Message *enter(self, int64_t number) noexcept nogil
    cdef void all_have_left(self) noexcept nogil
    cdef int64_t deliver(self, const Delivery *delivery, int64_t now_ns) except -1 nogil
    cdef int64_t check_message(self, const Delivery *delivery, int64_t number) except -1 nogil
    cdef int64_t check_answer(self, const Delivery *delivery, int64_t number) except -1 nogil
