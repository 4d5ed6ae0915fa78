# The state that all workers share. One lock protects the sublist, the route interest and the
# offload state, so that all three see the changes in one order.

from libc.stdint cimport uint32_t, uint64_t

from subduct.core.base.lock cimport Lock
from subduct.core.base.mailbox cimport Mailbox
from subduct.core.router.offload cimport Offload
from subduct.core.router.route_interest cimport RouteInterest
from subduct.core.sublist.sublist cimport Sublist
from subduct.core.sublist.subscription cimport Subscription


cdef struct RouterState:
    Sublist sublist
    Offload offload
    RouteInterest route_interest
    Mailbox client_events
    Lock lock
    # Atomic sums over all workers, which shard/backlog keeps.
    uint64_t backlogs_filled  # raised whenever a backlog becomes FULL
    uint32_t full_backlogs
    uint32_t congested_routes


cdef class Router:
    cdef RouterState* state
    cdef object kernel_memory, stream_memory


cdef void router_insert(RouterState* router, Sublist* sublist, Subscription* added) noexcept nogil
cdef void router_remove(RouterState* router, Sublist* sublist, Subscription* ended) noexcept nogil
cdef void router_set_limit(RouterState* router, Subscription* each, uint64_t limit) noexcept nogil
cdef bint router_claim(RouterState* router, Subscription* limited, uint32_t messages) noexcept nogil
cdef void router_set_checks(
    RouterState* router, Subscription* each, bint needs_checks
) noexcept nogil
cdef void router_offer_early(RouterState* router, Subscription* each) noexcept nogil
cdef uint32_t router_open_session(RouterState* router) noexcept nogil
cdef void router_fence_session(RouterState* router, uint32_t client) noexcept nogil
cdef void router_end_session(RouterState* router, uint32_t client, uint32_t slot) noexcept nogil
