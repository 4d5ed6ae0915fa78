# Memory that output points into. A block never moves, so the kernel may read it while it fills,
# and it is counted by reference, so one large payload can stand in many clients' output.

from libc.stdint cimport uint32_t, uint64_t
from libc.stdlib cimport free

from subduct.core.base.buffer cimport Buffer, buffer_free, buffer_reserve
from subduct.core.base.intrinsics cimport allocate, atomic_add, atomic_set64

cdef enum:
    SMALL_BLOCK = 2 << 10
    LARGE_BLOCK = 64 << 10
    MAX_FREE_BLOCKS = 256  # of each size
    LARGE = 1  # the index of the large ones in a BlockPool


cdef struct Block:
    Buffer bytes
    Block* next_free
    uint32_t references


cdef struct BlockPool:  # A worker's free blocks, small and large, the last one used in front.
    Block* first[2]
    uint32_t count[2]
    bint large_were_needed
    # Any worker may release a block, so only the sum over all workers has a meaning.
    uint64_t bytes_in_use


cdef inline void count_use(BlockPool* pool, ssize_t size) noexcept nogil:
    atomic_set64(&pool.bytes_in_use, pool.bytes_in_use + size)


cdef inline Block* block_wrap(BlockPool* pool, Buffer bytes) noexcept nogil:
    """Makes a block of a buffer, which it takes over."""
    cdef Block* block = <Block*>allocate(sizeof(Block))
    count_use(pool, bytes.capacity)
    block.bytes = bytes
    block.references = 1
    return block


cdef inline Block* block_new(BlockPool* pool, size_t size) noexcept nogil:
    cdef bint large = size > SMALL_BLOCK
    cdef Block* block = pool.first[large]
    pool.large_were_needed |= large
    if block and size <= LARGE_BLOCK:
        pool.first[large] = block.next_free
        pool.count[large] -= 1
        block.references = 1
        count_use(pool, block.bytes.capacity)
        return block
    cdef Buffer bytes = Buffer(NULL, 0, 0)
    buffer_reserve(&bytes, max(size, <size_t>LARGE_BLOCK) if large else SMALL_BLOCK)
    return block_wrap(pool, bytes)


cdef inline Block* block_hold(Block* block) noexcept nogil:
    atomic_add(&block.references, 1)
    return block


cdef inline void block_free(Block* block) noexcept nogil:
    buffer_free(&block.bytes)
    free(block)


cdef inline void block_release(BlockPool* pool, Block* block) noexcept nogil:
    if not block or atomic_add(&block.references, -1):
        return
    count_use(pool, -<ssize_t>block.bytes.capacity)
    cdef bint large = block.bytes.capacity == LARGE_BLOCK
    if (large or block.bytes.capacity == SMALL_BLOCK) and pool.count[large] < MAX_FREE_BLOCKS:
        block.bytes.size = 0
        block.next_free = pool.first[large]
        pool.first[large] = block
        pool.count[large] += 1
    else:
        block_free(block)


cdef inline void block_pool_drain(BlockPool* pool) noexcept nogil:
    cdef Block* block
    cdef int large
    for large in range(2):
        while pool.first[large]:
            block = pool.first[large]
            pool.first[large] = block.next_free
            block_free(block)
        pool.count[large] = 0


cdef inline bint take_large_demand(BlockPool* pool) noexcept nogil:
    """Whether a large block has been asked for since the last call."""
    cdef bint were_needed = pool.large_were_needed
    pool.large_were_needed = False
    return were_needed
