# The NATS protocol, from all sides. No I/O, no allocation and no state: an operation that
# is cut short is parsed again, from its start, once more of it has come.
#
# `parse` reads any operation. `parse_pub_fast` reads only a PUB or HPUB as clients write it.

from libc.stdint cimport int64_t, uint32_t, uint8_t

from subduct.core.base.intrinsics cimport unlikely
from subduct.core.base.span cimport (
    Span, blanks_in, find_blank, first_marked, load16, load32, load64, span
)
from subduct.core.protocol.message cimport Message
from subduct.core.protocol.subjects cimport is_reserved_reply


cdef extern from "subduct/core/protocol/vectors.h" nogil:
    ctypedef const char* (*skip_word_fn)(const char* at, const char* end) noexcept nogil
    skip_word_fn best_skip_word()


cdef enum:
    MAX_ROUTE_LINE = 1 << 20  # An INFO lists addresses, and a message its queue groups.
    MAX_ROUTE_PAYLOAD = 1 << 30


cpdef enum Verb:  # A route's RMSG, RS+ and RS- are PUB, SUB and UNSUB. A server's MSG is PUB.
    PUB
    SUB
    UNSUB
    PING
    PONG
    CONNECT
    INFO  # from a route or a server
    IGNORED  # +OK, a client's INFO, and a route's CONNECT
    ERR
    INCOMPLETE
    UNKNOWN_OPERATION
    BAD_ARGUMENTS
    LINE_TOO_LONG
    PAYLOAD_TOO_LARGE


cdef struct Grammar:  # What one connection may send.
    uint32_t max_line
    uint32_t max_payload
    bint headers
    bint is_route


cdef struct Operation:
    # The bytes that it takes up. If INCOMPLETE, the bytes to wait for, or 0 to wait for a line.
    size_t size
    Message message  # SUB sets only the subject; CONNECT, INFO and ERR set only the payload
    Span queue  # In an RMSG, this is the whole list of queue groups.
    Span sid
    Span account  # from a route
    int64_t number  # UNSUB's count, or the weight of an RS+; -1 for none


cdef Verb parse(Span text, const Grammar* grammar, Operation* operation) noexcept nogil
cdef Verb parse_from_server(Span text, const Grammar* grammar, Operation* operation) noexcept nogil


cdef inline Grammar client_grammar(uint32_t max_line, uint32_t max_payload) noexcept nogil:
    return Grammar(max_line, max_payload, False, False)


cdef inline Grammar route_grammar() noexcept nogil:
    return Grammar(MAX_ROUTE_LINE, MAX_ROUTE_PAYLOAD, True, True)


cdef inline const char* word_end(const char* at, const char* end, skip_word_fn skip) noexcept nogil:
    """Short words end within two loads. Only longer ones repay the call for vectors."""
    if blanks_in(load64(at)):
        return at + first_marked(blanks_in(load64(at)))
    if blanks_in(load64(at + 8)):
        return at + 8 + first_marked(blanks_in(load64(at + 8)))
    return find_blank(skip(at + 16, end) if skip else at + 16, end)


cdef inline size_t digit(const char* at) noexcept nogil:
    """The value of a digit. Any other byte gives 10 or more."""
    return <size_t><uint8_t>at[0] - c'0'


cdef inline const char* read_number(const char* at, size_t* value) noexcept nogil:
    """Reads up to four digits with no leading zero. Returns their end, or NULL."""
    cdef size_t number = digit(at)
    if number >= 10:
        return NULL
    at += 1
    if number and digit(at) < 10:
        number, at = number * 10 + digit(at), at + 1
        if digit(at) < 10:
            number, at = number * 10 + digit(at), at + 1
            if digit(at) < 10:
                number, at = number * 10 + digit(at), at + 1
    value[0] = number
    return at


cdef inline const char* read_sizes(
    const char* at, bint has_headers, size_t* header_size, size_t* size
) noexcept nogil:
    """Reads the end of a line, which has one size or two. Returns NULL if it is not that."""
    if unlikely(has_headers):
        at = read_number(at, header_size)
        if not at or at[0] != c' ':
            return NULL
        at += 1
    at = read_number(at, size)
    return at + 2 if at and load16(at) == load16(b"\r\n") else NULL


cdef inline const char* parse_pub_fast(
    const char* at, const char* end, Grammar grammar, skip_word_fn skip, Message* message
) noexcept nogil:
    """Reads a whole PUB in one pass. Returns its end, or NULL if `parse` has to look at it.

    It reads up to SLACK bytes beyond the input, and checks the bounds once, at the end.
    """
    cdef const char* subject = at + 4
    cdef bint has_headers = False
    if unlikely(grammar.is_route):
        subject, has_headers = at + 8, load64(at) == load64(b"HMSG $G ")
        if not has_headers and load64(at) != load64(b"RMSG $G "):
            return NULL
    elif unlikely(load32(at) != load32(b"PUB ")):
        subject, has_headers = at + 5, True
        if not (grammar.headers and load32(at) == load32(b"HPUB") and at[4] == c' '):
            return NULL
    if <uint8_t>subject[0] <= c' ':
        return NULL
    cdef const char* blank = word_end(subject, end, skip)
    cdef const char* tail = blank + 1
    if blank[0] != c' ' or (has_headers and tail >= end):  # Two sizes could pass the SLACK.
        return NULL
    if unlikely(tail[0] == c' '):  # nats-py sends two.
        tail += 1
    cdef size_t size = 0, header_size = 0
    cdef const char* reply_end = tail
    cdef const char* payload = read_sizes(tail, has_headers, &header_size, &size)
    if unlikely(not payload):
        if tail >= end:
            return NULL
        reply_end = word_end(tail, end, skip)
        payload = read_sizes(reply_end + 1, has_headers, &header_size, &size)
        if not payload or reply_end == tail or reply_end[0] != c' ':
            return NULL
        if is_reserved_reply(span(tail, reply_end - tail)):
            return NULL
    cdef const char* after = payload + size + 2
    if after > end or size > grammar.max_payload or <size_t>(payload - at) > grammar.max_line:
        return NULL
    if load16(after - 2) != load16(b"\r\n") or (has_headers and not 0 < header_size <= size):
        return NULL
    message.subject = span(subject, blank - subject)
    message.reply = span(tail, reply_end - tail)
    message.payload = span(payload, size)
    message.header_size = header_size
    message.line_end_size = payload - tail
    return after
