"""Compiles patterns into the kernel's trie, a change at a time, in memory that it is given.

A client may make a subscription for each request, so this is compiled, and the core calls it as it
reads each SUB. Python gives it its memory, and the publish rules. trie.pyi describes that side.
"""

from libc.string cimport memchr, memset
from posix.unistd cimport close

import itertools
import os
import secrets

NO_PERMISSIONS = ROOT_NO_PERMISSIONS


cdef extern from "<sys/eventfd.h>" nogil:
    int eventfd_write(int fd, uint64_t value)


cdef extern from * nogil:
    """
    #define load(at) __atomic_load_n(at, __ATOMIC_SEQ_CST)
    #define store(at, value) __atomic_store_n(at, value, __ATOMIC_RELEASE)
    #define write_barrier() __atomic_thread_fence(__ATOMIC_RELEASE)
    """
    uint64_t load(const uint64_t* at)
    void store(uint64_t* at, uint64_t value)
    void write_barrier()
    void full_barrier "__sync_synchronize"()
    bint compare_and_swap "__sync_bool_compare_and_swap"(uint64_t* at, uint64_t old, uint64_t new)


cdef enum:
    # Free slots wait in a queue of this length, so that churn does not stay in a few zones.
    MIN_FREE_SLOTS = 1024
    # A program's reservation ends within a millisecond, unless a user's own program is faulty.
    MAX_YIELDS = 100_000


cdef inline void raise_fence(TableState* table, uint32_t index) noexcept nogil:
    """Comes before any edit of a node, a bucket or a receiver that a program may be reading."""
    store(&table.head.changed[index % FENCE_ZONES], table.head.installed + 1)
    write_barrier()


cdef inline void end_change(TableState* table) noexcept nogil:
    store(&table.head.installed, table.head.installed + 1)
    pthread_mutex_unlock(&table.mutex)


cdef inline uint32_t room_in(const Pool* pool) noexcept nogil:
    return pool.capacity - pool.unused + pool.free_count


cdef uint32_t take_slot(TableState* table, Pool* pool) noexcept nogil:
    """The pool must have room."""
    cdef uint32_t index = pool.first_free
    if pool.free_count > MIN_FREE_SLOTS or pool.unused == pool.capacity:
        pool.first_free = (<uint32_t*>slot_at(pool, index))[0]
        pool.free_count -= 1
    else:
        index = pool.unused
        pool.unused += 1
        if pool.unused == pool.high_water:
            eventfd_write(table.event_fd, 1)
    raise_fence(table, index)
    return index


cdef void free_slot(TableState* table, Pool* pool, uint32_t index) noexcept nogil:
    raise_fence(table, index)
    if pool.free_count:
        (<uint32_t*>slot_at(pool, pool.last_free))[0] = index
    else:
        pool.first_free = index
    pool.last_free = index
    pool.free_count += 1


cdef uint32_t take_receiver(TableState* table) noexcept nogil:
    """Passes over slots in which a running program still has a reservation. 0 if none is free."""
    cdef uint32_t index
    cdef uint64_t* taken
    for _ in range(room_in(&table.receivers)):
        index = take_slot(table, &table.receivers)
        taken = &receiver_at(table, index).taken
        if compare_and_swap(taken, load(taken) >> RESERVED_BITS << RESERVED_BITS, 0):
            return index
        free_slot(table, &table.receivers, index)
    return 0


cdef uint32_t add_node(TableState* table, uint32_t parent) noexcept nogil:
    cdef uint32_t index = take_slot(table, &table.nodes)
    memset(node_at(table, index), 0, sizeof(Node))
    node_at(table, index).parent = parent
    node_at(table, parent).references += 1
    return index


cdef uint32_t literal_child(TableState* table, uint32_t parent, Label label) noexcept nogil:
    """Like the next two, it adds the nodes that are lacking."""
    cdef uint32_t bucket = bucket_of(table.head.seed, parent, &label)
    cdef uint32_t index = table.head.buckets[bucket]
    while index and not is_child(node_at(table, index), parent, &label):
        index = node_at(table, index).next
    if not index:
        index = add_node(table, parent)
        node_at(table, index).label = label
        node_at(table, index).next = table.head.buckets[bucket]
        raise_fence(table, bucket)
        table.head.buckets[bucket] = index
    return index


