# Accounts, each of which is a subject space. One lasts as long as the router, so a pointer to it is
# always good.

from libc.stdint cimport uint32_t, uint64_t

from subduct.core.base.buffer cimport Buffer
from subduct.core.base.hash_table cimport HashLink, HashTable
from subduct.core.base.linux cimport pthread_mutex_t
from subduct.core.base.span cimport Span, span
from subduct.core.sublist.sublist cimport Space
from subduct.core.sublist.subscription cimport Subscription, extra_of

cdef enum:
    MAX_ACCOUNTS = 1 << 16
    REPLY_PREFIX_BYTES = 11  # "_R_.", six characters and a dot


cdef struct Account:  # Its name and a space follow it.
    HashLink by_name
    Space space
    uint32_t name_size
    char reply_prefix[REPLY_PREFIX_BYTES]  # of the replies that this node gives out in it
    # Under the router's lock.
    uint32_t has_imports  # atomic
    Buffer imports  # a StreamImport for each, with its texts
    Buffer forwarders  # the subscriptions for its service imports and its mappings
    Subscription* responses  # to that prefix; NULL until a request has come from another account


cdef struct Accounts:
    pthread_mutex_t mutex
    uint64_t seed
    HashTable by_name
    Account* by_number[MAX_ACCOUNTS]


cdef struct StreamImport:  # The pattern in the importing account and two transforms follow it.
    Account* exporter
    uint32_t pattern_size
    uint32_t to_exporter_size
    uint32_t to_importer_size


cdef struct Forwarder:  # Behind a service import or a mapping. Its header line and targets follow.
    Account* account
    uint64_t response_timeout_ms
    bint has_many_responses
    uint32_t header_size
    uint32_t target_count
    bint names_client


cdef struct Target:  # Its transform follows it.
    uint32_t percent
    uint32_t transform_size


cdef void accounts_init(Accounts* accounts, uint64_t seed) noexcept nogil
cdef void accounts_free(Accounts* accounts) noexcept nogil
cdef Account* find_account(Accounts* accounts, Span name, size_t max_accounts) noexcept nogil
cdef Span pick_target(const Subscription* forwarder, uint32_t* percent) noexcept nogil
cdef void put_base32(char* to, uint64_t number, size_t count) noexcept nogil


cdef inline Span name_of(const Account* account) noexcept nogil:
    return span(<const char*>(account + 1), account.name_size)


cdef inline Forwarder* forwarder_of(const Subscription* subscription) noexcept nogil:
    return <Forwarder*>extra_of(subscription)


cdef inline Span header_line_of(const Forwarder* forwarder) noexcept nogil:
    """Tells a service which account a request is from. It lacks the end of its JSON."""
    return span(<const char*>(forwarder + 1), forwarder.header_size)
