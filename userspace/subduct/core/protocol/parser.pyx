"""The NATS protocol, from all sides, as forgiving and as strict as nats-server."""

from libc.string cimport memchr, memcmp

from subduct.core.base.span cimport equal, first_word, is_separator

cdef enum:
    MAX_ARGUMENTS = 4
    KEYWORDS = 10
    MAX_DIGITS = 9
    PADDING = 64  # for the verb and the spaces after it, which do not count toward the line limit


cdef struct Keyword:
    const char* text  # a final space stands for a space or a tab
    Verb verb


cdef Keyword[KEYWORDS] CLIENT_KEYWORDS = [
    Keyword(b"PUB ", PUB),
    Keyword(b"HPUB ", PUB),
    Keyword(b"SUB ", SUB),
    Keyword(b"UNSUB ", UNSUB),
    Keyword(b"PING", PING),
    Keyword(b"PONG", PONG),
    Keyword(b"CONNECT", CONNECT),
    Keyword(b"+OK", IGNORED),
    Keyword(b"INFO", IGNORED),
    Keyword(b"-ERR ", ERR),
]


cdef Keyword[KEYWORDS] ROUTE_KEYWORDS = [
    Keyword(b"RMSG ", PUB),
    Keyword(b"HMSG ", PUB),
    Keyword(b"RS+ ", SUB),
    Keyword(b"RS- ", UNSUB),
    Keyword(b"PING", PING),
    Keyword(b"PONG", PONG),
    Keyword(b"CONNECT", IGNORED),
    Keyword(b"+OK", IGNORED),
    Keyword(b"INFO", INFO),
    Keyword(b"-ERR ", ERR),
]


cdef Keyword[KEYWORDS] SERVER_KEYWORDS  # The unused ones are NULL.
SERVER_KEYWORDS[:7] = [
    Keyword(b"MSG ", PUB),
    Keyword(b"HMSG ", PUB),
    Keyword(b"PING", PING),
    Keyword(b"PONG", PONG),
    Keyword(b"+OK", IGNORED),
    Keyword(b"INFO", INFO),
    Keyword(b"-ERR", ERR),
]


cdef inline char normalize(char byte) noexcept nogil:
    if c'a' <= byte <= c'z':
        return byte - 32
    return c' ' if byte == c'\t' else byte


cdef Verb read_verb(Span text, const Keyword* keywords, size_t* size) noexcept nogil:
    """Refuses an unknown verb at its first wrong byte, without waiting for the line's end."""
    cdef const char* keyword
    cdef size_t index, same
    for index in range(<size_t>KEYWORDS):
        keyword = keywords[index].text
        if not keyword:
            break
        same = 0
        while keyword[same] and same < text.size and normalize(text.at[same]) == keyword[same]:
            same += 1
        if not keyword[same]:
            size[0] = same
            return keywords[index].verb
        if same == text.size:
            return INCOMPLETE
    return UNKNOWN_OPERATION


cdef int split(Span line, Span* words, bint also_at_cr) noexcept nogil:
    """Returns the number of words, or -1 if there are too many."""
    cdef size_t at, start = 0
    cdef int count = 0
    for at in range(line.size + 1):
        if at == line.size or is_separator(line.at[at]) or (also_at_cr and line.at[at] == c'\r'):
            if at > start:
                if count == MAX_ARGUMENTS:
                    return -1
                words[count] = span(line.at + start, at - start)
                count += 1
            start = at + 1
    return count


cdef int64_t number(Span word) noexcept nogil:
    """Returns -1 unless the word is one to nine digits."""
    cdef int64_t value = 0
    cdef size_t at
    if word.size > MAX_DIGITS:
        return -1
    for at in range(word.size):
        if not c'0' <= word.at[at] <= c'9':
            return -1
        value = value * 10 + (word.at[at] - c'0')
    return value


cdef Verb parse_payload(
    Span text, size_t start, size_t size, const Grammar* grammar, Operation* operation
) noexcept nogil:
    """Skips the payload by its length. Each byte of the CRLF is checked as soon as it is there."""
    cdef size_t end = start + size
    if size > grammar.max_payload:
        return PAYLOAD_TOO_LARGE
    operation.size = end + 2
    operation.message.payload = span(text.at + start, size)
    if text.size >= end + 2:
        return PUB if memcmp(text.at + end, b"\r\n", 2) == 0 else UNKNOWN_OPERATION
    if text.size <= end:
        operation.size = end + 1
    elif text.at[end] != c'\r':
        return UNKNOWN_OPERATION
    return INCOMPLETE


cdef Verb parse_publish(
    Span text, Span line, const Grammar* grammar, Operation* operation
) noexcept nogil:
    cdef Span[MAX_ARGUMENTS] words
    cdef bint has_headers = normalize(text.at[0]) == c'H'
    cdef int subjects = split(line, words, False) - 1 - has_headers
    if not 1 <= subjects <= 2 or (has_headers and not grammar.headers):
        return BAD_ARGUMENTS
    cdef int64_t header_size = number(words[subjects]) if has_headers else 0
    cdef int64_t size = number(words[subjects + has_headers])
    if not 0 <= header_size <= size:
        return BAD_ARGUMENTS
    operation.message.subject = words[0]
    operation.message.reply = words[1] if subjects == 2 else span(line.at, 0)
    operation.message.header_size = header_size
    operation.message.line_end_size = 0
    operation.queue = span(NULL, 0)
    return parse_payload(text, operation.size, size, grammar, operation)


