# Subjects, and patterns (subjects that may have wildcards), token by token.

from libc.stdint cimport uint64_t

from subduct.core.base.span cimport Span, equal, load32, load64, span


cdef inline Span token_at(const char* at, const char* end) noexcept nogil:
    cdef const char* stop = at
    while stop < end and stop[0] != c'.':
        stop += 1
    return span(at, stop - at)


cdef inline char wildcard(Span token) noexcept nogil:
    """The token's character if it is a wildcard, else 0."""
    return token.at[0] if token.size == 1 and (token.at[0] == c'*' or token.at[0] == c'>') else 0


cdef inline bint is_valid_subject(Span subject, bint wildcards) noexcept nogil:
    cdef const char* end = subject.at + subject.size
    cdef Span token = token_at(subject.at, end)
    while token.size and (wildcards or not wildcard(token)):
        if token.at + token.size == end:
            return True
        if wildcard(token) == c'>':
            break
        token = token_at(token.at + token.size + 1, end)
    return False


cdef inline bint is_for_gateways(Span subject) noexcept nogil:
    """nats-server lets no client publish to these."""
    return subject.size > 5 and subject.at[4] == c'.' and load32(subject.at) == load32(b"_GR_")


cdef inline bint is_reserved_reply(Span reply) noexcept nogil:
    """nats-server keeps these for itself. The BPF programs must pass up at least these."""
    if reply.size < 4:
        return False
    return is_for_gateways(reply) or load32(reply.at) == load32(b"_R_.") or (
        reply.size > 8 and load64(reply.at) == load64(b"$JS.ACK.")
    )


cdef inline bint has_empty_token(Span subject) noexcept nogil:
    cdef size_t at = 0
    cdef uint64_t pairs, dots = 0x2E2E2E2E2E2E2E2EULL
    while at + 9 <= subject.size:
        pairs = (load64(subject.at + at) ^ dots) | (load64(subject.at + at + 1) ^ dots)
        if (pairs - 0x0101010101010101ULL) & ~pairs & 0x8080808080808080ULL:
            return True
        # The last step overlaps the one before, and leaves nothing for the loop below.
        at = subject.size if at + 9 == subject.size else min(at + 8, subject.size - 9)
    for at in range(at + 1, subject.size):
        if subject.at[at - 1] == subject.at[at] == c'.':
            return True
    return subject.at[0] == c'.' or subject.at[subject.size - 1] == c'.'


cdef inline size_t count_tokens(Span subject) noexcept nogil:
    cdef size_t at, count = 1
    for at in range(subject.size):
        count += subject.at[at] == c'.'
    return count


cdef inline Span literal_prefix(Span subject) noexcept nogil:
    """The tokens before the first wildcard, with no final dot. The subject must be valid."""
    cdef const char* end = subject.at + subject.size
    cdef Span token = token_at(subject.at, end)
    cdef size_t size = 0
    while not wildcard(token):
        size = token.at + token.size - subject.at
        if size == subject.size:
            break
        token = token_at(subject.at + size + 1, end)
    return span(subject.at, size)


cdef inline bint collides(Span pattern, Span other, bint other_is_pattern) noexcept nogil:
    """Whether the pattern matches the other subject, or shares a subject with the other pattern."""
    cdef const char* end = pattern.at + pattern.size
    cdef const char* other_end = other.at + other.size
    cdef Span ours = token_at(pattern.at, end), theirs = token_at(other.at, other_end)
    cdef char their_wildcard
    while True:
        their_wildcard = wildcard(theirs) if other_is_pattern else 0
        if wildcard(ours) == c'>' or their_wildcard == c'>':
            return True
        if not (wildcard(ours) or their_wildcard or equal(ours, theirs)):
            return False
        if ours.at + ours.size == end or theirs.at + theirs.size == other_end:
            return ours.at + ours.size == end and theirs.at + theirs.size == other_end
        ours = token_at(ours.at + ours.size + 1, end)
        theirs = token_at(theirs.at + theirs.size + 1, other_end)
