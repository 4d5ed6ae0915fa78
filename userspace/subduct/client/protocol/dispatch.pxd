cimport cython
from libc.stdint cimport uint64_t

from subduct.client.protocol.pending cimport Target
from subduct.core.base.span cimport Span
from subduct.core.protocol.frame cimport frame_header


@cython.final
cdef class DispatchTable:
    cdef public object responder
    cdef dict targets
    cdef object on_exhausted
    cdef uint64_t last_sid, deliveries
    cdef Target last_target
    cdef bytes last_name
    cdef str last_subject

    cdef Target find(self, uint64_t sid)
    cdef str subject_of(self, Span name)
    cdef deliver(
        self, Target target, uint64_t sid, Span subject, Span reply, Span payload, size_t headers
    )
    cdef deliver_frame(self, Target target, uint64_t sid, const frame_header* header, list chosen)
    cdef inline put(self, Target target, str subject, reply, Span payload, size_t headers, size_t)
