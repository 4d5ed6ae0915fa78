"""Builds a match from lists of subscriptions, and amends those that have a large queue group.

A message to a queue group costs the same whatever the group's size, and so must a member's coming
and going. So the matches that were built from a long list are tracked, and amended in place while
workers read them. They are built anew once a quarter of the group has changed.
"""

from libc.string cimport memcmp

from subduct.core.base.intrinsics cimport allocate, atomic_get, atomic_set, atomic_set_pointer
from subduct.core.base.sort cimport compare, sort
from subduct.core.base.span cimport equal
from subduct.core.sublist.subscription cimport MAPPING, SERVICE, close_claims, queue_of

cdef enum:
    LARGE_GROUP = 64  # A group with so many local members gets spare slots for a quarter more.
    MAX_COMPARED = 1024  # subscriptions outside a group that are searched for a new member's client


cdef inline int by_number(const void* left, const void* right) noexcept nogil:
    return compare((<uint32_t*>left)[0], (<uint32_t*>right)[0])


cdef inline bint has_duplicate_client(Subscription** listed, size_t listed_count) noexcept nogil:
    cdef uint32_t* clients = <uint32_t*>allocate(listed_count * sizeof(uint32_t))
    cdef uint32_t index, count = 0
    for index in range(listed_count):
        if not listed[index].is_remote:
            clients[count] = listed[index].client
            count += 1
    sort(clients, count, sizeof(uint32_t), by_number)
    index = 1
    while index < count and clients[index] != clients[index - 1]:
        index += 1
    free(clients)
    return index < count


cdef inline uint64_t place_in_group(const Subscription* subscription) noexcept nogil:
    """Local members go by age, and then remote ones by node."""
    return 1ULL << 63 | subscription.client if subscription.is_remote else subscription.serial


cdef inline int compare_queues(Span a, Span b) noexcept nogil:
    return compare(a.size, b.size) if a.size != b.size else memcmp(a.at, b.at, a.size)


cdef QueueGroup* find_group(Match* match, Span queue) noexcept nogil:
    cdef uint32_t middle, low = 0, high = match.group_count
    cdef int order
    while low < high:
        middle = (low + high) // 2
        order = compare_queues(queue, queue_of(match.subscriptions[match.groups[middle].start]))
        if not order:
            return &match.groups[middle]
        if order < 0:
            high = middle
        else:
            low = middle + 1
    return NULL


cdef inline int by_queue_then_place(const void* left, const void* right) noexcept nogil:
    cdef const Subscription* a = (<Subscription**>left)[0]
    cdef const Subscription* b = (<Subscription**>right)[0]
    cdef int order = compare_queues(queue_of(a), queue_of(b))
    return order if order else compare(place_in_group(a), place_in_group(b))


cdef inline void fill_slot(Match* match, Subscription* subscription) noexcept nogil:
    atomic_add(&subscription.references, 1)
    match.subscriptions[match.count] = subscription
    match.count += 1


