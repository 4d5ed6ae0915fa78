"""Matches a publisher's messages, and offers them to each subscription.

`publish_one` takes any PUB. `publish_fast` takes the usual ones, and gathers them into batches, so
that a subscriber's overhead is paid once for many. Both end in `publish`.
"""

from subduct.core.auth.permissions cimport Permissions, may_publish, shares_verdict, verdict_prefix
from subduct.core.base.block cimport block_release, block_wrap
from subduct.core.base.buffer cimport buffer_append, buffer_take
from subduct.core.base.intrinsics cimport unlikely
from subduct.core.base.span cimport equal_with_slack, span
from subduct.core.broker.backpressure cimport stall_if_full
from subduct.core.broker.delivery cimport write_msg
from subduct.core.broker.forwarding cimport forward_batch
from subduct.core.broker.handoff cimport post_handoffs
from subduct.core.broker.offers cimport offer_to_all
from subduct.core.protocol.message cimport (
    NO_VERDICT, UNCACHED, Message, batch_bytes, batch_of, move_message
)
from subduct.core.protocol.parser cimport Grammar, parse_pub_fast
from subduct.core.protocol.subjects cimport is_valid_subject
from subduct.core.shard.authorization cimport authorize_publish
from subduct.core.shard.connection cimport count_input, match_published
from subduct.core.shard.state cimport OPEN, skip_client
from subduct.core.sublist.cache cimport CacheEntry
from subduct.core.sublist.match cimport Match
from subduct.core.sublist.sublist cimport SublistView, sublist_match
from subduct.core.sublist.subscription cimport MAPPING, Subscription, sid_of

cdef enum:
    MAX_BATCH_MESSAGES = 128
    MAX_BATCH_BYTES = 8 << 10  # so that a batch stays in the CPU's cache while it is copied
    MIN_SHARED_BYTES = 8 << 10  # From this size on, a segment of output costs less than a copy.

cdef Span NO_RESPONDERS = span(b"NATS/1.0 503\r\n\r\n", 16)


cdef void publish(
    Shard* shard, Connection* publisher, Match* match, const Batch* batch
) noexcept nogil:
    count_input(shard, publisher, batch.count, batch.payload_size)
    cdef uint32_t taken = offer_to_all(shard, match, batch)
    if unlikely(match.forwarder_count):
        taken = max(taken, forward_batch(shard, publisher, match, batch))
    if taken < batch.count:
        report_no_responders(shard, publisher, batch, taken)
    if shard.peers.handoffs_are_due:
        post_handoffs(shard)


cdef void publish_one(
    Shard* shard, Connection* publisher, Operation* operation, Buffer* partial
) noexcept nogil:
    """Does nothing if it stalls the publisher. If the operation came in several reads, `partial`
    holds it, and may be taken over."""
    cdef Message* message = &operation.message
    cdef Match* match = match_published(shard, publisher, message.subject)
    if stall_if_full(shard, publisher, match, message.subject, operation.queue):
        return
    if not (publisher.grammar.is_route or accept_pub(shard, publisher, match, message)):
        return
    cdef Batch batch = batch_of(message, 1, skip_client(publisher))
    cdef Span bytes = batch_bytes(&batch)
    cdef Buffer copy = Buffer(NULL, 0, 0)
    batch.from_route, batch.queues = publisher.grammar.is_route, operation.queue
    if message.payload.size >= MIN_SHARED_BYTES and shard.switches.shared_payloads:
        if partial.size:
            batch.block = block_wrap(&shard.blocks, buffer_take(partial))
        elif match.count > 1:
            buffer_append(&copy, bytes)
            batch.block = block_wrap(&shard.blocks, copy)
            move_message(message, batch.block.bytes.data - bytes.at)
    publish(shard, publisher, match, &batch)
    block_release(&shard.blocks, batch.block)


cdef bint accept_pub(
    Shard* shard, Connection* publisher, Match* match, const Message* message
) noexcept nogil:
    """A subject that is mapped is judged once it has been."""
    cdef bint is_mapped = match.forwarder_count and match.forwarders[0].kind == MAPPING
    if publisher.options.pedantic and not is_valid_subject(message.subject, False):
        write_line(shard, publisher, b"-ERR 'Invalid Publish Subject'\r\n")
    if not (is_mapped or authorize_publish(shard, publisher, message)):
        count_input(shard, publisher, 1, message.payload.size)
        return False
    acknowledge(shard, publisher)
    return True


