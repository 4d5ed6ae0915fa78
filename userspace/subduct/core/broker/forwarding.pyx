"""Carries messages through service imports and mappings. router/routing makes the forwarders."""

from libc.string cimport memset
from posix.strings cimport strncasecmp

from subduct.core.base.buffer cimport buffer_append, buffer_free, buffer_span
from subduct.core.base.span cimport put_decimal, span, span_of_text
from subduct.core.broker.offers cimport offer_to_all
from subduct.core.protocol.message cimport Message, batch_of, single_message
from subduct.core.protocol.transform cimport transform_subject
from subduct.core.router.accounts cimport (
    Account, Forwarder, forwarder_of, header_line_of, pick_target
)
from subduct.core.router.requests cimport (
    ANSWER, LAST_ANSWER, LOOK, Request, Use, add_request, expire_requests, find_request
)
from subduct.core.router.routing cimport await_responses
from subduct.core.router.state cimport account_of
from subduct.core.shard.authorization cimport authorize_publish
from subduct.core.shard.state cimport NEVER, next_random
from subduct.core.sublist.match cimport match_hold, match_release
from subduct.core.sublist.sublist cimport sublist_match
from subduct.core.sublist.subscription cimport MAPPING, RESPONSES, SERVICE

cdef enum:
    EXPIRY_INTERVAL_MS = 1000

cdef Span REQUEST_INFO = span_of_text(b"Nats-Request-Info:")


cdef Account* find_target(
    Shard* shard, Subscription* forwarder, Span subject, Use use, uint32_t* percent, Buffer* renamed
) noexcept nogil:
    """Appends the new subject, and returns its account. NULL if the message goes nowhere."""
    cdef Account* account = forwarder_of(forwarder).account
    if forwarder.kind == RESPONSES:
        percent[0] = 100
        return find_request(&shard.router.requests, account, subject, shard.now_ms, use, renamed)
    cdef Span steps = pick_target(forwarder, percent)
    if steps.at:
        transform_subject(steps, subject, next_random(shard) >> 32, renamed)
    return account if renamed.size else NULL


cdef Match* match_in(
    Shard* shard, Account* account, Subscription* forwarder, Span subject
) noexcept nogil:
    """The caller releases the result. What a mapping gives is not mapped again."""
    cdef Match* match = sublist_match(&shard.sublist, &account.space, subject)
    return match_hold(match.mapped if match.mapped and forwarder.kind != MAPPING else match)


cdef Match* match_target(
    Shard* shard, Subscription* forwarder, Span subject, uint32_t* percent, Buffer* renamed
) noexcept nogil:
    """For back-pressure: who would get the message, if it fell to the share that has this percent.

    That then moves on to the next share. The caller releases the result, which may be NULL.
    """
    cdef Account* account = find_target(shard, forwarder, subject, LOOK, percent, renamed)
    return match_in(shard, account, forwarder, buffer_span(renamed)) if account else NULL


cdef void open_request(
    Shard* shard,
    Connection* sender,
    Subscription* forwarder,
    Account* responder,
    Span reply,
    Buffer* new_reply,
) noexcept nogil:
    cdef const Forwarder* rule = forwarder_of(forwarder)
    cdef Request request
    memset(&request, 0, sizeof(request))
    request.by_token.hash = next_random(shard)
    request.requester, request.responder = account_of(shard.router, forwarder), responder
    request.timeout_ms = rule.response_timeout_ms
    request.has_many_responses = rule.has_many_responses
    request.expires_ms = shard.now_ms + request.timeout_ms
    if shard.forwarding.expiry_due_ms == NEVER:
        shard.forwarding.expiry_due_ms = shard.now_ms + EXPIRY_INTERVAL_MS
    await_responses(shard.router, responder)
    shard.counters.forgotten_requests += add_request(
        &shard.router.requests, request, sender.client, reply, new_reply
    )


cdef void review_requests(Shard* shard) noexcept nogil:
    cdef bint has_any = expire_requests(&shard.router.requests, shard.now_ms)
    shard.forwarding.expiry_due_ms = shard.now_ms + EXPIRY_INTERVAL_MS if has_any else NEVER


