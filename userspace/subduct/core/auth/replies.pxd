# Under `allow_responses`, a client may publish to the reply subjects of the requests it received.

from libc.stdint cimport uint32_t, uint64_t

from subduct.core.auth.permissions cimport Permissions
from subduct.core.base.hash_table cimport HashLink, HashTable
from subduct.core.base.span cimport Span


cdef struct AllowedReply:  # Its subject follows it.
    HashLink by_subject
    AllowedReply* older
    AllowedReply* newer
    uint64_t received_ms
    uint64_t responses
    uint32_t size


cdef struct AllowedReplies:
    HashTable by_subject
    AllowedReply* oldest
    AllowedReply* newest
    size_t bytes
    uint64_t seed


cdef AllowedReplies* replies_new(uint64_t seed) noexcept nogil
cdef void replies_free(AllowedReplies* replies) noexcept nogil
cdef uint32_t allow_reply(
    AllowedReplies* replies, const Permissions* permissions, Span subject, uint64_t now_ms
) noexcept nogil
cdef bint use_reply(
    AllowedReplies* replies, const Permissions* permissions, Span subject, uint64_t now_ms
) noexcept nogil
