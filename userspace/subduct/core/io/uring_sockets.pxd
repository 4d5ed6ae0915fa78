# The io_uring engine's requests on TCP connections.

from libc.stdint cimport uint64_t, uint8_t

from subduct.core.io cimport liburing as c
from subduct.core.io.ring cimport Uring
from subduct.core.shard.state cimport Connection, Shard


cdef struct Socket:
    uint64_t sending  # the user_data of the send that is under way; or 0
    uint8_t receiving  # the Request that is under way; or 0
    uint8_t cancelled
    uint8_t is_polled  # for its end
    uint8_t is_draining  # The poll has seen its end.
    uint8_t is_registered
    uint8_t must_copy  # the next send
    uint8_t lacks_zero_copy
    uint8_t full_reads  # of small buffers, in a row
    uint8_t large_reads_left


cdef void update_socket(Shard* shard, Connection* connection) noexcept nogil
cdef void complete_on_socket(Uring* engine, const c.Completion* done) noexcept nogil
