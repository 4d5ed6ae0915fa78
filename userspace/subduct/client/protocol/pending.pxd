from libc.stdint cimport int64_t, uint64_t

from subduct.client.protocol.message cimport Message

cdef enum:
    # A reader *keeps up* if it takes 2 MB a second, where a message counts as 100 bytes more.
    MESSAGE_COST = 100
    PACE_NS_PER_COST = 500
    # It is waited for so long at first, and can save up so much time by being faster.
    GRACE_NS = 100_000_000
    MAX_CREDIT_NS = 500_000_000


cdef class Target:
    cdef readonly str subject
    cdef public int64_t remaining
    cdef public object counter
    cdef public bint is_member
    cdef uint64_t put_cost, taken_cost  # of all the messages so far
    cdef bint is_nearly_full
    cdef object withheld  # acks, for the reassembler

    cpdef put(self, Message message)
    cdef bint keeps_up(self, int64_t now_ns) noexcept


cdef class PendingQueue(Target):
    cdef readonly uint64_t dropped
    cdef readonly bint finished
    cdef readonly object failure
    cdef readonly list waiters
    cdef readonly size_t bytes
    cdef list messages
    cdef Py_ssize_t head
    cdef size_t max_messages, max_bytes
    cdef uint64_t taken, credited_cost, missed
    cdef int64_t credit_until_ns, reviewed_ns, turn_began_ns
    cdef object first_gap, cause, warning

    cdef wake(self)
    cdef inline note_taken(self, size_t count, size_t size)
    cpdef Message take(self)
    cpdef bint is_turn_over(self) noexcept