cdef inline void add_spare_slots(Match* match) noexcept nogil:
    """Gives the last group its spare slots, once it has all its local members."""
    cdef QueueGroup* group = &match.groups[match.group_count - 1] if match.group_count else NULL
    if group and group.end == group.local_end >= group.start + LARGE_GROUP:
        for _ in range((group.local_end - group.start) // 4):
            fill_slot(match, match.subscriptions[group.start])
        group.remote_start = group.end = match.count


cdef inline void append(Match* match, Subscription* added) noexcept nogil:
    """Call it in sorted order. Of another node's plain subscriptions, only one is listed."""
    cdef uint32_t at = match.count
    cdef Subscription* last = match.subscriptions[at - 1] if at else NULL
    cdef QueueGroup* group
    if not added.queue_size:
        if added.is_remote and last and last.client == added.client:
            return
        match.plain_count += 1
        match.local_count += not added.is_remote
    else:
        if not (last and equal(queue_of(last), queue_of(added))):
            add_spare_slots(match)
            at = match.count
            match.groups[match.group_count] = QueueGroup(at, at, at, at, 0)
            match.group_count += 1
        elif added.is_remote:
            add_spare_slots(match)
        group = &match.groups[match.group_count - 1]
        group.end += 1
        if not added.is_remote:
            group.local_end = group.remote_start = group.end
        match.has_remote_members |= added.is_remote
    fill_slot(match, added)


cdef Match* new_match(size_t slots, size_t groups, size_t forwarders) noexcept nogil:
    cdef Match* match = <Match*>allocate(
        sizeof(Match) + (slots + forwarders) * sizeof(Subscription*) + groups * sizeof(QueueGroup)
    )
    match.references = 1
    match.subscriptions = <Subscription**>(match + 1)
    match.forwarders = match.subscriptions + slots
    match.groups = <QueueGroup*>(match.forwarders + forwarders)
    return match


cdef void add_forwarder(Match* match, Subscription* forwarder) noexcept nogil:
    """Its messages go one at a time, since each may take another way."""
    atomic_add(&forwarder.references, 1)
    match.forwarders[match.forwarder_count] = forwarder
    match.forwarder_count += 1
    match.has_duplicate_client = True


cdef Match* build_match(Subscription** lists, size_t list_count) noexcept nogil:
    """Each list is linked by `next`."""
    cdef Subscription* subscription
    cdef Subscription* mapping = NULL
    cdef size_t index, count = 0, members = 0, forwarders = 0
    for index in range(list_count):
        subscription = lists[index]
        while subscription:
            count += subscription.kind < SERVICE
            forwarders += subscription.kind >= SERVICE
            members += subscription.queue_size != 0
            subscription = subscription.next

    cdef size_t slots = count + (members // 4 if members >= LARGE_GROUP else 0)
    cdef Match* match = new_match(slots, members, forwarders)
    # They are sorted in the array's last slots. Lists begin with the newest, so fill backwards.
    cdef Subscription** listed = match.subscriptions + slots
    for index in range(list_count):
        subscription = lists[index]
        while subscription:
            if subscription.kind < SERVICE:
                listed -= 1
                listed[0] = subscription
            elif subscription.kind != MAPPING:
                add_forwarder(match, subscription)
            elif not mapping or subscription.serial < mapping.serial:
                mapping = subscription
            subscription = subscription.next
    if mapping:
        match.mapped = new_match(0, 0, 1)
        add_forwarder(match.mapped, mapping)
    sort(listed, count, sizeof(Subscription*), by_queue_then_place)
    match.has_duplicate_client |= count > 1 and has_duplicate_client(listed, count)
    for index in range(count):
        append(match, listed[index])
    add_spare_slots(match)
    return match


cdef LargeGroups* large_groups_new(Subscription* listed) noexcept nogil:
    """Returns NULL if the list is short."""
    for _ in range(LARGE_GROUP):
        if not listed:
            return NULL
        listed = listed.next
    return <LargeGroups*>allocate(sizeof(LargeGroups))


cdef void large_groups_free(LargeGroups* tracked) noexcept nogil:
    cdef uint32_t index
    for index in range(min(tracked.count, <uint32_t>MAX_TRACKED_MATCHES) if tracked else 0):
        match_release(tracked.matches[index])
    free(tracked)


cdef void track_match(LargeGroups* tracked, Match* match) noexcept nogil:
    """Any reader of the trie may call it."""
    cdef uint32_t count
    if tracked and atomic_get(&tracked.count) <= MAX_TRACKED_MATCHES:
        count = atomic_add(&tracked.count, 1)
        if count <= MAX_TRACKED_MATCHES:
            tracked.matches[count - 1] = match_hold(match)


cdef inline bint can_amend(LargeGroups* tracked, Subscription* changed) noexcept nogil:
    if not tracked or tracked.count > MAX_TRACKED_MATCHES:
        return False
    return changed.queue_size != 0 and not changed.is_remote


cdef inline bint has_client(
    Match* match, uint32_t start, uint32_t end, uint32_t client
) noexcept nogil:
    cdef Subscription* each
    for each in match.subscriptions[start:end]:
        if each.client == client:
            return True
    return False


cdef inline bint use_spare_slot(Match* match, Subscription* member) noexcept nogil:
    cdef QueueGroup* group = find_group(match, queue_of(member))
    if not group or group.local_end == group.remote_start:
        return False
    if not match.has_duplicate_client:
        if match.count - (group.end - group.start) > MAX_COMPARED:
            return False
        match.has_duplicate_client = (
            has_client(match, 0, group.start, member.client)
            or has_client(match, group.end, match.count, member.client)
        )
    cdef Subscription** slot = &match.subscriptions[group.local_end]
    subscription_release(slot[0])
    atomic_add(&member.references, 1)
    atomic_set_pointer(<void**>slot, member)
    atomic_set(&group.local_end, group.local_end + 1)
    return True


cdef bint add_in_place(LargeGroups* tracked, Subscription* added) noexcept nogil:
    """Returns False if the matches have to be built anew."""
    cdef Match* match
    if not can_amend(tracked, added):
        return False
    for match in tracked.matches[:tracked.count]:
        if not use_spare_slot(match, added):
            return False
    return True


cdef bint remove_in_place(LargeGroups* tracked, Subscription* removed) noexcept nogil:
    """Likewise. The member stays listed with its claims closed, so every worker skips it."""
    cdef Match* match
    cdef QueueGroup* group
    if not (can_amend(tracked, removed) and tracked.count):
        return False
    tracked.departed += 1
    cdef uint32_t min_size = max(4 * tracked.departed, <uint32_t>LARGE_GROUP)
    for match in tracked.matches[:tracked.count]:
        group = find_group(match, queue_of(removed))
        if not group or group.local_end - group.start < min_size:
            return False
    close_claims(removed)
    return True
