cimport cython

from subduct.client.protocol.dispatch cimport DispatchTable
from subduct.client.protocol.pending cimport Target
from subduct.core.base.buffer cimport Buffer
from subduct.core.protocol.parser cimport Operation


@cython.final
cdef class Parser:
    cdef public DispatchTable table
    cdef public object on_frame, on_large_message
    cdef public size_t large_bytes
    cdef readonly size_t messages
    cdef object on_operation
    cdef Buffer input
    cdef size_t start, needed
    cdef Target nearly_full  # the latest such target

    cdef char* room(self, size_t size) noexcept
    cdef parse(self, size_t added)
    cdef on_message(self, Operation* operation)
