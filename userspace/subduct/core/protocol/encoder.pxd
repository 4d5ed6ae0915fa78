# Writes messages to an output queue: as MSG or HMSG for a client, and RMSG or HMSG for a route.
#
# The caller first makes room in the queue, for the size that the matching `_size` function gives.

from libc.string cimport memcpy

from subduct.core.base.block cimport Block, BlockPool
from subduct.core.base.intrinsics cimport unlikely
from subduct.core.base.output cimport Output, output_copy, output_share, output_size
from subduct.core.base.span cimport Span, put, put_decimal, put_with_slack, put_word, span
from subduct.core.protocol.message cimport Batch, Message, tail_of

cdef enum:
    LINE_OVERHEAD = 36  # the verb, the spaces, two sizes and two line ends
    PADDED_SID = 16  # `copy_as_msgs` moves so many bytes for a sid and its space


cdef inline bint can_copy_pubs(const Batch* batch, bint takes_headers) noexcept nogil:
    """Whether each PUB can become a MSG by a change of verb and one more word."""
    return batch.pub_size and not batch.block and (takes_headers or not batch.has_headers)


cdef inline size_t msgs_size(const Batch* batch, Span sid) noexcept nogil:
    return batch.pub_size + batch.count * (sid.size + 1)


cdef inline void copy_as_msgs(Output* output, const Batch* batch, Span sid) noexcept nogil:
    """Needs SLACK more room. The sid is shorter than PADDED_SID, and a space follows it."""
    cdef char[PADDED_SID] padded_sid
    memcpy(padded_sid, sid.at, PADDED_SID)
    cdef char* to = output.to
    cdef const Message* message = batch.messages
    cdef const Message* end = message + batch.count
    cdef Span subject, tail
    while message < end:
        subject, tail = message.subject, tail_of(message)
        if unlikely(message.header_size):
            to = put(to, span(b"H", 1))
        memcpy(to, b"MSG ", 4)
        to = put_with_slack(to + 4, span(subject.at, subject.size + 1))
        memcpy(to, padded_sid, PADDED_SID)
        to = put_with_slack(to + sid.size + 1, tail)
        message += 1
    output.to = to


cdef inline size_t rmsgs_size(const Batch* batch, Span account) noexcept nogil:
    """At most: an HPUB grows by one byte less than a PUB."""
    return batch.pub_size + (2 + account.size) * batch.count


cdef inline void copy_as_rmsgs(Output* output, const Batch* batch, Span account) noexcept nogil:
    """Needs SLACK more room. A space follows the account, and SLACK bytes can be read behind it."""
    cdef char* to = output.to
    cdef const Message* message
    for message in batch.messages[:batch.count]:
        memcpy(to, b"RMSG ", 5)
        if message.header_size:
            to[0] = c'H'
        to = put_with_slack(to + 5, span(account.at, account.size + 1))
        to = put_with_slack(to, span(message.subject.at, message.subject.size + 1))
        to = put_with_slack(to, tail_of(message))
    output.to = to


cdef inline size_t msg_line_size(const Message* message, Span sid) noexcept nogil:
    return LINE_OVERHEAD + message.subject.size + sid.size + message.reply.size


cdef inline char* begin_msg(
    char* to, const Message* message, Span sid, bint headers
) noexcept nogil:
    """Writes the line up to its sizes. `headers` says whether the receiver takes them."""
    cdef Span verb = span(b"HMSG ", 5) if message.header_size and headers else span(b"MSG ", 4)
    to = put_word(put_word(put(to, verb), message.subject), sid)
    return put_word(to, message.reply) if message.reply.size else to


cdef inline size_t rmsg_line_size(const Message* message, Span account, Span queues) noexcept nogil:
    cdef size_t size = LINE_OVERHEAD + 6 + account.size
    return size + message.subject.size + message.reply.size + queues.size


cdef inline char* begin_rmsg(
    char* to, const Message* message, Span account, Span queues, bint headers
) noexcept nogil:
    """As `begin_msg`. A space follows each of the queue names."""
    to = put(to, span(b"HMSG " if message.header_size and headers else b"RMSG ", 5))
    to = put_word(put_word(to, account), message.subject)
    if queues.size:
        to = put_word(to, span(b"+" if message.reply.size else b"|", 1))
    if message.reply.size:
        to = put_word(to, message.reply)
    return put(to, queues)


cdef inline void finish_message(
    Output* output, BlockPool* pool, char* to, const Message* message, bint headers, Block* block
) noexcept nogil:
    """Writes the sizes and the payload. A payload that lies in a block is shared, not copied."""
    cdef Span payload = message.payload
    if message.header_size and headers:
        to = put(put_decimal(to, message.header_size), span(b" ", 1))
    else:
        payload = span(payload.at + message.header_size, payload.size - message.header_size)
        if payload.size < message.header_size:
            block = NULL  # A few bytes of backlog must not hold on to a large block.
    to = put(put_decimal(to, payload.size), span(b"\r\n", 2))
    if not block and payload.size + 2 <= <size_t>(output.end - to):
        output.to = put(put(to, payload), span(b"\r\n", 2))
        return
    output.operation_start = 1 + output_size(output)
    output.to = to
    if block and payload.size:
        output_share(output, block, payload)
    else:
        output_copy(output, pool, payload)
    output_copy(output, pool, span(b"\r\n", 2))
    output.operation_start = 0
