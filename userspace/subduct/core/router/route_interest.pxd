# What the other nodes are told of this one's subscriptions: RS+ and RS- operations.
#
# They are written under the router's lock, and a route sends them ahead of its next message. So
# they keep their order across workers, and a node knows of an inbox before it gets the request.

from libc.stdint cimport uint32_t, uint64_t

from subduct.core.base.buffer cimport Buffer
from subduct.core.base.hash_table cimport HashTable
from subduct.core.base.mailbox cimport Mailbox
from subduct.core.base.span cimport Span
from subduct.core.sublist.subscription cimport MAX_WORKERS, Subscription


cdef struct RouteInterest:
    bint is_wanted
    uint64_t seed
    HashTable by_subject
    Mailbox* readers[MAX_WORKERS]  # of the workers that have had a route
    uint32_t reader_count


cdef void update_route_interest(
    RouteInterest* routes, Span account, const Subscription* subscription, int change
) noexcept nogil
cdef Buffer all_route_interest(const RouteInterest* routes) noexcept nogil