cdef Verb parse_subscribe(Span line, Operation* operation) noexcept nogil:
    cdef Span[MAX_ARGUMENTS] words
    cdef int count = split(line, words, True)
    if not 2 <= count <= 3:
        return BAD_ARGUMENTS
    operation.message.subject = words[0]
    operation.queue = words[1] if count == 3 else span(NULL, 0)
    operation.sid = words[count - 1]
    operation.number = -1
    return SUB


cdef Verb parse_unsubscribe(Span line, Operation* operation) noexcept nogil:
    cdef Span[MAX_ARGUMENTS] words
    cdef int count = split(line, words, True)
    if not 1 <= count <= 2:
        return BAD_ARGUMENTS
    operation.sid = words[0]
    operation.number = number(words[1]) if count == 2 else -1
    return UNSUB


cdef int64_t last_number(Span* line) noexcept nogil:
    """Takes the last word off the line, with the spaces around it. Returns its value, or -1."""
    while line.size and is_separator(line.at[line.size - 1]):
        line.size -= 1
    cdef size_t end = line.size
    while line.size and not is_separator(line.at[line.size - 1]):
        line.size -= 1
    cdef Span word = span(line.at + line.size, end - line.size)
    while line.size and is_separator(line.at[line.size - 1]):
        line.size -= 1
    return number(word) if word.size else -1


cdef Verb parse_routed(
    Span text, Span line, const Grammar* grammar, Operation* operation
) noexcept nogil:
    """account subject [reply, or + reply queues, or | queues] [header size] size"""
    cdef Message* message = &operation.message
    cdef int64_t size = last_number(&line)
    cdef int64_t header_size = last_number(&line) if normalize(text.at[0]) == c'H' else 0
    operation.account = first_word(&line)
    message.subject = first_word(&line)
    message.reply = first_word(&line)
    if not (0 <= header_size <= size and message.subject.size):
        return BAD_ARGUMENTS
    if line.size and equal(message.reply, span(b"+", 1)):
        message.reply = first_word(&line)
    elif line.size and equal(message.reply, span(b"|", 1)):
        message.reply.size = 0
    elif line.size:
        return BAD_ARGUMENTS
    message.header_size, message.line_end_size, operation.queue = header_size, 0, line
    return parse_payload(text, operation.size, size, grammar, operation)


cdef Verb parse_interest(Verb verb, Span line, Operation* operation) noexcept nogil:
    """account subject [queue, and in RS+ its weight]. All but the weight serves as the sid."""
    cdef Span[MAX_ARGUMENTS] words
    cdef int count = split(line, words, True)
    if count != 2 and count != 3 + (verb == SUB):
        return BAD_ARGUMENTS
    cdef Span last = words[min(count, 3) - 1]
    operation.account, operation.message.subject = words[0], words[1]
    operation.queue = words[2] if count > 2 else span(NULL, 0)
    operation.sid = span(words[0].at, last.at + last.size - words[0].at)
    operation.number = max(number(words[3]), 1) if count == 4 else -1
    return verb


cdef Verb parse_msg(
    Span text, Span line, const Grammar* grammar, Operation* operation
) noexcept nogil:
    """subject sid [reply] [header size] size"""
    cdef Message* message = &operation.message
    cdef int64_t size = last_number(&line)
    cdef int64_t header_size = last_number(&line) if normalize(text.at[0]) == c'H' else 0
    message.subject = first_word(&line)
    operation.sid = first_word(&line)
    message.reply = first_word(&line)
    if line.size or not (0 <= header_size <= size and operation.sid.size):
        return BAD_ARGUMENTS
    message.header_size, message.line_end_size = header_size, 0
    return parse_payload(text, operation.size, size, grammar, operation)


cdef inline Verb read_line(
    Span text, const Keyword* keywords, const Grammar* grammar, Operation* operation
) noexcept nogil:
    """Leaves the arguments as the operation's payload."""
    cdef size_t start = 0
    operation.size = 0
    cdef Verb verb = read_verb(text, keywords, &start)
    if verb == INCOMPLETE or verb == UNKNOWN_OPERATION:
        return verb

    cdef const char* newline = <const char*>memchr(text.at, c'\n', text.size)
    cdef size_t end = newline - text.at if newline else text.size
    if end > start and text.at[end - 1] == c'\r':
        end -= 1
    while start < end and is_separator(text.at[start]):
        start += 1
    if end - start > grammar.max_line or end > grammar.max_line + PADDING:
        return LINE_TOO_LONG
    if not newline:
        return INCOMPLETE
    operation.size = newline + 1 - text.at
    operation.message.payload = span(text.at + start, end - start)
    return verb


cdef Verb parse(Span text, const Grammar* grammar, Operation* operation) noexcept nogil:
    cdef const Keyword* keywords = &ROUTE_KEYWORDS[0] if grammar.is_route else &CLIENT_KEYWORDS[0]
    cdef Verb verb = read_line(text, keywords, grammar, operation)
    if verb not in (PUB, SUB, UNSUB):
        return verb
    cdef Span line = operation.message.payload
    if grammar.is_route and verb == PUB:
        return parse_routed(text, line, grammar, operation)
    if grammar.is_route:
        return parse_interest(verb, line, operation)
    if verb == PUB:
        return parse_publish(text, line, grammar, operation)
    if verb == SUB:
        return parse_subscribe(line, operation)
    return parse_unsubscribe(line, operation)


cdef Verb parse_from_server(Span text, const Grammar* grammar, Operation* operation) noexcept nogil:
    cdef Verb verb = read_line(text, SERVER_KEYWORDS, grammar, operation)
    return parse_msg(text, operation.message.payload, grammar, operation) if verb == PUB else verb
