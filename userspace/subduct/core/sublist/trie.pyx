"""The subject trie."""

from libc.stdlib cimport free, malloc

from subduct.core.base.buffer cimport buffer_free, buffer_reserve
from subduct.core.base.hash_table cimport table_add, table_chain, table_remove
from subduct.core.base.intrinsics cimport allocate, atomic_cas, atomic_get_pointer, or_die
from subduct.core.base.span cimport equal, hash_of, put, span
from subduct.core.protocol.subjects cimport has_empty_token, token_at, wildcard
from subduct.core.sublist.cache cimport (
    MAX_KEY_BYTES, CacheEntry, cache_entry, cache_free, cache_new, entry_fill, entry_holds
)
from subduct.core.sublist.match cimport (
    add_in_place, build_match, large_groups_free, large_groups_new, match_release, remove_in_place,
    track_match
)
from subduct.core.sublist.subscription cimport subject_of

cdef enum:
    UNION_ENTRIES = 256
    MAX_CACHED_UNION = MAX_KEY_BYTES // 8  # nodes, whose versions make the key


cdef inline uint64_t edge_hash(Trie* trie, Node* parent, Span token) noexcept nogil:
    return hash_of(token, trie.seed ^ <size_t>parent * 0xD6E8FEB86659FD93ULL)


cdef inline Node* find_child(Trie* trie, Node* parent, Span token) noexcept nogil:
    cdef Node* node = <Node*>table_chain(&trie.edges, edge_hash(trie, parent, token))
    while node:
        if node.parent == parent and equal(token, span(<char*>(node + 1), node.token_size)):
            break
        node = <Node*>node.edge.next
    return node


cdef Node* add_child(Trie* trie, Node* parent, Span token) noexcept nogil:
    cdef Node* node = <Node*>allocate(sizeof(Node) + token.size)
    node.parent = parent
    node.token_size = token.size
    put(<char*>(node + 1), token)
    table_add(&trie.edges, &node.edge, edge_hash(trie, parent, token))
    parent.children += 1
    if wildcard(token) == c'*':
        parent.star = node
    elif wildcard(token) == c'>':
        parent.tail = node
    return node


cdef void prune(Trie* trie, Node* node) noexcept nogil:
    cdef Node* parent
    while node.parent and not node.subscriptions and not node.children:
        parent = node.parent
        parent.children -= 1
        if parent.star == node:
            parent.star = NULL
        elif parent.tail == node:
            parent.tail = NULL
        table_remove(&trie.edges, &node.edge)
        free(node)
        node = parent


cdef inline void forget_match(Trie* trie, Node* node, bint has_members) noexcept nogil:
    trie.last_version += 1
    node.version = trie.last_version
    match_release(node.match)
    node.match = NULL
    if has_members or node.large_groups:
        large_groups_free(node.large_groups)
        node.large_groups = large_groups_new(node.subscriptions)


cdef void trie_insert(Trie* trie, Node* root, Subscription* subscription) noexcept nogil:
    """The subject must be valid. The trie borrows the caller's reference until trie_remove."""
    cdef Span token, subject = subject_of(subscription)
    cdef const char* at = subject.at
    cdef Node* node = root
    cdef Node* child
    while at < subject.at + subject.size:
        token = token_at(at, subject.at + subject.size)
        child = find_child(trie, node, token)
        node = child if child else add_child(trie, node, token)
        at += token.size + 1
    subscription.node = node
    subscription.next = node.subscriptions
    if node.subscriptions:
        node.subscriptions.previous = subscription
    node.subscriptions = subscription
    if not add_in_place(node.large_groups, subscription):
        forget_match(trie, node, subscription.queue_size)


cdef void trie_remove(Trie* trie, Subscription* subscription) noexcept nogil:
    cdef Node* node = <Node*>subscription.node
    if subscription.previous:
        subscription.previous.next = subscription.next
    else:
        node.subscriptions = subscription.next
    if subscription.next:
        subscription.next.previous = subscription.previous
    if not (node.subscriptions and remove_in_place(node.large_groups, subscription)):
        forget_match(trie, node, False)
    prune(trie, node)


cdef inline void reach(Buffer* reached, Node* node) noexcept nogil:
    if node and node.subscriptions:
        (<Node**>buffer_reserve(reached, sizeof(node)))[0] = node
        reached.size += sizeof(node)


cdef void walk(
    Trie* trie, Buffer* reached, Node* node, const char* at, const char* end
) noexcept nogil:
    """Recurses only at a `*`, so no deeper than MAX_TOKENS."""
    cdef Span token
    while node and at < end:
        reach(reached, node.tail)
        if node.children == (node.tail != NULL):
            return
        token = token_at(at, end)
        at += token.size + 1
        if node.star:
            walk(trie, reached, node.star, at, end)
        # A published `*` is an ordinary token. It must not find the wildcard's node a second time.
        if wildcard(token) or node.children == (node.star != NULL) + (node.tail != NULL):
            return
        node = find_child(trie, node, token)
    reach(reached, node)


cdef inline Match* match_of_node(Node* node) noexcept nogil:
    cdef Match* match = <Match*>atomic_get_pointer(<void**>&node.match)
    if not match:
        match = build_match(&node.subscriptions, 1)
        if atomic_cas(<void**>&node.match, NULL, match):
            track_match(node.large_groups, match)
        else:  # Another thread was quicker.
            match_release(match)
    return node.match


cdef Match* match_of_nodes(Trie* trie, Cache* unions, Node** nodes, size_t count) noexcept nogil:
    cdef uint64_t[MAX_CACHED_UNION] versions
    cdef size_t index, known = count if count <= MAX_CACHED_UNION else 0
    for index in range(known):
        versions[index] = nodes[index].version
    cdef Span key = span(<char*>versions, known * sizeof(uint64_t))
    cdef CacheEntry* entry = cache_entry(unions, hash_of(key, trie.seed))
    if known and entry_holds(entry, 0, key):
        return entry.match
    cdef Subscription** lists = <Subscription**>or_die(malloc(count * sizeof(Subscription*)))
    for index in range(count):
        lists[index] = nodes[index].subscriptions
    entry_fill(unions, entry, 0, key, build_match(lists, count))
    free(lists)
    for index in range(count):
        track_match(nodes[index].large_groups, entry.match)
    return entry.match


cdef Match* trie_match(Trie* trie, Walker* walker, Node* root, Span subject) noexcept nogil:
    """The result is good until the trie changes, or the walker walks again."""
    walker.reached.size = 0
    if not has_empty_token(subject):
        walk(trie, &walker.reached, root, subject.at, subject.at + subject.size)
    cdef Node** nodes = <Node**>walker.reached.data
    cdef size_t count = walker.reached.size // sizeof(Node*)
    if count > 1:
        return match_of_nodes(trie, &walker.unions, nodes, count)
    return match_of_node(nodes[0] if count else root)  # Nobody subscribes at the root.


cdef Walker walker_new() noexcept nogil:
    return Walker(Buffer(NULL, 0, 0), cache_new(UNION_ENTRIES))


cdef void walker_free(Walker* walker) noexcept nogil:
    cache_free(&walker.unions)
    buffer_free(&walker.reached)
