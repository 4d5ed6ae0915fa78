# A queue of bytes that wait to be sent. It is a list of segments, each of which lies in a block.
# Small writes are copied into the queue's own block, and a large payload stays in a shared one.

from subduct.core.base.block cimport Block, BlockPool
from subduct.core.base.span cimport Span


cdef struct Segment:
    Segment* next
    Block* block
    Span text
    size_t unfinished  # the bytes so far of an operation that goes on in the next segment


cdef struct Output:  # All zeros is empty, and holds no memory.
    # Writers copy to `to` and move it on, up to `end`.
    char* to
    char* end
    char* start  # of what has been written, and is in no segment yet
    Block* block
    size_t queued  # bytes in segments
    Segment* first
    Segment* last
    # While an operation is being written across segments, 1 more than the bytes before it; else 0.
    size_t operation_start


cdef void output_grow(Output* output, BlockPool* pool, size_t size) noexcept nogil
cdef void output_copy(Output* output, BlockPool* pool, Span text) noexcept nogil
cdef void output_share(Output* output, Block* block, Span text) noexcept nogil
cdef void output_seal(Output* output) noexcept nogil
cdef void output_drop(Output* output, BlockPool* pool, size_t size) noexcept nogil
cdef void output_truncate(Output* output, BlockPool* pool) noexcept nogil


cdef inline size_t output_size(const Output* output) noexcept nogil:
    return output.queued + (output.to - output.start)


cdef inline size_t output_room(const Output* output) noexcept nogil:
    return output.end - output.to