cdef size_t publish_fast(Shard* shard, Connection* publisher, Span data) noexcept nogil:
    """Publishes the small PUBs with which the data begins. Returns their size.

    The open batch is the messages before `message`. They lie from `start` to `at`, and go to
    `match`. It ends at `limit`, so at first, with no batch open, any message begins a new one.
    """
    cdef Message[MAX_BATCH_MESSAGES + 1] messages
    cdef Message* message = messages  # the next, which may not belong to the batch before it
    cdef Message* limit = messages
    cdef Grammar grammar = publisher.grammar
    grammar.max_payload = min(grammar.max_payload, <uint32_t>MIN_SHARED_BYTES - 1)
    cdef const char* end = data.at + data.size
    cdef const char* start = data.at
    cdef const char* at = start
    cdef const char* after
    cdef SublistView* sublist = &shard.sublist
    cdef Match* match = NULL
    cdef Match* next_match = NULL
    cdef const Permissions* permissions = publisher.auth.permissions
    cdef Batch batch = batch_of(messages, 0, skip_client(publisher))
    cdef size_t payload_size = 0, reply_size = 0
    cdef Span prefix = span(NULL, 0)
    cdef bint is_new_subject = False
    cdef uint32_t may_read = UNCACHED
    batch.from_route = grammar.is_route
    if grammar.is_route:  # The fast parser reads only the global account's messages.
        publisher.account = shard.router.accounts.by_number[0]
    while True:
        after = parse_pub_fast(at, end, grammar, shard.skip_word, message)
        if after:
            is_new_subject = message >= limit or not equal_with_slack(
                message.subject, (message - 1).subject
            )
            if is_new_subject:
                next_match = match_published(shard, publisher, message.subject)
                if not is_allowed(permissions, sublist.entry, message.subject, &prefix, &may_read):
                    after = NULL
                elif reply_size:  # A batch's requests all have its last subject.
                    limit = message
        if after and next_match == match and message < limit and after < start + MAX_BATCH_BYTES:
            payload_size += message.payload.size
            reply_size |= message.reply.size
            if unlikely(message.header_size):
                batch.has_headers = True
            if is_new_subject:
                batch.has_one_subject = False
                if permissions and batch.may_read != may_read:
                    batch.may_read = NO_VERDICT if batch.may_read and may_read else UNCACHED
            message, at = message + 1, after
            continue
        sublist.in_use = next_match
        if match:
            batch.count, batch.pub_size = message - messages, at - start
            batch.payload_size, batch.has_requests = payload_size, reply_size != 0
            publish(shard, publisher, match, &batch)
        if (
            not after
            or publisher.life.phase != OPEN
            or stall_if_full(shard, publisher, next_match, message.subject, span(NULL, 0))
        ):
            sublist.in_use = NULL
            return at - data.at
        messages[0] = message[0]
        payload_size, reply_size = message.payload.size, message.reply.size
        batch.has_one_subject, batch.has_headers = True, message.header_size != 0
        batch.may_read = may_read
        match, limit = next_match, messages + max_batch(shard, next_match)
        message, start, at = messages + 1, at, after


cdef inline uint32_t max_batch(Shard* shard, const Match* match) noexcept nogil:
    """A client with two matching subscriptions must get A A B B. A batch would give A B A B."""
    return MAX_BATCH_MESSAGES if shard.switches.runs and not match.has_duplicate_client else 1


cdef inline bint is_allowed(
    const Permissions* permissions,
    CacheEntry* entry,
    Span subject,
    Span* prefix,
    uint32_t* may_read,
) noexcept nogil:
    """Verdicts are kept in the subject's entry in L1. If it has none, `prefix` serves, which is the
    `verdict_prefix` of the last such subject that was allowed."""
    if not permissions:
        return may_publish(NULL, subject)
    may_read[0] = max(entry.may_read, <uint32_t>NO_VERDICT) if entry else UNCACHED
    if entry and entry.may_publish == permissions.serial:
        return True
    if not shares_verdict(&permissions.publish, subject, prefix[0]):
        if not may_publish(permissions, subject):
            return False
        prefix[0] = verdict_prefix(&permissions.publish, subject)
    if entry:
        entry.may_publish = permissions.serial
    return True


cdef void report_no_responders(
    Shard* shard, Connection* requester, const Batch* batch, uint32_t first
) noexcept nogil:
    """Answers the requests from `first` on. Its own lookups may free the batch's match."""
    cdef uint32_t index
    if requester.options.no_responders and batch.has_requests:
        for index in range(first, batch.count):
            if batch.messages[index].reply.size:
                answer_no_responders(shard, requester, batch.messages[index].reply)


cdef void answer_no_responders(Shard* shard, Connection* requester, Span reply) noexcept nogil:
    cdef Message answer = Message(reply, span(NULL, 0), NO_RESPONDERS, NO_RESPONDERS.size, 0)
    cdef Match* match = sublist_match(&shard.sublist, &requester.account.space, reply)
    cdef Subscription* inbox
    for inbox in match.subscriptions[:match.local_count]:
        if inbox.client == requester.client and inbox.connection:
            write_msg(shard, requester, sid_of(inbox), &answer, NULL)
            return
