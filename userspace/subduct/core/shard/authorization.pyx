"""Holds a client to its permissions, with nats-server's words for each violation."""

from libc.stdint cimport uint8_t
from libc.stdlib cimport free
from libc.string cimport strchr

from subduct.core.auth.permissions cimport is_system, may_publish, may_subscribe, needs_filter
from subduct.core.auth.replies cimport replies_free, replies_new, use_reply
from subduct.core.base.buffer cimport Buffer, buffer_append, buffer_free, buffer_push, buffer_span
from subduct.core.base.hash_table cimport table_list
from subduct.core.base.intrinsics cimport atomic_set_pointer
from subduct.core.base.span cimport span, span_of_text
from subduct.core.protocol.subjects cimport count_tokens, is_reserved_reply
from subduct.core.protocol.transform cimport transform_subject
from subduct.core.router.event_queue cimport (
    EVENT_VIOLATION, Event, event_for, has_room_for_log, post_event
)
from subduct.core.router.router cimport router_fence_session, router_set_checks
from subduct.core.shard.connection cimport end_subscription, write
from subduct.core.shard.shadows cimport recheck_shadows
from subduct.core.shard.state cimport OPEN, Auth, exact_time_ns
from subduct.core.sublist.subscription cimport renaming_of, sid_of, subject_of

cdef enum:
    LOG_EVERY_MS = 10
    LOG_BURST = 200

cdef const char* ESCAPED = b'"\\\a\b\f\n\r\t\v'
cdef const char* ESCAPES = b'"\\abfnrtv'
cdef const char* HEX = b"0123456789abcdef"


cdef void add_quoted(Buffer* line, const char* before, Span text) noexcept nogil:
    """Quotes ASCII as Go's %q does. Other bytes stay as they are."""
    cdef char[4] escape = [c'\\', 0, 0, 0]
    cdef const char* known
    cdef uint8_t byte
    cdef size_t at
    buffer_append(line, span_of_text(before))
    buffer_push(line, b'"', 1)
    for at in range(text.size):
        byte = text.at[at]
        known = strchr(ESCAPED, byte) if byte else NULL
        if known:
            escape[1] = ESCAPES[known - ESCAPED]
            buffer_push(line, escape, 2)
        elif byte < c' ' or byte == 0x7F:
            escape[1], escape[2], escape[3] = c'x', HEX[byte >> 4], HEX[byte & 15]
            buffer_push(line, escape, 4)
        else:
            buffer_push(line, &byte, 1)
    buffer_push(line, b'"', 1)


cdef Buffer violation(const char* of_what, Span subject) noexcept nogil:
    cdef Buffer line = Buffer(NULL, 0, 0)
    buffer_append(&line, span_of_text(b"-ERR 'Permissions Violation for "))
    add_quoted(&line, of_what, subject)
    return line


cdef bint may_log(Shard* shard) noexcept nogil:
    """A token bucket: each line that is logged moves `log_credit_ms` further into the future."""
    if shard.log_credit_ms > shard.now_ms + LOG_BURST * LOG_EVERY_MS:
        return False
    shard.log_credit_ms = max(shard.log_credit_ms, shard.now_ms) + LOG_EVERY_MS
    return has_room_for_log(&shard.router.client_events)


cdef void send_error(
    Shard* shard, Connection* client, Buffer line, const char* rest
) noexcept nogil:
    """Finishes an -ERR line, sends it, has it logged, and frees it."""
    cdef Event event = event_for(EVENT_VIOLATION, client.client)
    buffer_append(&line, span_of_text(rest))
    buffer_append(&line, span(b"'\r\n", 3))
    shard.counters.violations += 1
    if client.life.phase != OPEN or not may_log(shard):
        shard.counters.unlogged += 1
    else:
        post_event(&shard.router.client_events, event, span(line.data + 6, line.size - 9))
    write(shard, client, buffer_span(&line))
    buffer_free(&line)


