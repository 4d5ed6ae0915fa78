# Picks the member of each queue group that gets a message.

from libc.stdint cimport uint32_t

from subduct.core.base.span cimport Span
from subduct.core.protocol.message cimport Batch
from subduct.core.shard.state cimport Connection, Shard
from subduct.core.sublist.match cimport Match, QueueGroup


cdef uint32_t offer_to_groups(Shard* shard, Match* match, const Batch* batch) noexcept nogil
cdef bint is_group_full(
    Shard* shard, Connection* publisher, Match* match, QueueGroup* group, Span subject
) noexcept nogil
