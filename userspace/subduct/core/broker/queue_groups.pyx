"""Gives each message to one member of each queue group: one on this node, if any will take it.

Any worker may pick any member. It does so by raising the member's count of claims, which is final,
since to pick again later would put the message behind newer ones.
"""

from libc.stdint cimport uint64_t

from subduct.core.base.buffer cimport Buffer, buffer_push
from subduct.core.base.intrinsics cimport (
    atomic_add, atomic_cas64, atomic_get, atomic_get64, atomic_set, atomic_set64
)
from subduct.core.base.sort cimport compare, sort
from subduct.core.base.span cimport first_word
from subduct.core.broker.delivery cimport deliver_claimed
from subduct.core.broker.handoff cimport LAST_REMOTE, MEMBER, REMOTE, Record, RecordKind, hand_off
from subduct.core.broker.routes cimport forward_to_groups
from subduct.core.protocol.message cimport single_message
from subduct.core.router.offload cimport is_spent
from subduct.core.router.router cimport router_claim
from subduct.core.shard.authorization cimport is_readable
from subduct.core.shard.backlog cimport level_of
from subduct.core.shard.state cimport (
    FULL, KEEPING_UP, LAGGING, NO_BACKLOG, NO_LEVEL, BacklogLevel, next_random, skip_client
)
from subduct.core.sublist.match cimport find_group
from subduct.core.sublist.subscription cimport (
    CLAIMS_CLOSED, CLAIMS_SHARED, SHADOW, Subscription, counted_as
)

cdef enum:
    MAX_SKIPPED = 1024  # members for one message, which so costs no more in a larger group


cdef uint32_t offer_to_groups(Shard* shard, Match* match, const Batch* batch) noexcept nogil:
    """Returns the same as `deliver`."""
    cdef uint32_t index, taken = 0
    for index in range(batch.count):
        if (offer_to_named if batch.from_route else offer_to_each)(shard, match, batch, index):
            taken = index + 1
    return taken


cdef bint offer_to_each(
    Shard* shard, Match* match, const Batch* batch, uint32_t index
) noexcept nogil:
    """A member on this node is preferred, unless it is LAGGING."""
    cdef Buffer* remotes = &shard.picker.remotes
    cdef Subscription* remote
    cdef QueueGroup* group
    cdef bint has_remotes, is_taken = False
    for group in match.groups[:match.group_count]:
        has_remotes = group.end > group.remote_start
        if offer_to_locals(shard, match, group, batch, index, FULL if has_remotes else LAGGING):
            is_taken = True
        elif has_remotes:
            remote = pick_remote(shard, match, group)
            buffer_push(remotes, &remote, sizeof(remote))
    if match.has_remote_members:  # One copy to a node serves its plain subscriptions too.
        buffer_push(
            remotes,
            match.subscriptions + match.local_count,
            (match.plain_count - match.local_count) * sizeof(remote),
        )
        is_taken |= remotes.size != 0
        forward_to_remotes(shard, match, batch, index)
    return is_taken


cdef bint offer_to_named(
    Shard* shard, Match* match, const Batch* batch, uint32_t index
) noexcept nogil:
    """For a message from another node, which has chosen the groups."""
    cdef Span names = batch.queues
    cdef QueueGroup* group
    cdef bint is_taken = False
    while names.size:
        group = find_group(match, first_word(&names))
        if group and offer_to_locals(shard, match, group, batch, index, LAGGING):
            is_taken = True
    return is_taken


cdef inline uint32_t advance(Shard* shard, QueueGroup* group, uint32_t steps) noexcept nogil:
    """A locked instruction would wait for the last message's copy, so a lone worker uses none."""
    if shard.peers.count > 1:
        return atomic_add(&group.cursor, steps)
    atomic_set(&group.cursor, atomic_get(&group.cursor) + steps)
    return atomic_get(&group.cursor)


cdef bint offer_to_locals(
    Shard* shard,
    Match* match,
    QueueGroup* group,
    const Batch* batch,
    uint32_t index,
    BacklogLevel worst,
) noexcept nogil:
    """Round robin among the members whose backlogs are at the best level, down to `worst`.

    A member that is skipped uses up its turn, or the next in line would get a double share.
    """
    cdef Subscription** members = match.subscriptions + group.start
    cdef Subscription* member
    cdef uint32_t step, turn, skipped, size = group.local_end - group.start
    cdef BacklogLevel level, best, wanted = NO_BACKLOG
    if not atomic_get(&group.cursor):  # A new group starts at random, or churn would favour one.
        atomic_set(&group.cursor, next_random(shard) >> 40)
    turn = advance(shard, group, 1)
    while wanted <= worst:
        best, skipped = NO_LEVEL, 0
        for step in range(size):
            member = members[(turn + step) % size]
            if not would_take(shard, member, batch.skip_client, batch.messages[index].subject):
                continue
            if batch.is_imported and member.kind == SHADOW:
                continue
            level = level_of(member)
            if level > wanted:
                best, skipped = min(best, level), skipped + 1
                if skipped > MAX_SKIPPED:
                    turn = next_random(shard) >> 40  # A fixed stride would revisit the same few.
                    advance(shard, group, step)
                    break
            elif offer_to_member(shard, match, member, batch, index):
                if step:
                    advance(shard, group, step)
                return True
        wanted = best
    return False