cdef bint authorize_publish(
    Shard* shard, Connection* publisher, const Message* message
) noexcept nogil:
    """If only `allow_responses` lets the message through, this counts as one of the responses."""
    cdef Auth* auth = &publisher.auth
    cdef Span subject = message.subject
    if not may_publish(auth.permissions, subject) and not (
        auth.replies
        and not is_system(subject)
        and use_reply(auth.replies, auth.permissions, subject, shard.now_ms)
    ):
        send_error(shard, publisher, violation(b"Publish to ", subject), b"")
        return False
    if is_reserved_reply(message.reply):
        send_error(shard, publisher, violation(b"Publish with Reply of ", message.reply), b"")
        return False
    return True


cdef bint authorize_subscribe(
    Shard* shard, Connection* client, Span pattern, Span queue
) noexcept nogil:
    cdef Buffer line = Buffer(NULL, 0, 0)
    if client.auth.is_internal:
        return True
    if not may_subscribe(client.auth.permissions, pattern, queue):
        line = violation(b"Subscription to ", pattern)
        if queue.size:
            add_quoted(&line, b" using queue ", queue)
        send_error(shard, client, line, b"")
    elif count_tokens(pattern) > shard.settings.max_subscription_tokens:
        send_error(shard, client, violation(b"Subscription to ", pattern), b", too many tokens")
    elif has_max_subscriptions(shard, client):
        buffer_append(&line, span_of_text(b"-ERR 'maximum subscriptions exceeded"))
        send_error(shard, client, line, b"")
    else:
        return True
    return False


cdef bint may_read_renamed(
    const Permissions* permissions, Subscription* shadow, Span subject
) noexcept nogil:
    cdef Buffer renamed = Buffer(NULL, 0, 0)
    transform_subject(renaming_of(shadow), subject, 0, &renamed)
    cdef bint verdict = may_read(permissions, buffer_span(&renamed), queue_of(shadow))
    buffer_free(&renamed)
    return verdict


cdef bint update_filter(const Permissions* permissions, Subscription* subscription) noexcept nogil:
    """Returns whether userspace must see each of the subscription's messages."""
    cdef bint filters = needs_filter(permissions, subject_of(subscription), queue_of(subscription))
    atomic_set_pointer(&subscription.filter, <void*>permissions if filters else NULL)
    return filters or (permissions and permissions.allow_responses)


cdef void reauthorize(Shard* shard, Connection* client, Subscription* subscription) noexcept nogil:
    cdef Span pattern = subject_of(subscription)
    cdef Buffer line
    cdef bint needs_checks
    if may_subscribe(client.auth.permissions, pattern, queue_of(subscription)):
        if subscription.filter:  # It may now read what it could not.
            subscription.since_ns = exact_time_ns(shard)
        needs_checks = update_filter(client.auth.permissions, subscription)
        if needs_checks != subscription.needs_checks:
            router_set_checks(shard.router, subscription, needs_checks)
        recheck_shadows(shard, client, subscription)
        return
    line = violation(b"Subscription to ", pattern)
    add_quoted(&line, b" (sid ", sid_of(subscription))
    end_subscription(shard, subscription)
    send_error(shard, client, line, b")")


cdef void set_permissions(
    Shard* shard, Connection* client, const Permissions* permissions, bint must_log_in
) noexcept nogil:
    """Also ends the subscriptions that the new permissions forbid."""
    client.auth.must_log_in = must_log_in
    if permissions == client.auth.permissions:
        return
    client.auth.permissions = permissions
    if not (permissions and permissions.allow_responses):
        replies_free(client.auth.replies)
        client.auth.replies = NULL
    elif not client.auth.replies:
        client.auth.replies = replies_new(shard.sublist.shared.seed)
    if client.session != NULL or client.cut_through != NULL:
        router_fence_session(shard.router, client.client)
    cdef Subscription** subscriptions = <Subscription**>table_list(&client.subscriptions)
    cdef size_t index, count = client.subscriptions.count
    for index in range(count):
        if client.life.phase == OPEN:  # The errors can overfill its output, which ends them all.
            reauthorize(shard, client, subscriptions[index])
    free(subscriptions)
