"""A queue of bytes that wait to be sent."""

from libc.stdlib cimport free, malloc
from libc.string cimport memset

from subduct.core.base.block cimport LARGE_BLOCK, block_hold, block_new, block_release
from subduct.core.base.intrinsics cimport or_die
from subduct.core.base.span cimport put, span


cdef void enqueue(Output* output, Block* block, Span text) noexcept nogil:
    cdef Segment* segment = <Segment*>or_die(malloc(sizeof(Segment)))
    output.queued += text.size
    segment[0] = Segment(NULL, block_hold(block), text, 0)
    if output.operation_start:
        segment.unfinished = output.queued + 1 - output.operation_start
    if output.first:
        output.last.next = segment
    else:
        output.first = segment
    output.last = segment


cdef void output_seal(Output* output) noexcept nogil:
    """Makes a segment of what has been written since the last one."""
    if output.to != output.start:
        enqueue(output, output.block, span(output.start, output.to - output.start))
        output.start = output.to


cdef void output_grow(Output* output, BlockPool* pool, size_t size) noexcept nogil:
    """Goes on in a new block, with room for `size` bytes. Only a first block may be small."""
    output_seal(output)
    block_release(pool, output.block)
    output.block = block_new(pool, max(size, <size_t>LARGE_BLOCK) if output.first else size)
    output.start = output.to = output.block.bytes.data
    output.end = output.start + output.block.bytes.capacity


cdef void output_copy(Output* output, BlockPool* pool, Span text) noexcept nogil:
    cdef size_t size
    while text.size:
        if not output_room(output):
            output_grow(output, pool, min(text.size, <size_t>LARGE_BLOCK))
        size = min(text.size, output_room(output))
        output.to = put(output.to, span(text.at, size))
        text = span(text.at + size, text.size - size)


cdef void output_share(Output* output, Block* block, Span text) noexcept nogil:
    """Appends text that lies in the block, without a copy."""
    output_seal(output)
    enqueue(output, block, text)


cdef void output_drop(Output* output, BlockPool* pool, size_t size) noexcept nogil:
    """Forgets the first `size` bytes, which must be in segments."""
    cdef Segment* segment
    output.queued -= size
    while output.first and output.first.text.size <= size:
        segment = output.first
        output.first = segment.next
        size -= segment.text.size
        block_release(pool, segment.block)
        free(segment)
    if output.first:
        output.first.text = span(output.first.text.at + size, output.first.text.size - size)
    elif not output_size(output):
        block_release(pool, output.block)
        memset(output, 0, sizeof(Output))


cdef void output_truncate(Output* output, BlockPool* pool) noexcept nogil:
    """Keeps only the first few operations, since one of them may have been sent in part."""
    cdef Output kept
    memset(&kept, 0, sizeof(Output))
    output_seal(output)
    cdef Segment* segment = output.first
    while segment and segment.unfinished > segment.text.size:
        enqueue(&kept, segment.block, segment.text)
        segment = segment.next
    if segment and segment.unfinished < segment.text.size:
        enqueue(&kept, segment.block, span(segment.text.at, segment.text.size - segment.unfinished))
    output_drop(output, pool, output.queued)
    output[0] = kept
