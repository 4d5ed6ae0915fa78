# A frame as a batch of messages.

from libc.stdint cimport uint32_t

from subduct.core.base.span cimport Span
from subduct.core.broker.frames cimport forward_frame
from subduct.core.protocol.frame cimport (
    FRAME_HEADERS, frame_header, frame_payloads, frame_reply, frame_subject, header_block_size,
    next_payload
)
from subduct.core.protocol.message cimport Batch, Message, batch_of
from subduct.core.shard.connection cimport count_output
from subduct.core.shard.state cimport Connection, Shard, skip_client
from subduct.core.sublist.subscription cimport Subscription, counted_as, framing_of


cdef inline Batch unpack(
    const frame_header* header, Connection* sender, Message* messages
) noexcept nogil:
    cdef Span subject = frame_subject(header), reply = frame_reply(header)
    cdef const char* cursor = frame_payloads(header)
    cdef uint32_t index
    for index in range(header.count):
        messages[index] = Message(subject, reply, next_payload(&cursor), 0, 0)
        if header.flags & FRAME_HEADERS:
            messages[index].header_size = header_block_size(messages[index].payload)
    cdef Batch batch = batch_of(messages, header.count, skip_client(sender))
    batch.publisher, batch.sequence = header.publisher, header.sequence
    return batch


cdef inline bint forward_whole(
    Shard* shard, Subscription* subscription, Span frame, const Batch* batch
) noexcept nogil:
    """Returns False if the subscription needs the frame's messages one by one."""
    if not subscription.by_datagram or subscription.worker != shard.peers.own_index:
        return False
    cdef Connection* receiver = <Connection*>subscription.connection
    if subscription.limit or subscription.needs_checks or not receiver:
        return False
    if not 0 < frame.size <= receiver.session.path.max_frame:
        return False
    if (<const frame_header*>frame.at).flags & FRAME_HEADERS & ~subscription.features:
        return False
    forward_frame(shard, receiver.session, frame, framing_of(subscription).sid)
    counted_as(subscription).delivered += batch.count
    count_output(shard, receiver, batch.count, batch.payload_size)
    return True
