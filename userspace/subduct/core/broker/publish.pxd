# From a publisher's messages to all who match them.

from libc.stdint cimport uint32_t

from subduct.core.base.buffer cimport Buffer
from subduct.core.base.span cimport Span
from subduct.core.broker.delivery cimport deliver
from subduct.core.broker.handoff cimport RECEIVER, Record, hand_off
from subduct.core.protocol.message cimport Batch
from subduct.core.protocol.parser cimport Operation
from subduct.core.router.offload cimport is_spent
from subduct.core.shard.authorization cimport is_readable
from subduct.core.shard.connection cimport write_line
from subduct.core.shard.state cimport Connection, Shard
from subduct.core.sublist.match cimport Match
from subduct.core.sublist.subscription cimport Subscription


cdef size_t publish_fast(Shard* shard, Connection* publisher, Span data) noexcept nogil
cdef void publish_one(
    Shard* shard, Connection* publisher, Operation* operation, Buffer* partial
) noexcept nogil
cdef void report_no_responders(
    Shard* shard, Connection* requester, const Batch* batch, uint32_t first
) noexcept nogil


cdef inline uint32_t offer(
    Shard* shard, Match* match, Subscription* subscription, const Batch* batch
) noexcept nogil:
    """Delivers the batch, here or by way of another worker. Returns the same as `deliver`."""
    if subscription.client == batch.skip_client:
        return 0
    if subscription.worker == shard.peers.own_index:
        return deliver(shard, subscription, batch)
    if subscription.limit and is_spent(&shard.router.offload, subscription, subscription.claimed):
        return 0
    hand_off(shard, match, batch, Record(RECEIVER, 0, subscription))
    return batch.count if is_readable(subscription, batch.messages[batch.count - 1].subject) else 0


cdef inline void acknowledge(Shard* shard, Connection* connection) noexcept nogil:
    if connection.options.verbose:
        write_line(shard, connection, b"+OK\r\n")
