# Publishes a message again for each forwarder that it matches: in another account for a service
# import or its response, and under another subject for a mapping.

from libc.stdint cimport uint32_t

from subduct.core.base.buffer cimport Buffer
from subduct.core.base.span cimport Span
from subduct.core.protocol.message cimport Batch
from subduct.core.shard.state cimport Connection, Shard
from subduct.core.sublist.match cimport Match
from subduct.core.sublist.subscription cimport Subscription

cdef enum:
    MAX_FORWARDS = 32  # of one message, one after another. The control plane refuses cycles.


cdef uint32_t forward_batch(
    Shard* shard, Connection* sender, Match* match, const Batch* batch
) noexcept nogil
cdef Match* match_target(
    Shard* shard, Subscription* forwarder, Span subject, uint32_t* percent, Buffer* renamed
) noexcept nogil
