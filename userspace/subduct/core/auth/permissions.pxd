# policy.Permissions, as the workers read it. NULL stands for the default, which allows all but
# the subjects of `is_system`.

from libc.stdint cimport uint32_t, uint64_t, uint8_t
from libc.string cimport memchr

from subduct.core.base.span cimport Span, equal_with_slack, load32, load64, span
from subduct.core.protocol.subjects cimport is_for_gateways

cdef enum:
    LAST_TOKEN_BITS = 10
    LAST_TOKEN_SLOTS = 1 << LAST_TOKEN_BITS


cdef struct Rule:
    uint64_t token_bits  # a Bloom filter of its literal tokens, which turns most subjects away
    uint32_t literal_size  # of all that comes before its first wildcard
    uint32_t min_tokens
    uint32_t max_tokens
    Span pattern
    Span queue


cdef struct RuleList:
    const Rule* rules
    size_t count


cdef struct Rules:
    bint allows_all
    RuleList allow
    RuleList deny
    uint8_t last_tokens[LAST_TOKEN_SLOTS]  # marks the slot of each rule's last token


cdef struct Permissions:
    uint32_t serial  # from 2 up. Unlike an address, it is never used again
    Rules publish
    Rules subscribe
    bint allow_responses
    uint64_t max_responses  # to each request; 0 for no limit
    uint64_t response_ttl_ms  # likewise


cdef class CompiledPermissions:
    cdef Permissions compiled
    cdef list memory


cdef Span verdict_prefix(const Rules* rules, Span subject) noexcept nogil
cdef bint rules_let_publish(const Permissions* permissions, Span subject) noexcept nogil
cdef bint may_subscribe(const Permissions* permissions, Span pattern, Span queue) noexcept nogil
cdef bint needs_filter(const Permissions* permissions, Span pattern, Span queue) noexcept nogil
cdef bint may_read(const Permissions* permissions, Span subject, Span queue) noexcept nogil


cdef inline bint is_system(Span subject) noexcept nogil:
    if subject.size < 5 or subject.at[4] != c'.':
        return False
    return load32(subject.at) == load32(b"_SYS") or is_for_gateways(subject)


cdef inline bint may_publish(const Permissions* permissions, Span subject) noexcept nogil:
    return rules_let_publish(permissions, subject) if permissions else not is_system(subject)


cdef inline size_t last_token_slot(uint64_t head) noexcept nogil:
    """`head` is the token's first eight bytes."""
    return head * 0x9E3779B97F4A7C15ULL >> (64 - LAST_TOKEN_BITS)


cdef inline bint shares_verdict(const Rules* rules, Span subject, Span prefix) noexcept nogil:
    """Whether the subject gets the same verdict as the one that gave this `verdict_prefix`.

    That is so if they differ only in a last token with which no rule ends, as a client's inboxes
    do. The subject must have SLACK behind it.
    """
    if not 0 < prefix.size < subject.size:
        return False
    cdef Span last = span(subject.at + prefix.size, subject.size - prefix.size)
    cdef uint64_t head = load64(last.at)
    if last.size < 8:
        head &= (1ULL << 8 * last.size) - 1
    elif last.size > 8 and memchr(last.at + 8, c'.', last.size - 8):
        return False
    cdef uint64_t dots = head ^ 0x2E2E2E2E2E2E2E2EULL
    if (dots - 0x0101010101010101ULL) & ~dots & 0x8080808080808080ULL:
        return False
    subject.size = prefix.size
    return not rules.last_tokens[last_token_slot(head)] and equal_with_slack(subject, prefix)
