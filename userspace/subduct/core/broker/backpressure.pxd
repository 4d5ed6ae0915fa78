# What is done about backlogs: publishers are stalled for a reader that keeps up, and a reader that
# lags is cut off. shard/backlog says which is which.

from subduct.core.base.intrinsics cimport atomic_get, unlikely
from subduct.core.base.span cimport Span
from subduct.core.shard.connection cimport Keep
from subduct.core.shard.state cimport Connection, Shard
from subduct.core.sublist.match cimport Match


cdef void stall(Shard* shard, Connection* connection) noexcept nogil
cdef bint must_wait(
    Shard* shard, Connection* publisher, Match* match, Span subject, Span queues
) noexcept nogil
cdef bint stall_for_receivers(
    Shard* shard, Connection* publisher, Match* match, Span subject, Span queues
) noexcept nogil
cdef bint must_stay_stalled(Shard* shard, Connection* connection) noexcept nogil
cdef void retry_stalled(Shard* shard, Keep stays_stalled) noexcept nogil
cdef void end_stall(Connection* connection) noexcept nogil
cdef void review_backlogs(Shard* shard) noexcept nogil
cdef void enforce_budget(Shard* shard) noexcept nogil


cdef inline bint stall_if_full(
    Shard* shard, Connection* publisher, Match* match, Span subject, Span queues
) noexcept nogil:
    """Stalls the publisher if its message would go to a FULL backlog. A route gives `queues`."""
    if unlikely(atomic_get(&shard.router.full_backlogs)):
        return stall_for_receivers(shard, publisher, match, subject, queues)
    return False
