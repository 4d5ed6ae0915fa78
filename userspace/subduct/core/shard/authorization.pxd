# Holds a client to its permissions, and answers each violation.

from subduct.core.auth.permissions cimport Permissions, may_read
from subduct.core.base.intrinsics cimport atomic_get_pointer
from subduct.core.base.span cimport Span
from subduct.core.protocol.message cimport Message
from subduct.core.shard.state cimport Connection, Shard
from subduct.core.sublist.subscription cimport SHADOW, Subscription, queue_of


cdef bint authorize_publish(
    Shard* shard, Connection* publisher, const Message* message
) noexcept nogil
cdef bint authorize_subscribe(
    Shard* shard, Connection* client, Span pattern, Span queue
) noexcept nogil
cdef bint may_read_renamed(
    const Permissions* permissions, Subscription* shadow, Span subject
) noexcept nogil
cdef bint update_filter(const Permissions* permissions, Subscription* subscription) noexcept nogil
cdef void set_permissions(
    Shard* shard, Connection* client, const Permissions* permissions, bint must_log_in
) noexcept nogil


cdef inline bint is_readable(Subscription* subscription, Span subject) noexcept nogil:
    """Any worker may ask."""
    cdef const Permissions* permissions = <Permissions*>atomic_get_pointer(&subscription.filter)
    if not permissions:
        return True
    if subscription.kind == SHADOW:
        return may_read_renamed(permissions, subscription, subject)
    return may_read(permissions, subject, queue_of(subscription))


cdef inline bint has_max_subscriptions(Shard* shard, Connection* client) noexcept nogil:
    cdef size_t count = client.subscriptions.count
    if client.auth.is_internal:
        return False
    return 0 < shard.settings.max_subscriptions <= count or client.auth.max_subscriptions <= count
