"""Hands deliveries to the other workers, and carries out theirs."""

from libc.stdint cimport uint64_t

from subduct.core.base.block cimport block_hold, block_release
from subduct.core.base.buffer cimport Buffer, buffer_free, buffer_push, buffer_reserve, buffer_span
from subduct.core.base.intrinsics cimport (
    atomic_add, atomic_add64, atomic_get, atomic_get64, atomic_get_pointer, atomic_set
)
from subduct.core.base.linux cimport sched_yield
from subduct.core.base.mailbox cimport mailbox_post, mailbox_take
from subduct.core.base.span cimport put, span
from subduct.core.broker.delivery cimport deliver, deliver_claimed, deliver_frame
from subduct.core.broker.frames cimport forward_ack
from subduct.core.broker.routes cimport forward_to_groups
from subduct.core.protocol.message cimport Message, batch_bytes, move_message, single_message
from subduct.core.router.streams cimport StreamWorker
from subduct.core.shard.backlog cimport default_high_water
from subduct.core.shard.state cimport Handoff, Mail
from subduct.core.sublist.match cimport match_hold, match_release
from subduct.core.sublist.subscription cimport Subscription

cdef enum:
    MAX_UNREAD_BYTES = 8 << 20
    EARLY_POST_DIVISOR = 8  # A handoff is posted early once it has an eighth of that.


