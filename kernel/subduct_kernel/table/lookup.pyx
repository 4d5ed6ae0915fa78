"""Reads the table as the programs do in bpf/match.h, for ``subduct offload explain``."""

from libc.stdint cimport int64_t, uint32_t

from subduct_kernel.table.trie cimport (
    KIND_IMPORT, KIND_MEMBER, KIND_PLAIN, KIND_STREAM, KIND_STREAM_MEMBER, LABEL_BYTES, MAX_STEPS,
    RESERVED_BITS, Label, Node, Receiver, Table, TableState, bucket_of, has_subscriptions, is_child,
    label_of, node_at, pthread_mutex_lock, pthread_mutex_unlock, receiver_at
)

from subduct_kernel.layout import MAX_FANOUT
from subduct_kernel.table.match import Listed, Match


def find(Table table, bytes subject, uint32_t role=0, account=0):
    cdef uint32_t root = table.account_root(account) or 0
    match = Match()
    tokens = subject.split(b".")
    pthread_mutex_lock(&table.state.mutex)
    try:
        steps = visit(&table.state, root, tokens, (), match) if root else 0
        steps += visit(&table.state, role, tokens, (), match) if role else 0
    finally:
        pthread_mutex_unlock(&table.state.mutex)
    match.is_too_complex = steps > MAX_STEPS
    return match


cdef int visit(TableState* table, uint32_t index, list tokens, tuple pattern, match) except -1:
    """For a node that the tokens before these lead to. Returns the steps that the programs take."""
    cdef Node* node = node_at(table, index)
    if not tokens:
        add_pattern(table, node, b".".join(pattern), match)
        return 1
    cdef bytes token = tokens[0]
    cdef int steps = 1, at
    cdef Label label
    cdef uint32_t parent
    for at in range(0, len(token) + 1, LABEL_BYTES):
        label, parent = label_of(<char*>token + at, len(token) - at), index
        index = table.head.buckets[bucket_of(table.head.seed, parent, &label)]
        while index and not is_child(node_at(table, index), parent, &label):
            index, steps = node_at(table, index).next, steps + 1
        if not index:
            break
        steps += at + LABEL_BYTES <= len(token)
    if index:
        steps += visit(table, index, tokens[1:], (*pattern, token), match)
    if node.star and steps <= MAX_STEPS:
        steps += len(token) // LABEL_BYTES
        steps += visit(table, node.star, tokens[1:], (*pattern, b"*"), match)
    if node.tail:
        steps += visit(table, node.tail, [], (*pattern, b">"), match)
    return steps


cdef add_pattern(TableState* table, Node* node, bytes pattern, match):
    if has_subscriptions(node):
        match.patterns.append(pattern)
    match.plain += node.counts[<int>KIND_PLAIN]
    match.members += node.counts[<int>KIND_MEMBER]
    match.streams += node.counts[<int>KIND_STREAM]
    match.stream_members += node.counts[<int>KIND_STREAM_MEMBER]
    match.allows += node.rules[0]
    match.denies += node.rules[1]
    match.imports += node.counts[<int>KIND_IMPORT]
    match.early_count += node.early_count
    list_receivers(table, node.receivers, match.receivers)
    list_receivers(table, node.early_receivers, match.early_receivers)


cdef list_receivers(TableState* table, uint32_t index, list into):
    cdef Receiver* each
    while index and len(into) < MAX_FANOUT:
        each = receiver_at(table, index)
        if <int64_t>(each.taken >> RESERVED_BITS) < each.allowance:
            into.append(Listed(each.client, each.sid, each.queue, each.needs_checks != 0))
        index = each.next