cdef void append_headers(
    Buffer* into, Span headers, const Forwarder* rule, uint32_t client
) noexcept nogil:
    """A service trusts the request's info, so any that the requester wrote is left out."""
    cdef size_t at, start = 0, before = into.size
    cdef char[16] digits
    cdef Span line
    for at in range(headers.size):
        if headers.at[at] != c'\n':
            continue
        line, start = span(headers.at + start, at + 1 - start), at + 1
        if line.size <= 2:
            break
        if strncasecmp(line.at, REQUEST_INFO.at, REQUEST_INFO.size):  # It stops at the line's end.
            buffer_append(into, line)
    if into.size == before:
        buffer_append(into, span_of_text(b"NATS/1.0\r\n"))
    buffer_append(into, header_line_of(rule))
    if rule.names_client:
        buffer_append(into, span_of_text(b',"id":'))
        buffer_append(into, span(digits, put_decimal(digits, client) - <char*>digits))
    buffer_append(into, span_of_text(b"}\r\n\r\n"))


cdef Message rewrite(
    Shard* shard,
    Connection* sender,
    Subscription* forwarder,
    Account* target,
    const Batch* single,
    Buffer* text,
) noexcept nogil:
    """`text` has the new subject, and gets the rest, since a batch's bytes must lie together."""
    cdef const Message* old = single.messages
    cdef size_t subject_end = text.size
    if old.reply.size and forwarder.kind != MAPPING:
        open_request(shard, sender, forwarder, target, old.reply, text)
    else:
        buffer_append(text, old.reply)
    cdef size_t reply_end = text.size
    cdef Span headers = span(old.payload.at, old.header_size)
    if forwarder.kind == SERVICE and not single.has_request_info:
        append_headers(text, headers, forwarder_of(forwarder), sender.client)
    else:
        buffer_append(text, headers)
    cdef size_t header_size = text.size - reply_end
    buffer_append(text, span(headers.at + headers.size, old.payload.size - headers.size))
    return Message(
        span(text.data, subject_end),
        span(text.data + subject_end, reply_end - subject_end),
        span(text.data + reply_end, text.size - reply_end),
        header_size,
        0,
    )


cdef bint publish_again(
    Shard* shard,
    Connection* sender,
    Subscription* forwarder,
    Account* target,
    const Batch* single,
    Buffer* text,
) noexcept nogil:
    cdef Message message = rewrite(shard, sender, forwarder, target, single, text)
    cdef Batch batch = batch_of(&message, 1, single.skip_client)
    # As in nats-server, a client needs permission for the subject that its own is mapped to.
    if forwarder.kind == MAPPING and shard.forwarding.depth == 1:
        if not authorize_publish(shard, sender, &message):
            return True  # It has had its answer.
    batch.publisher, batch.by_stream = single.publisher, True
    batch.has_request_info = single.has_request_info or forwarder.kind == SERVICE
    batch.is_imported = single.is_imported or forwarder.kind != MAPPING
    cdef Match* match = match_in(shard, target, forwarder, message.subject)
    cdef bint is_taken = offer_to_all(shard, match, &batch)
    if match.forwarder_count:
        is_taken |= forward_batch(shard, sender, match, &batch) != 0
    match_release(match)
    if message.reply.size and forwarder.kind != MAPPING and not is_taken:
        find_request(&shard.router.requests, target, message.reply, shard.now_ms, LAST_ANSWER, text)
    return is_taken


cdef bint forward_one(
    Shard* shard, Connection* sender, Subscription* forwarder, const Batch* single
) noexcept nogil:
    """A request is forwarded by the node on which it was published."""
    cdef const Message* message = single.messages
    cdef Buffer text = Buffer(NULL, 0, 0)
    cdef uint32_t percent = next_random(shard) % 100 if forwarder.kind == MAPPING else 0
    cdef Use use = ANSWER if message.payload.size else LAST_ANSWER
    if single.from_route and forwarder.kind != RESPONSES:
        return False
    if not enter_forwarder(shard, forwarder):
        shard.counters.unroutable += 1
        return False
    cdef Account* target = find_target(shard, forwarder, message.subject, use, &percent, &text)
    cdef bint is_taken = False
    if target:
        is_taken = publish_again(shard, sender, forwarder, target, single, &text)
    leave_forwarder(shard)
    buffer_free(&text)
    return is_taken


cdef uint32_t forward_batch(
    Shard* shard, Connection* sender, Match* match, const Batch* batch
) noexcept nogil:
    """Returns the same as `deliver`. Its own lookups may free the match, so it comes last."""
    cdef Subscription* forwarder
    cdef Batch single
    cdef uint32_t index, taken = 0
    match_hold(match)
    for index in range(batch.count):
        single = single_message(batch, index)
        for forwarder in match.forwarders[:match.forwarder_count]:
            if forward_one(shard, sender, forwarder, &single):
                taken = index + 1
    match_release(match)
    return taken
