# Publishes a message again for each forwarder that it matches: in another account for a service
# import or its response, and under another subject for a mapping.

from libc.stdint cimport uint32_t

from subduct.core.base.buffer cimport Buffer
from subduct.core.base.span cimport Span
from subduct.core.protocol.message cimport Batch
from subduct.core.shard.state cimport MAX_FORWARDS, Connection, Shard
from subduct.core.sublist.match cimport Match
from subduct.core.sublist.subscription cimport Subscription

cdef enum:
    MAX_COPIES = 4096  # that forwarders may make of one message


cdef uint32_t forward_batch(
    Shard* shard, Connection* sender, Match* match, const Batch* batch
) noexcept nogil
cdef Match* match_target(
    Shard* shard, Subscription* forwarder, Span subject, uint32_t* percent, Buffer* renamed
) noexcept nogil
cdef void review_requests(Shard* shard) noexcept nogil


cdef inline bint enter_forwarder(Shard* shard, Subscription* forwarder) noexcept nogil:
    """False if the message has come round to it again, as by way of a mapping, or has grown too
    much. Otherwise `leave_forwarder` must follow."""
    cdef Subscription* passed
    shard.forwarding.copies = shard.forwarding.copies + 1 if shard.forwarding.depth else 1
    if shard.forwarding.depth == MAX_FORWARDS or shard.forwarding.copies > MAX_COPIES:
        return False
    for passed in shard.forwarding.path[:shard.forwarding.depth]:
        if passed == forwarder:
            return False
    shard.forwarding.path[shard.forwarding.depth] = forwarder
    shard.forwarding.depth += 1
    return True


cdef inline void leave_forwarder(Shard* shard) noexcept nogil:
    shard.forwarding.depth -= 1
