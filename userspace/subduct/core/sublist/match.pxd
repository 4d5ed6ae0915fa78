# A match is the answer to a lookup: the subscriptions that a subject reaches, in one array. First
# come the plain ones (those in no queue group), and then each queue group. It is counted by
# reference, and holds a reference to each subscription.

from libc.stdint cimport uint32_t, uint64_t
from libc.stdlib cimport free

from subduct.core.base.intrinsics cimport atomic_add
from subduct.core.base.span cimport Span
from subduct.core.sublist.subscription cimport Subscription, subscription_release

cdef enum:
    MAX_TRACKED_MATCHES = 16


cdef struct QueueGroup:  # Its part of the array: local members, spare slots, remote members.
    uint32_t start
    uint32_t local_end
    uint32_t remote_start  # The spare slots before it repeat the first member.
    uint32_t end
    uint32_t cursor  # atomic: for the round robin


cdef struct Match:
    uint32_t references
    uint32_t local_count  # The plain subscriptions of this node come first,
    uint32_t plain_count  # then one for each other node that has any,
    uint32_t count  # and then the groups.
    uint32_t group_count
    uint32_t forwarder_count
    bint has_duplicate_client  # One client might get a message on two of its subscriptions.
    bint has_remote_members
    # Atomic hints, which spare back-pressure a search for a full backlog among the plain ones.
    uint32_t last_full  # where one was found
    uint64_t none_full_at  # the count of backlogs that had ever filled, when there was none
    Subscription** subscriptions
    QueueGroup* groups
    Subscription** forwarders  # for service imports and their responses
    Match* mapped  # If the subject has a mapping, a match with only that forwarder; else NULL.


cdef struct LargeGroups:  # The matches that were built from a long list of subscriptions.
    Match* matches[MAX_TRACKED_MATCHES]
    uint32_t count  # beyond MAX_TRACKED_MATCHES if some are not listed
    uint32_t departed  # members that have left, and that the matches still list


cdef Match* build_match(Subscription** lists, size_t list_count) noexcept nogil
cdef QueueGroup* find_group(Match* match, Span queue) noexcept nogil


cdef LargeGroups* large_groups_new(Subscription* listed) noexcept nogil
cdef void large_groups_free(LargeGroups* tracked) noexcept nogil
cdef void track_match(LargeGroups* tracked, Match* match) noexcept nogil
cdef bint add_in_place(LargeGroups* tracked, Subscription* added) noexcept nogil
cdef bint remove_in_place(LargeGroups* tracked, Subscription* removed) noexcept nogil


cdef inline Match* match_hold(Match* match) noexcept nogil:
    atomic_add(&match.references, 1)
    return match


cdef inline void match_release(Match* match) noexcept nogil:
    cdef uint32_t index
    cdef Match* mapped
    while match and atomic_add(&match.references, -1) == 0:
        for index in range(match.count):
            subscription_release(match.subscriptions[index])
        for index in range(match.forwarder_count):
            subscription_release(match.forwarders[index])
        mapped = match.mapped
        free(match)
        match = mapped
