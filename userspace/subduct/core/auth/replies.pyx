"""Remembers the reply subjects that a client may publish to, oldest first."""

from libc.stdlib cimport free

from subduct.core.base.hash_table cimport table_add, table_chain, table_remove
from subduct.core.base.intrinsics cimport allocate
from subduct.core.base.span cimport equal, hash_of, put, span

cdef enum:
    MAX_BYTES = 32 << 20  # About 300,000 of a stock client's inboxes.


cdef AllowedReplies* replies_new(uint64_t seed) noexcept nogil:
    cdef AllowedReplies* replies = <AllowedReplies*>allocate(sizeof(AllowedReplies))
    replies.seed = seed
    return replies


cdef AllowedReply* find(AllowedReplies* replies, Span subject) noexcept nogil:
    cdef uint64_t hash = hash_of(subject, replies.seed)
    cdef AllowedReply* reply = <AllowedReply*>table_chain(&replies.by_subject, hash)
    while reply and not equal(subject, span(<char*>(reply + 1), reply.size)):
        reply = <AllowedReply*>reply.by_subject.next
    return reply


cdef void forget(AllowedReplies* replies, AllowedReply* reply) noexcept nogil:
    (&reply.older.newer if reply.older else &replies.oldest)[0] = reply.newer
    (&reply.newer.older if reply.newer else &replies.newest)[0] = reply.older
    table_remove(&replies.by_subject, &reply.by_subject)
    replies.bytes -= sizeof(AllowedReply) + reply.size
    free(reply)


cdef void replies_free(AllowedReplies* replies) noexcept nogil:
    while replies and replies.oldest:
        forget(replies, replies.oldest)
    free(replies)


cdef bint has_expired(
    AllowedReply* reply, const Permissions* permissions, uint64_t now_ms
) noexcept nogil:
    return permissions.response_ttl_ms and now_ms - reply.received_ms > permissions.response_ttl_ms


cdef uint32_t allow_reply(
    AllowedReplies* replies, const Permissions* permissions, Span subject, uint64_t now_ms
) noexcept nogil:
    """Returns how many of the oldest were forgotten before their time, to make room."""
    cdef AllowedReply* reply = find(replies, subject)
    cdef uint32_t forgotten = 0
    if reply:
        forget(replies, reply)
    while replies.oldest and has_expired(replies.oldest, permissions, now_ms):
        forget(replies, replies.oldest)
    while replies.bytes > MAX_BYTES:
        forget(replies, replies.oldest)
        forgotten += 1
    reply = <AllowedReply*>allocate(sizeof(AllowedReply) + subject.size)
    reply.received_ms, reply.size, reply.older = now_ms, subject.size, replies.newest
    put(<char*>(reply + 1), subject)
    (&replies.newest.newer if replies.newest else &replies.oldest)[0] = reply
    replies.newest = reply
    replies.bytes += sizeof(AllowedReply) + subject.size
    table_add(&replies.by_subject, &reply.by_subject, hash_of(subject, replies.seed))
    return forgotten


cdef bint use_reply(
    AllowedReplies* replies, const Permissions* permissions, Span subject, uint64_t now_ms
) noexcept nogil:
    """Returns whether the subject may be published to, and counts this response if so."""
    cdef AllowedReply* reply = find(replies, subject)
    if not reply:
        return False
    cdef bint is_in_time = not has_expired(reply, permissions, now_ms)
    reply.responses += 1
    if not is_in_time or 0 < permissions.max_responses <= reply.responses:
        forget(replies, reply)
    return is_in_time
