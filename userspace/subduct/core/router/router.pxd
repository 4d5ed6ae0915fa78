# Changes to the state that all workers share, each under its lock.

from libc.stdint cimport uint32_t, uint64_t

from subduct.core.router.state cimport RouterState
from subduct.core.sublist.subscription cimport Subscription


cdef class Router:
    cdef RouterState* state
    cdef object kernel_memory, stream_memory


cdef void router_insert(RouterState* router, Subscription* added) noexcept nogil
cdef void router_remove(RouterState* router, Subscription* ended) noexcept nogil
cdef void router_set_limit(RouterState* router, Subscription* each, uint64_t limit) noexcept nogil
cdef bint router_claim(RouterState* router, Subscription* limited, uint32_t messages) noexcept nogil
cdef void router_set_checks(
    RouterState* router, Subscription* each, bint needs_checks
) noexcept nogil
cdef void router_withdraw(RouterState* router, Subscription* each) noexcept nogil
cdef void router_offer_early(RouterState* router, Subscription* each) noexcept nogil
cdef uint32_t router_open_session(RouterState* router) noexcept nogil
cdef void router_fence_session(RouterState* router, uint32_t client) noexcept nogil
cdef void router_end_session(RouterState* router, uint32_t client, uint32_t slot) noexcept nogil