cdef inline bint offer_to_member(
    Shard* shard, Match* match, Subscription* member, const Batch* batch, uint32_t index
) noexcept nogil:
    """A shadow's message is claimed of its parent, which has the UNSUB count."""
    cdef Subscription* counted = counted_as(member)
    cdef uint64_t claimed
    while True:
        claimed = atomic_get64(&counted.claimed)
        if not may_claim(shard, counted, claimed):
            return False
        if claimed & CLAIMS_SHARED:
            if router_claim(shard.router, counted, 1):
                break
        elif shard.peers.count == 1 and not counted.limit:
            atomic_set64(&counted.claimed, claimed + 1)
            break
        elif atomic_cas64(&counted.claimed, claimed, claimed + 1):
            break
    if member.worker != shard.peers.own_index:
        hand_off(shard, match, batch, Record(MEMBER, index, member))
        return True
    cdef Batch single = single_message(batch, index)
    return deliver_claimed(shard, member, &single)


cdef inline bint may_claim(Shard* shard, Subscription* member, uint64_t claimed) noexcept nogil:
    return not (claimed & CLAIMS_CLOSED or is_spent(&shard.router.offload, member, claimed))


cdef inline bint would_take(
    Shard* shard, Subscription* member, uint32_t skip, Span subject
) noexcept nogil:
    cdef Subscription* counted = counted_as(member)
    return (
        member.client != skip
        and (counted == member or may_claim(shard, counted, atomic_get64(&counted.claimed)))
        and may_claim(shard, member, atomic_get64(&member.claimed))
        and is_readable(member, subject)
    )


cdef bint is_group_full(
    Shard* shard, Connection* publisher, Match* match, QueueGroup* group, Span subject
) noexcept nogil:
    """Whether the message would go to a FULL backlog, for want of a better one."""
    cdef Subscription* member
    cdef uint32_t step, skipped = 0, size = group.local_end - group.start
    cdef uint32_t turn = atomic_get(&group.cursor) + 1
    cdef BacklogLevel best = NO_LEVEL
    for step in range(size):
        member = match.subscriptions[group.start + (turn + step) % size]
        if would_take(shard, member, skip_client(publisher), subject):
            best, skipped = min(best, level_of(member)), skipped + 1
            if best < FULL or skipped > MAX_SKIPPED:
                break
    if best >= LAGGING and not publisher.grammar.is_route:
        for member in match.subscriptions[group.remote_start:group.end]:
            best = min(best, level_of(member))
    return best == FULL


cdef Subscription* pick_remote(Shard* shard, Match* match, QueueGroup* group) noexcept nogil:
    """At random, weighted by the members on each node. A route that is behind is a last resort."""
    cdef Subscription* picked = NULL
    cdef Subscription* remote
    cdef BacklogLevel level, best = NO_LEVEL
    cdef uint64_t weight, total = 0
    for remote in match.subscriptions[group.remote_start:group.end]:
        level = max(level_of(remote), KEEPING_UP)
        if level < best:
            best, total = level, 0
        if level == best:
            weight = max(atomic_get(&remote.weight), 1U)
            total += weight
            if next_random(shard) % total < weight:
                picked = remote
    return picked


cdef int by_node(const void* left, const void* right) noexcept nogil:
    return compare((<Subscription**>left)[0].client, (<Subscription**>right)[0].client)


cdef void forward_to_remotes(
    Shard* shard, Match* match, const Batch* batch, uint32_t index
) noexcept nogil:
    """Sends one message to the remote subscriptions that were picked, once to each node."""
    cdef Subscription** picked = <Subscription**>shard.picker.remotes.data
    cdef size_t at, count = shard.picker.remotes.size // sizeof(Subscription*)
    cdef Batch single = single_message(batch, index)
    cdef RecordKind kind
    cdef bint is_last
    sort(picked, count, sizeof(Subscription*), by_node)
    for at in range(count):
        is_last = at + 1 == count or picked[at + 1].client != picked[at].client
        if picked[at].worker == shard.peers.own_index:
            forward_to_groups(shard, picked[at], &single, is_last)
        else:
            kind = LAST_REMOTE if is_last else REMOTE
            hand_off(shard, match, batch, Record(kind, index, picked[at]))
    shard.picker.remotes.size = 0
