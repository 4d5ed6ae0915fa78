# A subscription, and a match: the subscriptions that one subject reaches. Both are counted by
# reference, because caches and other workers may hold them after they have left the trie.

from libc.stdint cimport uint8_t, uint16_t, uint32_t, uint64_t
from libc.stdlib cimport free

from subduct.core.native cimport allocate, atomic_add, atomic_get, atomic_get_pointer, atomic_or64
from subduct.core.rights cimport Rights, may_read
from subduct.core.span cimport Span, put, span
from subduct.core.table cimport Link

cdef enum:
    MOST_WORKERS = 64
    SHORT_SID = 16  # So many bytes can always be read at a sid.

cdef extern from *:
    const uint64_t CLOSED "(1ULL << 63)"


cdef enum Level:  # A connection's backlog, from the best state for one more message to the worst.
    NO_BACKLOG
    KEEPING_UP  # Its socket is full, and it reads.
    FULL  # It reads, and has so much waiting that publishers must wait for it.
    LAGGING  # Its socket is full, and it reads too slowly to be waited for.
    NO_LEVEL


cdef struct Backlog:  # What any worker may know of a connection. Its subscriptions share it.
    uint32_t references
    uint32_t level  # written by the owning worker alone


cdef struct Subscription:
    Link by_sid
    # Fixed from the start, and read by every worker.
    uint32_t references
    uint32_t client
    uint8_t worker
    uint8_t is_remote  # It stands for those of another node, and its client is the route.
    uint8_t by_datagram
    uint8_t offloadable
    uint32_t subject_size
    uint32_t queue_size
    uint32_t sid_size
    uint64_t frame_sid
    Backlog* backlog
    # Written by the owning worker alone, and read by the others atomically.
    const Rights* filter  # if it matches subjects that its client may not read
    uint64_t limit  # from UNSUB; 0 for none
    uint32_t weight  # of a remote queue: its members on that node
    # The owning worker's.
    uint8_t is_guarded  # It has a filter, or its requests are noted. Changed under the lock.
    void* connection  # NULL once the subscription has ended
    uint64_t delivered
    uint64_t framed  # messages that the broker numbered
    uint64_t arrived  # of the messages that it has claimed
    # Atomic: the messages promised to this queue member, and the bit CLOSED once it takes no more.
    uint64_t claimed
    # Under the router's lock.
    void* node
    Subscription* previous
    Subscription* next
    uint64_t serial
    uint32_t counter_slot  # where the kernel counts its deliveries; 0 if it must make none
    # The sid, a space, the subject and the queue follow.


cdef struct Group:  # The part of a match that has one queue.
    uint32_t start
    uint32_t local_end
    uint32_t remote_start  # The places before it are for newcomers, and repeat the first member.
    uint32_t end
    uint32_t turn  # atomic


cdef struct Match:
    uint32_t references
    uint32_t local_count  # The plain subscriptions of this node come first,
    uint32_t plain_count  # then one for each other node that has any,
    uint32_t count  # and then the groups.
    uint32_t group_count
    bint has_twins  # two subscriptions of one client, which might both get a message
    bint has_remote_members
    # Atomic hints, which spare a search for a FULL backlog among the plain subscriptions.
    uint32_t last_full  # where one was found
    uint64_t none_full_at  # the value of `Routing.backlogs_filled` when there was none
    Subscription** subscriptions
    Group* groups


cdef inline Span sid_of(const Subscription* subscription) noexcept nogil:
    return span(<const char*>(subscription + 1), subscription.sid_size)


cdef inline Span subject_of(const Subscription* subscription) noexcept nogil:
    return span(sid_of(subscription).at + subscription.sid_size + 1, subscription.subject_size)


cdef inline Span queue_of(const Subscription* subscription) noexcept nogil:
    return span(subject_of(subscription).at + subscription.subject_size, subscription.queue_size)


cdef inline bint is_readable(Subscription* subscription, Span subject) noexcept nogil:
    cdef const Rights* rights = <Rights*>atomic_get_pointer(<void**>&subscription.filter)
    return not rights or may_read(rights, subject, queue_of(subscription))


cdef inline Subscription* subscription_new(Span subject, Span queue, Span sid) noexcept nogil:
    cdef Subscription* made = <Subscription*>allocate(
        sizeof(Subscription) + max(sid.size + 1 + subject.size + queue.size, <size_t>SHORT_SID)
    )
    made.references = 1
    made.sid_size = sid.size
    made.subject_size = subject.size
    made.queue_size = queue.size
    put(put(put(put(<char*>(made + 1), sid), span(b" ", 1)), subject), queue)
    return made


cdef inline Level level_of(const Subscription* subscription) noexcept nogil:
    return <Level>atomic_get(&subscription.backlog.level)


cdef inline bint close_claims(Subscription* member) noexcept nogil:
    """No worker deals to it from now on. Returns whether all that was dealt has arrived."""
    return atomic_or64(&member.claimed, CLOSED) & ~CLOSED == member.arrived


cdef inline void backlog_release(Backlog* backlog) noexcept nogil:
    if backlog and atomic_add(&backlog.references, -1) == 0:
        free(backlog)


cdef inline void subscription_release(Subscription* subscription) noexcept nogil:
    if atomic_add(&subscription.references, -1) == 0:
        backlog_release(subscription.backlog)
        free(subscription)


cdef inline Match* match_hold(Match* match) noexcept nogil:
    atomic_add(&match.references, 1)
    return match


cdef inline void match_release(Match* match) noexcept nogil:
    cdef uint32_t index
    if match and atomic_add(&match.references, -1) == 0:
        for index in range(match.count):
            subscription_release(match.subscriptions[index])
        free(match)
