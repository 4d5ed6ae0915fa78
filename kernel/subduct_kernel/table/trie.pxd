# The writer of the kernel's table. bpf/table.h explains the layout, and the fence.
# Any thread may call these functions.

from libc.stdint cimport int64_t, uint16_t, uint32_t, uint64_t, uint8_t
from libc.string cimport memcmp, memcpy, memset


cdef extern from "<pthread.h>" nogil:
    ctypedef struct pthread_mutex_t:
        pass

    int pthread_mutex_init(pthread_mutex_t* mutex, void* attributes)
    int pthread_mutex_lock(pthread_mutex_t* mutex)
    int pthread_mutex_unlock(pthread_mutex_t* mutex)
    int sched_yield()


cdef extern from "table.h" nogil:
    enum:
        FENCE_ZONES
        FIRST_NODE
        LABEL_BYTES
        MAX_SEGMENTS
        MAX_STEPS
        MAX_SUBJECT_BYTES
        RESERVED_BITS
        RESERVED_MASK
        ROOT_ACCOUNTS
        ROOT_NO_PERMISSIONS
        ROOT_QUEUES
        ROOT_ROLES
        ROOT_SUBSCRIPTIONS
        SEGMENT_SLOTS
    const int64_t UNLIMITED

    enum Kind "kind":
        KIND_PLAIN
        KIND_MEMBER
        KIND_STREAM
        KIND_STREAM_MEMBER
        KIND_IMPORT
        KIND_ALLOW
        KIND_DENY
        NUM_KINDS

    struct Label "label":
        uint64_t words[2]

    struct Node "node":
        uint32_t next
        uint32_t parent
        Label label
        uint32_t star
        uint32_t tail
        uint32_t receivers
        uint32_t references
        uint32_t counts[5]
        uint16_t rules[2]
        uint32_t early_receivers
        uint32_t early_count

    struct Receiver "receiver":
        uint32_t next
        uint32_t previous
        uint64_t taken
        int64_t allowance
        uint64_t bytes
        uint64_t sid
        uint64_t since_ns
        uint32_t client
        uint32_t queue
        uint32_t round_robin
        uint8_t features
        uint8_t needs_checks
        uint8_t sid_size

    struct Head "table_head":
        uint64_t seed
        uint64_t installed
        uint64_t missing
        uint64_t changed[1]
        uint32_t buckets[1]

    uint32_t bucket_of(uint64_t seed, uint32_t parent, const Label* label)


cdef struct Pool:  # Of nodes, or of receivers. A free slot's first field leads to the next.
    char* segments[MAX_SEGMENTS]
    uint32_t slot_bytes
    uint32_t capacity
    uint32_t unused  # the first slot that was never used
    uint32_t high_water  # From this one on, it wants another segment.
    uint32_t first_free
    uint32_t last_free
    uint32_t free_count


cdef struct TableState:
    pthread_mutex_t mutex
    Head* head
    Pool nodes
    Pool receivers
    uint64_t patterns  # that have subscriptions
    uint64_t receiver_lists
    int event_fd  # is signalled when the table needs more room


cdef struct Pattern:  # A valid subject that may have wildcards, and perhaps a queue.
    const char* subject
    size_t subject_size
    const char* queue
    size_t queue_size


cdef struct Entry:  # A subscription or a rule that is in the table.
    uint32_t node  # 0 if the pattern is too long to match what the programs look up
    uint32_t receiver  # 0 unless the kernel can serve it, by frames or by cut-through
    Kind kind


cdef class Table:
    cdef TableState state
    cdef uint32_t max_slots
    cdef list memory
    cdef dict roles
    cdef object role_numbers


cdef bint table_insert(
    TableState* table, uint32_t root, Pattern pattern, const Receiver* given, Entry* entry
) noexcept nogil
cdef uint32_t table_account_root(TableState* table, uint16_t account) noexcept nogil
cdef void table_remove(TableState* table, Entry entry) noexcept nogil
cdef void table_set_checks(
    TableState* table, uint32_t index, bint needs_checks, uint64_t since_ns
) noexcept nogil
cdef void table_set_allowance(TableState* table, uint32_t index, int64_t messages) noexcept nogil
cdef void table_add_missing(TableState* table, int64_t subscriptions) noexcept nogil


cdef inline char* slot_at(const Pool* pool, uint32_t index) noexcept nogil:
    return pool.segments[index // SEGMENT_SLOTS] + index % SEGMENT_SLOTS * pool.slot_bytes


cdef inline Node* node_at(const TableState* table, uint32_t index) noexcept nogil:
    return <Node*>slot_at(&table.nodes, index)


cdef inline Receiver* receiver_at(const TableState* table, uint32_t index) noexcept nogil:
    return <Receiver*>slot_at(&table.receivers, index)


cdef inline Label label_of(const char* text, size_t size) noexcept nogil:
    """The label with which the rest of a token begins."""
    cdef Label label
    memset(&label, 0, sizeof(label))
    memcpy(&label, text, min(size, <size_t>LABEL_BYTES))
    if size < LABEL_BYTES:
        (<char*>&label)[size] = c'.'
    return label


cdef inline bint is_child(const Node* node, uint32_t parent, const Label* label) noexcept nogil:
    return node.parent == parent and memcmp(&node.label, label, sizeof(Label)) == 0


cdef inline bint has_subscriptions(const Node* node) noexcept nogil:
    return (
        node.counts[<int>KIND_PLAIN] | node.counts[<int>KIND_MEMBER]
        | node.counts[<int>KIND_STREAM] | node.counts[<int>KIND_STREAM_MEMBER]
        | node.counts[<int>KIND_IMPORT]
    ) != 0
