# A worker, as the control plane sees it. The engines are its subclasses, and add the I/O.

from subduct.core.router.router cimport Router
from subduct.core.shard.state cimport Shard


cdef class Worker:
    cdef Shard* shard
    cdef Router router
    cdef object ring_memory
    cdef list peers
    cdef int udp_fd
    cdef bint busy_poll


cdef void run_commands(Shard* shard) noexcept nogil