cdef uint32_t token_node(
    TableState* table, uint32_t index, const char* token, size_t size
) noexcept nogil:
    cdef size_t at
    cdef Label label
    for at in range(size // LABEL_BYTES + 1):
        label = label_of(token + at * LABEL_BYTES, size - at * LABEL_BYTES)
        index = literal_child(table, index, label)
    return index


cdef uint32_t pattern_node(
    TableState* table, uint32_t index, const char* at, const char* end
) noexcept nogil:
    cdef const char* dot
    cdef uint32_t* wildcard
    while at < end:
        dot = <const char*>memchr(at, c'.', end - at)
        dot = dot if dot else end
        if dot == at + 1 and at[0] in b"*>":
            wildcard = &node_at(table, index).star if at[0] == c'*' else &node_at(table, index).tail
            if not wildcard[0]:
                raise_fence(table, index)
                wildcard[0] = add_node(table, index)
            index = wildcard[0]
        else:
            index = token_node(table, index, at, dot - at)
        at = dot + 1
    return index


cdef void unlink_node(TableState* table, uint32_t index) noexcept nogil:
    cdef Node* node = node_at(table, index)
    cdef Node* parent = node_at(table, node.parent)
    cdef uint32_t* link = &parent.star if parent.star == index else &parent.tail
    cdef uint32_t owner = node.parent  # of the link
    if link[0] != index:
        owner = bucket_of(table.head.seed, node.parent, &node.label)
        link = &table.head.buckets[owner]
        while link[0] != index:
            owner = link[0]
            link = &node_at(table, owner).next
    raise_fence(table, owner)
    link[0] = node.next


cdef void release_node(TableState* table, uint32_t index) noexcept nogil:
    """Drops a reference, and frees the nodes that are left with none."""
    while True:
        node_at(table, index).references -= 1
        if node_at(table, index).references or index < FIRST_NODE:
            return
        unlink_node(table, index)
        free_slot(table, &table.nodes, index)
        index = node_at(table, index).parent


cdef inline uint32_t* list_of(TableState* table, Entry entry) noexcept nogil:
    cdef Node* node = node_at(table, entry.node)
    return &node.receivers if entry.kind <= KIND_MEMBER else &node.early_receivers


cdef void link_receiver(TableState* table, Entry entry, uint32_t index) noexcept nogil:
    cdef Receiver* added = receiver_at(table, index)
    cdef uint32_t* head = list_of(table, entry)
    cdef Receiver* first
    added.next, added.previous = 0, index
    node_at(table, entry.node).early_count += entry.kind > KIND_MEMBER
    if not head[0]:
        head[0] = index
        table.receiver_lists += 1
        return
    first = receiver_at(table, head[0])
    added.previous, first.previous = first.previous, index
    raise_fence(table, added.previous)
    receiver_at(table, added.previous).next = index


cdef void unlink_receiver(TableState* table, Entry entry) noexcept nogil:
    cdef Receiver* removed = receiver_at(table, entry.receiver)
    cdef uint32_t* head = list_of(table, entry)
    node_at(table, entry.node).early_count -= entry.kind > KIND_MEMBER
    receiver_at(table, removed.next if removed.next else head[0]).previous = removed.previous
    if head[0] == entry.receiver:
        head[0] = removed.next
        table.receiver_lists -= not removed.next
    else:
        raise_fence(table, removed.previous)
        receiver_at(table, removed.previous).next = removed.next


cdef void count_entry(TableState* table, Entry entry, int change) noexcept nogil:
    cdef Node* node = node_at(table, entry.node)
    raise_fence(table, entry.node)
    table.patterns -= has_subscriptions(node)
    if entry.kind < KIND_ALLOW:
        node.counts[<int>entry.kind] += change
    else:
        node.rules[<int>entry.kind - <int>KIND_ALLOW] += change
    table.patterns += has_subscriptions(node)


cdef void fill_receiver(
    TableState* table, Receiver* receiver, const Receiver* given, Pattern pattern
) noexcept nogil:
    """Leaves `taken` alone, which a program may be changing."""
    receiver.client, receiver.sid, receiver.features = given.client, given.sid, given.features
    receiver.allowance, receiver.since_ns = given.allowance, given.since_ns
    receiver.needs_checks, receiver.bytes, receiver.queue = given.needs_checks, 0, 0
    receiver.sid_size = given.sid_size
    if pattern.queue_size:
        receiver.queue = token_node(table, ROOT_QUEUES, pattern.queue, pattern.queue_size)
        node_at(table, receiver.queue).references += 1
        # With a fixed start, a group that keeps changing would favour its first member.
        receiver.round_robin = table.head.installed * 0x9E3779B97F4A7C15ULL >> 48


cdef bint table_insert(
    TableState* table, uint32_t root, Pattern pattern, const Receiver* given, Entry* entry
) noexcept nogil:
    """Fills in an entry that has only its kind. Returns False if there is no room.

    `given` describes its receiver, or is NULL if it has none.
    """
    if pattern.subject_size > MAX_SUBJECT_BYTES:
        return True
    cdef size_t max_nodes = pattern.subject_size // 2 + pattern.queue_size // LABEL_BYTES + 2
    cdef uint32_t receiver = 0
    pthread_mutex_lock(&table.mutex)
    cdef bint has_room = room_in(&table.nodes) >= max_nodes
    if has_room and given != NULL:
        receiver = take_receiver(table)
        has_room = receiver != 0
    if has_room:
        entry.node = pattern_node(
            table, root, pattern.subject, pattern.subject + pattern.subject_size
        )
        node_at(table, entry.node).references += 1
        count_entry(table, entry[0], 1)
    if receiver:
        fill_receiver(table, receiver_at(table, receiver), given, pattern)
        link_receiver(table, entry[0], receiver)
        write_barrier()
        entry.receiver = receiver
    end_change(table)
    return has_room


cdef uint32_t table_account_root(TableState* table, uint16_t account) noexcept nogil:
    """The node from which an account's patterns hang, and which then stays. 0 if none fits."""
    if not account:
        return ROOT_SUBSCRIPTIONS
    cdef uint32_t root = 0
    pthread_mutex_lock(&table.mutex)
    if room_in(&table.nodes):
        root = literal_child(table, ROOT_ACCOUNTS, Label([account, 0]))
        node_at(table, root).references += not node_at(table, root).references
    end_change(table)
    return root


cdef void table_remove(TableState* table, Entry entry) noexcept nogil:
    if not entry.node:
        return
    pthread_mutex_lock(&table.mutex)
    count_entry(table, entry, -1)
    if entry.receiver:
        unlink_receiver(table, entry)
        free_slot(table, &table.receivers, entry.receiver)
        if entry.kind in (KIND_MEMBER, KIND_STREAM_MEMBER):
            release_node(table, receiver_at(table, entry.receiver).queue)
    release_node(table, entry.node)
    end_change(table)


cdef void table_set_checks(
    TableState* table, uint32_t index, bint needs_checks, uint64_t since_ns
) noexcept nogil:
    pthread_mutex_lock(&table.mutex)
    raise_fence(table, index)
    receiver_at(table, index).needs_checks = needs_checks
    receiver_at(table, index).since_ns = since_ns
    end_change(table)


cdef void table_set_allowance(TableState* table, uint32_t index, int64_t messages) noexcept nogil:
    """Bounds what the kernel sends a receiver in all.

    A program reserves and then reads the bound, and this does the reverse. So either the program
    sees the new bound, or this sees the reservation, and waits for its end if it goes beyond.
    """
    cdef Receiver* receiver = receiver_at(table, index)
    cdef uint64_t taken, reserved
    store(<uint64_t*>&receiver.allowance, messages)
    full_barrier()
    for _ in range(MAX_YIELDS):
        taken = load(&receiver.taken)
        reserved = taken & RESERVED_MASK
        if not reserved or <int64_t>((taken >> RESERVED_BITS) + reserved) <= messages:
            break
        sched_yield()


cdef void table_add_missing(TableState* table, int64_t subscriptions) noexcept nogil:
    """Counts those that should be in the table, and are not. One thread at a time may call it."""
    cdef uint64_t before = table.head.missing
    store(&table.head.missing, before + subscriptions)
    if not before and subscriptions:
        eventfd_write(table.event_fd, 1)


cdef class Table:
    def __cinit__(self, uint8_t[::1] head, uint32_t max_slots=MAX_SEGMENTS * SEGMENT_SLOTS):
        self.state.event_fd = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)
        if <size_t>head.nbytes < sizeof(Head):
            raise ValueError("the table's head is smaller than table.h says")
        pthread_mutex_init(&self.state.mutex, NULL)
        self.memory, self.roles, self.role_numbers = [head], {}, itertools.count()
        self.max_slots = min(max_slots, MAX_SEGMENTS * SEGMENT_SLOTS)
        self.state.head = <Head*>&head[0]
        self.state.head.seed = secrets.randbits(64)
        self.state.nodes.slot_bytes, self.state.nodes.unused = sizeof(Node), FIRST_NODE
        self.state.receivers.slot_bytes, self.state.receivers.unused = sizeof(Receiver), 1

    def __dealloc__(self):
        if self.state.event_fd:
            close(self.state.event_fd)

    @property
    def eventfd(self):
        return self.state.event_fd

    @property
    def missing(self):
        return load(&self.state.head.missing)

    @property
    def sizes(self):
        return {
            "entries": self.state.patterns,
            "receiver_sets": self.state.receiver_lists,
            "bytes": sum([each.nbytes for each in self.memory]),
        }

    def wants_segment(self, str name, uint32_t room=0):
        cdef Pool* pool = pool_named(self, name)
        is_low = pool.unused >= pool.high_water or room_in(pool) < room
        return is_low and pool.capacity < self.max_slots

    def add_segment(self, str name, uint8_t[::1] segment):
        cdef Pool* pool = pool_named(self, name)
        if segment.nbytes < SEGMENT_SLOTS * pool.slot_bytes or pool.capacity == self.max_slots:
            raise ValueError("the segment is smaller than table.h says, or the pool is complete")
        cdef uint32_t margin = min(self.max_slots, SEGMENT_SLOTS) // 2
        self.memory.append(segment)
        pthread_mutex_lock(&self.state.mutex)
        pool.segments[pool.capacity // SEGMENT_SLOTS] = <char*>&segment[0]
        pool.capacity = min(pool.capacity + SEGMENT_SLOTS, self.max_slots)
        pool.high_water = pool.capacity - max(pool.capacity // 8, margin)
        pthread_mutex_unlock(&self.state.mutex)

    def account_root(self, uint16_t account):
        return table_account_root(&self.state, account) or None

    def add_role(self, allow, deny):
        cdef Entry role = Entry(0, 0, KIND_ALLOW), rule
        if not insert_rule(&self.state, ROOT_ROLES, b"%d" % next(self.role_numbers), &role):
            return None
        entries = self.roles[role.node] = [role]
        for kind, patterns in (KIND_ALLOW, allow), (KIND_DENY, deny):
            for pattern in dict.fromkeys(patterns):
                rule = Entry(0, 0, kind)
                if not insert_rule(&self.state, role.node, pattern, &rule):
                    self.remove_role(role.node)
                    return None
                entries.append(rule)
        return role.node

    def remove_role(self, root):
        for entry in self.roles.pop(root, ()):
            table_remove(&self.state, entry)


cdef bint insert_rule(TableState* table, uint32_t root, bytes pattern, Entry* entry) except -1:
    return table_insert(table, root, Pattern(pattern, len(pattern), NULL, 0), NULL, entry)


cdef Pool* pool_named(Table table, str name) except NULL:
    if name not in ("nodes", "receivers"):
        raise ValueError(f"there is no pool {name!r}")
    return &table.state.nodes if name == "nodes" else &table.state.receivers
