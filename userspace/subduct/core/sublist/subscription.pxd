# A subscription. It is counted by reference, because caches and other workers may hold it after it
# has left the sublist.

from libc.stdint cimport int64_t, uint16_t, uint32_t, uint64_t, uint8_t
from libc.stdlib cimport free

from subduct.core.base.hash_table cimport HashLink
from subduct.core.base.intrinsics cimport allocate, atomic_add, atomic_or64
from subduct.core.base.span cimport Span, put, span
from subduct.core.protocol.encoder cimport PADDED_SID
from subduct_kernel.table.trie cimport Entry

cdef enum:
    MAX_WORKERS = 64

cdef extern from *:
    const uint64_t CLAIMS_CLOSED "(1ULL << 63)"
    const uint64_t CLAIMS_SHARED "(1ULL << 62)"


cdef enum SubscriptionKind:
    ORDINARY
    SHADOW  # stands for a client's subscription, in an account that the client's imports from
    # The rest are forwarders, which belong to no client. See router/routing.
    SERVICE
    RESPONSES
    MAPPING


cdef struct SharedLevel:  # The level of a connection's backlog, which its subscriptions share.
    uint32_t references
    uint32_t level  # Any worker reads it, and only the connection's own writes it.


cdef struct Subscription:
    HashLink by_sid
    # These change, and are here to fill gaps.
    uint32_t references
    uint32_t weight  # atomic, of a remote queue group: its members on that node
    uint8_t needs_checks  # It has a filter, or allows replies. Changed under the lock.
    uint8_t is_early  # Cut-through may serve it. Likewise.
    uint8_t is_in_table  # under the sublist's lock
    # Fixed from the start, and read by every worker.
    uint8_t worker
    uint8_t is_remote  # It stands for the subscriptions of another node. Its client is the route.
    uint8_t by_datagram
    uint8_t offloadable  # The kernel serves it from any frame that the kernel serves.
    uint8_t features  # of its session, if it is `by_datagram`
    uint32_t client
    uint32_t subject_size
    uint32_t queue_size
    uint32_t sid_size
    SharedLevel* backlog
    # Written by the owning worker alone, and read by the others atomically.
    void* filter  # the client's permissions, if it matches subjects that they forbid; else NULL
    int64_t since_ns  # when it got its right to its messages. It gets no repair of an older one
    uint64_t limit  # from UNSUB; 0 for none
    # The owning worker's.
    void* connection  # NULL once the subscription has ended
    uint64_t delivered
    uint64_t arrived  # of the messages that were claimed for it
    # Atomic: the messages promised to this queue member, and CLAIMS_CLOSED once it takes no more.
    # Any subscription whose limit the kernel shares has CLAIMS_SHARED, and userspace's part.
    uint64_t claimed
    # Under the sublist's lock.
    void* node
    Subscription* previous
    Subscription* next
    uint64_t serial
    Entry entry  # in the kernel's table
    # Fixed from the start, and here to fill a gap.
    uint16_t account  # its number
    uint8_t kind
    # The sid, a space, the subject and the queue follow, then any Framing, and its kind's extra.


cdef struct Shadow:  # A shadow's extra. The transform to its parent's subjects follows it.
    Subscription* parent  # of which it holds a reference
    size_t renaming_size


cdef struct Framing:  # Only a subscription that is `by_datagram` has room for this.
    uint64_t sid  # as a number
    uint64_t numbered  # counts the messages that came by TCP and left in frames


cdef inline Span sid_of(const Subscription* subscription) noexcept nogil:
    return span(<const char*>(subscription + 1), subscription.sid_size)


cdef inline Span subject_of(const Subscription* subscription) noexcept nogil:
    return span(sid_of(subscription).at + subscription.sid_size + 1, subscription.subject_size)


cdef inline Span queue_of(const Subscription* subscription) noexcept nogil:
    return span(subject_of(subscription).at + subscription.subject_size, subscription.queue_size)


cdef inline Framing* framing_of(const Subscription* subscription) noexcept nogil:
    return <Framing*>((<size_t>queue_of(subscription).at + subscription.queue_size + 7) & ~7)


cdef inline void* extra_of(const Subscription* subscription) noexcept nogil:
    return framing_of(subscription) + subscription.by_datagram


cdef inline Shadow* shadow_of(const Subscription* shadow) noexcept nogil:
    return <Shadow*>extra_of(shadow)


cdef inline Span renaming_of(const Subscription* shadow) noexcept nogil:
    return span(<const char*>(shadow_of(shadow) + 1), shadow_of(shadow).renaming_size)


cdef inline Subscription* counted_as(Subscription* subscription) noexcept nogil:
    """The client's own subscription: this one, or its parent."""
    return shadow_of(subscription).parent if subscription.kind == SHADOW else subscription


cdef inline Subscription* subscription_new(
    Span subject, Span queue, Span sid, bint by_datagram, size_t extra_size
) noexcept nogil:
    cdef size_t size = sid.size + 1 + subject.size + queue.size
    extra_size += by_datagram * sizeof(Framing)
    size = max(size + 7 + extra_size if extra_size else size, <size_t>PADDED_SID)
    cdef Subscription* made = <Subscription*>allocate(sizeof(Subscription) + size)
    made.by_datagram = by_datagram
    made.references = 1
    made.sid_size = sid.size
    made.subject_size = subject.size
    made.queue_size = queue.size
    put(put(put(put(<char*>(made + 1), sid), span(b" ", 1)), subject), queue)
    return made


cdef inline uint64_t count_claims(uint64_t claimed) noexcept nogil:
    return claimed & ~(CLAIMS_CLOSED | CLAIMS_SHARED)


cdef inline bint close_claims(Subscription* member) noexcept nogil:
    """No worker picks this member from now on. Returns whether all its messages have arrived."""
    return count_claims(atomic_or64(&member.claimed, CLAIMS_CLOSED)) == member.arrived


cdef inline void level_release(SharedLevel* level) noexcept nogil:
    if level and atomic_add(&level.references, -1) == 0:
        free(level)


cdef inline void subscription_release(Subscription* subscription) noexcept nogil:
    cdef Subscription* parent
    while subscription and atomic_add(&subscription.references, -1) == 0:
        parent = shadow_of(subscription).parent if subscription.kind == SHADOW else NULL
        level_release(subscription.backlog)
        free(subscription)
        subscription = parent
