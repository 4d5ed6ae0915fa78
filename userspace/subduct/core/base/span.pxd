# A span is a borrowed string of bytes. Subjects and sids are short, so these functions handle
# short spans without a call into libc. A "blank" is a space or a control character.

from libc.stdint cimport uint16_t, uint32_t, uint64_t, uint8_t
from libc.string cimport memcmp, memcpy, strlen

from subduct.core.base.intrinsics cimport multiply_and_fold, trailing_zeros

cdef enum:
    # Every buffer has so many spare bytes behind it, which the `_with_slack` functions may touch.
    SLACK = 32


cdef struct Span:
    const char* at
    size_t size


cdef inline Span span(const char* at, size_t size) noexcept nogil:
    cdef Span made
    made.at = at
    made.size = size
    return made


cdef inline Span span_of(bytes data) noexcept:
    return span(data, len(data))


cdef inline Span span_of_text(const char* text) noexcept nogil:
    return span(text, strlen(text))


cdef inline bytes bytes_of(Span text):
    return text.at[:text.size] if text.size else b""


cdef inline uint16_t load16(const char* at) noexcept nogil:
    cdef uint16_t word = 0
    memcpy(&word, at, 2)
    return word


cdef inline uint32_t load32(const char* at) noexcept nogil:
    cdef uint32_t word = 0
    memcpy(&word, at, 4)
    return word


cdef inline uint64_t load64(const char* at) noexcept nogil:
    cdef uint64_t word = 0
    memcpy(&word, at, 8)
    return word


cdef inline char* put(char* to, Span text) noexcept nogil:
    """Copies text, as two overlapping moves where it is short. Returns the end of the copy."""
    cdef size_t size = text.size
    if size > 32:
        memcpy(to, text.at, size)
    elif size >= 16:
        memcpy(to, text.at, 16)
        memcpy(to + size - 16, text.at + size - 16, 16)
    elif size >= 8:
        memcpy(to, text.at, 8)
        memcpy(to + size - 8, text.at + size - 8, 8)
    elif size >= 4:
        memcpy(to, text.at, 4)
        memcpy(to + size - 4, text.at + size - 4, 4)
    elif size:
        to[0] = text.at[0]
        to[size // 2] = text.at[size // 2]
        to[size - 1] = text.at[size - 1]
    return to + size


cdef inline char* put_word(char* to, Span word) noexcept nogil:
    to = put(to, word)
    to[0] = c' '
    return to + 1


cdef inline char* put_with_slack(char* to, Span text) noexcept nogil:
    """As `put`, but reads and writes up to SLACK bytes too many, and so seldom branches."""
    if text.size > SLACK:
        memcpy(to, text.at, text.size)
    else:
        memcpy(to, text.at, SLACK)
    return to + text.size


cdef inline char* put_decimal(char* to, uint32_t number) noexcept nogil:
    cdef char* end = to + 1
    cdef uint64_t bound = 10
    while number >= bound:
        bound *= 10
        end += 1
    cdef char* digit = end
    while digit > to:
        digit -= 1
        digit[0] = c'0' + number % 10
        number //= 10
    return end


cdef inline uint64_t short_word(const char* at, size_t size) noexcept nogil:
    """Packs fewer than 8 bytes into a word, which differs for any two texts of the same size."""
    if size >= 4:
        return load32(at) | <uint64_t>load32(at + size - 4) << 32
    if size:
        return <uint8_t>at[0] | <uint8_t>at[size // 2] << 8 | <uint8_t>at[size - 1] << 16
    return 0


cdef inline bint equal(Span a, Span b) noexcept nogil:
    cdef size_t size = a.size
    if size != b.size:
        return False
    if size < 8:
        return short_word(a.at, size) == short_word(b.at, size)
    if size <= 16:
        return load64(a.at) == load64(b.at) and load64(a.at + size - 8) == load64(b.at + size - 8)
    if size <= 32:  # gcc inlines a memcmp of a fixed size.
        return not (memcmp(a.at + size - 16, b.at + size - 16, 16) or memcmp(a.at, b.at, 16))
    return memcmp(a.at, b.at, size) == 0


cdef inline bint equal_with_slack(Span a, Span b) noexcept nogil:
    """As `equal`, for text that is not empty, and has SLACK behind it."""
    if a.size > 8:
        return equal(a, b)
    return a.size == b.size and not (load64(a.at) ^ load64(b.at)) << (64 - 8 * a.size)


cdef inline uint64_t hash_of(Span text, uint64_t seed) noexcept nogil:
    """The caches use bits from all over the result, so the last word is mixed twice."""
    cdef uint64_t odd = 0x9E3779B97F4A7C15ULL
    cdef uint64_t state = seed + text.size * odd
    cdef size_t done = 0
    while done + 8 < text.size:
        state = multiply_and_fold(state ^ load64(text.at + done), odd)
        done += 8
    state ^= short_word(text.at, text.size) if text.size < 8 else load64(text.at + text.size - 8)
    return multiply_and_fold(multiply_and_fold(state, odd), odd)


cdef inline uint64_t blanks_in(uint64_t word) noexcept nogil:
    """Sets the top bit of the word's first blank byte, and perhaps of later bytes."""
    return (word - 0x2121212121212121ULL) & ~word & 0x8080808080808080ULL


cdef inline size_t first_marked(uint64_t marks) noexcept nogil:
    return <unsigned>trailing_zeros(marks) >> 3


cdef inline const char* find_blank(const char* at, const char* end) noexcept nogil:
    """The first blank, or `end`. Eight bytes at a time."""
    while end - at >= 8:
        if blanks_in(load64(at)):
            return at + first_marked(blanks_in(load64(at)))
        at += 8
    while at < end and <uint8_t>at[0] > 0x20:
        at += 1
    return at


cdef inline bint has_blank(Span text) noexcept nogil:
    return find_blank(text.at, text.at + text.size) != text.at + text.size


cdef inline bint is_separator(char byte) noexcept nogil:
    return byte == c' ' or byte == c'\t'


cdef inline Span first_word(Span* line) noexcept nogil:
    """Takes the first word off the line, with the separators after it. The word may be empty."""
    cdef size_t size = 0, rest
    while size < line.size and not is_separator(line.at[size]):
        size += 1
    rest = size
    while rest < line.size and is_separator(line.at[rest]):
        rest += 1
    cdef Span word = span(line.at, size)
    line[0] = span(line.at + rest, line.size - rest)
    return word