cdef inline size_t max_unread(const Shard* shard) noexcept nogil:
    """A worker waits for a peer with more bytes unread. No stall holds back what is handed off."""
    return min(<size_t>MAX_UNREAD_BYTES, default_high_water(shard) // 2)


cdef inline size_t aligned(size_t size) noexcept nogil:
    return (size + 7) & ~7


cdef inline void push_record(Handoff* handoff, Record record) noexcept nogil:
    buffer_push(&handoff.records, &record, sizeof(record))


cdef inline void push_batch(Handoff* handoff, const Batch* batch) noexcept nogil:
    cdef Span bytes = batch_bytes(batch)
    push_record(handoff, Record(BATCH, 0, NULL))
    buffer_push(&handoff.records, batch, sizeof(Batch))
    buffer_push(&handoff.records, batch.messages, batch.count * sizeof(Message))
    if batch.block:
        block_hold(batch.block)
        handoff.shared_size += bytes.size
    else:
        put(buffer_reserve(&handoff.records, aligned(bytes.size)), bytes)
        handoff.records.size += aligned(bytes.size)


cdef void hand_off(Shard* shard, Match* match, const Batch* batch, Record receiver) noexcept nogil:
    cdef Subscription* subscription = <Subscription*>receiver.item
    cdef Handoff* handoff = &shard.peers.handoffs[subscription.worker]
    if handoff.held != match:
        handoff.held = match_hold(match)
        push_record(handoff, Record(HOLD, 0, match))
    if handoff.batch_serial != shard.peers.batch_serial:
        handoff.batch_serial = shard.peers.batch_serial
        push_batch(handoff, batch)
    push_record(handoff, receiver)
    if batch.publisher and subscription.by_datagram:
        handoff.frames += 1
        shard.peers.frames_handed_off += 1
    if handoff.records.size + handoff.shared_size > max_unread(shard) // EARLY_POST_DIVISOR:
        shard.peers.handoffs_are_due = True


cdef void hand_off_ack(Shard* shard, Span frame, size_t worker) noexcept nogil:
    cdef Handoff* handoff = &shard.peers.handoffs[worker]
    push_record(handoff, Record(ACK, frame.size, NULL))
    put(buffer_reserve(&handoff.records, aligned(frame.size)), frame)
    handoff.records.size += aligned(frame.size)
    handoff.frames += 1
    shard.peers.frames_handed_off += 1


cdef void post_handoff(Shard* shard, Handoff* handoff, Shard* peer) noexcept nogil:
    cdef Mail* mail = &peer.mail
    while not atomic_get(&mail.is_stopping) and (
        mailbox_waiting(&mail.handoffs) + atomic_get64(&mail.shared_bytes) > max_unread(shard)
    ):
        receive_handoffs(shard)  # The peer may be waiting for this worker in turn.
        shard.counters.syscalls += 1
        sched_yield()
    cdef StreamWorker* workers = <StreamWorker*>atomic_get_pointer(
        <void**>&shard.router.offload.streams.workers
    )
    if workers:
        atomic_add64(&workers[peer.peers.own_index].handoffs, 1)
        push_record(handoff, Record(END, 0, &workers[peer.peers.own_index].handoffs))
    atomic_add64(&mail.shared_bytes, handoff.shared_size)
    if handoff.frames:
        atomic_add(&mail.frames, handoff.frames)
    if mailbox_post(&mail.handoffs, buffer_span(&handoff.records), span(NULL, 0)):
        shard.counters.syscalls += 1
    handoff.records.size = handoff.shared_size = handoff.batch_serial = handoff.frames = 0
    handoff.held = NULL


cdef void post_handoffs(Shard* shard) noexcept nogil:
    """Comes before the worker's own output, and so before its PONGs. Only between batches."""
    cdef size_t index
    for index in range(shard.peers.count):
        if shard.peers.handoffs[index].records.size:
            post_handoff(shard, &shard.peers.handoffs[index], shard.peers.shards[index])
    shard.peers.handoffs_are_due = False


cdef void free_empty_handoffs(Shard* shard) noexcept nogil:
    cdef Handoff* handoff
    for handoff in shard.peers.handoffs[:shard.peers.count]:
        if not handoff.records.size:
            buffer_free(&handoff.records)


cdef char* unpack_batch(Shard* shard, Batch* batch) noexcept nogil:
    """Points a batch that was handed over at the copies behind it. Returns where those end."""
    cdef Message* messages = <Message*>(batch + 1)
    cdef char* bytes = <char*>(messages + batch.count)
    batch.messages = messages
    cdef Span original = batch_bytes(batch)
    cdef uint32_t index
    if batch.block:
        atomic_add64(&shard.mail.shared_bytes, -<ssize_t>original.size)
        return bytes
    for index in range(batch.count):
        move_message(&messages[index], bytes - original.at)
    return bytes + aligned(original.size)


cdef void deliver_handoffs(Shard* shard) noexcept nogil:
    cdef Buffer mail = mailbox_take(&shard.mail.handoffs)
    atomic_set(&shard.mail.frames, 0)  # Only after the take: a later count needs mail to clear it.
    cdef char* at = mail.data
    cdef Match* held = NULL
    cdef Batch* batch = NULL
    cdef Record* record
    cdef Subscription* subscription
    cdef Batch single
    while at < mail.data + mail.size:
        record = <Record*>at
        subscription = <Subscription*>record.item
        at += sizeof(Record)
        if record.kind == HOLD:
            match_release(held)
            held = <Match*>record.item
        elif record.kind == BATCH:
            block_release(&shard.blocks, batch.block if batch else NULL)
            batch = <Batch*>at
            at = unpack_batch(shard, batch)
        elif record.kind == RECEIVER:
            deliver(shard, subscription, batch)
        elif record.kind == FRAME:
            deliver_frame(shard, subscription, batch.messages.payload, record.index)
        elif record.kind == END:
            atomic_add64(<uint64_t*>record.item, -1)
        elif record.kind == ACK:
            forward_ack(shard, span(at, record.index))
            at += aligned(record.index)
        else:
            single = single_message(batch, record.index)
            if record.kind != MEMBER:
                forward_to_groups(shard, subscription, &single, record.kind == LAST_REMOTE)
            elif not deliver_claimed(shard, subscription, &single):
                shard.counters.deserted += 1
    block_release(&shard.blocks, batch.block if batch else NULL)
    match_release(held)
    buffer_free(&mail)
