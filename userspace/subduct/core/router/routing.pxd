# Puts an account's imports and mappings into the sublist.

from subduct.core.router.accounts cimport Account
from subduct.core.router.state cimport RouterState


cdef set_routing(RouterState* router, Account* account, routing)
cdef void clear_routing(RouterState* router, Account* account) noexcept nogil
cdef void await_responses(RouterState* router, Account* responder) noexcept nogil
cdef Account* named_account(RouterState* router, str name) except NULL
