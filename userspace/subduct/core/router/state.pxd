# The state that all workers share. One lock protects the sublist, the route interest and the
# offload state, so that all three see the changes in one order.

from libc.stdint cimport uint32_t, uint64_t

from subduct.core.base.lock cimport Lock
from subduct.core.base.mailbox cimport Mailbox
from subduct.core.router.accounts cimport Account, Accounts, name_of
from subduct.core.router.offload cimport Offload, offload_insert, offload_remove
from subduct.core.router.requests cimport Requests
from subduct.core.router.route_interest cimport RouteInterest, update_route_interest
from subduct.core.sublist.sublist cimport Sublist, sublist_insert, sublist_remove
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
    Requests requests
    Accounts accounts


cdef inline Account* account_of(RouterState* router, const Subscription* each) noexcept nogil:
    return router.accounts.by_number[each.account]


cdef inline void insert_everywhere(RouterState* router, Subscription* added) noexcept nogil:
    """Like the next, it needs the lock for writing."""
    cdef Account* account = account_of(router, added)
    sublist_insert(&router.sublist, &account.space, added)
    update_route_interest(&router.route_interest, name_of(account), added, 1)
    offload_insert(&router.offload, added)


cdef inline void remove_everywhere(RouterState* router, Subscription* ended) noexcept nogil:
    sublist_remove(&router.sublist, ended)
    update_route_interest(&router.route_interest, name_of(account_of(router, ended)), ended, -1)
    offload_remove(&router.offload, ended)
