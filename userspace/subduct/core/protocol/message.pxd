# A message, as it lies in the input, and a batch: neighbouring messages from one publisher that go
# to the same subscribers. The work for a subscriber is done once for each batch.

from libc.stdint cimport uint32_t, uint64_t, uint8_t
from libc.string cimport memset

from subduct.core.base.block cimport Block
from subduct.core.base.span cimport Span, span


cdef enum:  # In place of a serial in `may_read`.
    UNCACHED  # A verdict could not be kept for every subject.
    NO_VERDICT


cdef struct Message:
    Span subject
    Span reply
    Span payload  # begins with the headers, if there are any
    uint32_t header_size
    uint32_t line_end_size  # of "[reply] sizes\r\n" before the payload, if the fast parser read it


cdef struct Batch:
    const Message* messages  # in the order of their bytes, which lie together
    uint32_t count
    uint32_t skip_client  # the publisher, if it asked for no echo
    size_t pub_size  # of the whole PUB operations, if the fast parser read them; else 0
    size_t payload_size  # of all the messages
    bint has_requests
    bint has_headers
    bint has_one_subject
    bint from_route  # and so for this node alone
    uint8_t by_stream  # It has been renamed, so no frame's numbering holds for it.
    uint8_t is_imported  # from another account, for a service, and so not exported as a stream
    uint8_t has_request_info  # A service import has written that header.
    Span queues  # the queue groups that the route named, with spaces between
    Block* block  # holds the bytes, if they are to be shared and not copied
    uint32_t publisher  # the id in the frame, if they came in one; else 0
    uint32_t may_read  # the serial of permissions that are known to allow all its subjects
    uint64_t sequence  # the first message's number in that frame


cdef inline Batch batch_of(const Message* messages, uint32_t count, uint32_t skip) noexcept nogil:
    """The messages must have one subject."""
    cdef Batch made
    memset(&made, 0, sizeof(made))
    made.messages, made.count, made.skip_client, made.has_one_subject = messages, count, skip, True
    cdef const Message* message
    for message in messages[:count]:
        made.payload_size += message.payload.size
        made.has_requests |= message.reply.size != 0
        made.has_headers |= message.header_size != 0
    return made


cdef inline Span tail_of(const Message* message) noexcept nogil:
    """All that follows the subject in a PUB from the fast parser. Its MSG ends in the same way."""
    cdef size_t before = message.line_end_size
    return span(message.payload.at - before, before + message.payload.size + 2)


cdef inline Batch single_message(const Batch* batch, uint32_t index) noexcept nogil:
    """A batch of just one of the messages."""
    cdef Batch single = batch[0]
    single.messages += index
    single.count = 1
    single.payload_size = single.messages.payload.size
    single.has_headers = single.messages.header_size != 0
    if batch.pub_size:
        single.pub_size = 5 + single.has_headers + single.messages.subject.size
        single.pub_size += tail_of(single.messages).size
    if batch.sequence:
        single.sequence += index
    return single


cdef inline Span batch_bytes(const Batch* batch) noexcept nogil:
    cdef const Message* last = &batch.messages[batch.count - 1]
    cdef const char* end = last.payload.at + last.payload.size + (2 if batch.pub_size else 0)
    return span(batch.messages.subject.at, end - batch.messages.subject.at)


cdef inline void move_message(Message* message, ssize_t distance) noexcept nogil:
    """Points the message at a copy of its bytes."""
    message.subject.at += distance
    message.reply.at += distance
    message.payload.at += distance
