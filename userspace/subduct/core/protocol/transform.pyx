"""Runs subject transforms, with the results that nats-server gives."""

from libc.string cimport memcmp, memcpy

from subduct.core.base.buffer cimport buffer_append, buffer_push, buffer_reserve
from subduct.core.base.span cimport equal, put_decimal, span
from subduct.core.protocol.subjects cimport token_at, wildcard

cdef enum Function:  # transforms.Function
    TEXT
    REST
    WILDCARD
    PARTITION
    RANDOM
    SPLIT
    SPLIT_FROM_LEFT
    SPLIT_FROM_RIGHT
    SLICE_FROM_LEFT
    SLICE_FROM_RIGHT
    LEFT
    RIGHT


cdef struct Step:  # Its text follows it.
    uint32_t function
    uint32_t token
    uint32_t number
    uint32_t text_size


cdef Span from_token(Span subject, uint32_t index) noexcept nogil:
    """The subject from that token on, or nothing if it is shorter."""
    cdef const char* end = subject.at + subject.size
    cdef const char* at = subject.at
    for _ in range(index):
        at = min(at + token_at(at, end).size + 1, end)
    return span(at, end - at)


cdef inline Span nth_token(Span subject, uint32_t index) noexcept nogil:
    return token_at(from_token(subject, index).at, subject.at + subject.size)


cdef inline void add_token(Buffer* into, Span token) noexcept nogil:
    """A dot follows each, and the last is taken off at the end."""
    buffer_append(into, token)
    buffer_push(into, b".", 1)


cdef void add_remainder(Buffer* into, uint32_t value, uint32_t divisor) noexcept nogil:
    into.size = put_decimal(buffer_reserve(into, 32), value % divisor if divisor else 0) - into.data
    buffer_push(into, b".", 1)


cdef uint32_t fnv1a(uint32_t hash, Span text) noexcept nogil:
    cdef size_t at
    for at in range(text.size):
        hash = (hash ^ <unsigned char>text.at[at]) * 0x01000193U
    return hash


cdef uint32_t hash_tokens(Span subject, Span indexes) noexcept nogil:
    cdef uint32_t index = 0, hash = 0x811C9DC5U
    cdef size_t nth
    for nth in range(indexes.size // sizeof(index)):
        memcpy(&index, indexes.at + nth * sizeof(index), sizeof(index))
        hash = fnv1a(hash, nth_token(subject, index))
    return hash if indexes.size else fnv1a(hash, subject)


cdef void add_split(Buffer* into, Span token, Span separator) noexcept nogil:
    """Leaves out the empty parts."""
    cdef size_t start = 0, at = 0
    while at + separator.size <= token.size:
        if memcmp(token.at + at, separator.at, separator.size):
            at += 1
            continue
        if at > start:
            add_token(into, span(token.at + start, at - start))
        start = at = at + separator.size
    if token.size > start:
        add_token(into, span(token.at + start, token.size - start))


cdef void add_slices(Buffer* into, Span token, size_t first, size_t others) noexcept nogil:
    cdef size_t size = first
    while token.size:
        size = min(size, token.size)
        add_token(into, span(token.at, size))
        token, size = span(token.at + size, token.size - size), others


cdef void add_cut(Buffer* into, uint32_t function, Span token, size_t size) noexcept nogil:
    if not 0 < size < token.size:
        add_token(into, token)
    elif function == SPLIT_FROM_LEFT:
        add_slices(into, token, size, token.size)
    elif function == SPLIT_FROM_RIGHT:
        add_slices(into, token, token.size - size, size)
    elif function == SLICE_FROM_LEFT:
        add_slices(into, token, size, size)
    elif function == SLICE_FROM_RIGHT:
        add_slices(into, token, (token.size - 1) % size + 1, size)
    else:
        add_token(into, span(token.at + (token.size - size if function == RIGHT else 0), size))


cdef void transform_subject(Span steps, Span subject, uint32_t random, Buffer* into) noexcept nogil:
    """Appends the result. The subject must match the transform's source, and may be a pattern."""
    cdef size_t at = 0, before = into.size
    cdef Step step
    cdef Span text
    if not steps.size:
        add_token(into, subject)
    while at < steps.size:
        memcpy(&step, steps.at + at, sizeof(step))
        text = span(steps.at + at + sizeof(step), step.text_size)
        at += sizeof(step) + text.size
        if step.function == TEXT:
            add_token(into, text)
        elif step.function == REST:
            add_token(into, from_token(subject, step.token))
        elif step.function == PARTITION:
            add_remainder(into, hash_tokens(subject, text), step.number)
        elif step.function == RANDOM:
            add_remainder(into, random, step.number)
            random = (random ^ random >> 15) * 0x2C1B3C6DU + 1
        elif step.function == SPLIT:
            add_split(into, nth_token(subject, step.token), text)
        else:
            add_cut(into, step.function, nth_token(subject, step.token), step.number)
    into.size -= into.size > before


cdef bint intersect(Span pattern, Span other, Buffer* into) noexcept nogil:
    """Appends the pattern for the subjects that both match. If there are none, the rest is junk."""
    cdef Span ours, theirs
    while pattern.size and other.size:
        ours, theirs = nth_token(pattern, 0), nth_token(other, 0)
        if wildcard(ours) == c'>' or wildcard(theirs) == c'>':
            buffer_append(into, other if wildcard(ours) == c'>' else pattern)
            return True
        if not (wildcard(ours) or wildcard(theirs) or equal(ours, theirs)):
            return False
        add_token(into, theirs if wildcard(ours) else ours)
        pattern, other = from_token(pattern, 1), from_token(other, 1)
    into.size -= 1
    return not (pattern.size or other.size)
