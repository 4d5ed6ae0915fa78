# The requests that have crossed from one account to another, and where their answers are to go.
# Any worker may call these functions.

from libc.stdint cimport uint32_t, uint64_t

from subduct.core.base.buffer cimport Buffer
from subduct.core.base.hash_table cimport HashLink, HashTable
from subduct.core.base.linux cimport pthread_mutex_t
from subduct.core.base.span cimport Span
from subduct.core.router.accounts cimport Account


cdef enum Order:  # A request is in two lists, each from the oldest to the newest.
    OF_ALL
    OF_CLIENT


cdef enum Use:
    LOOK
    ANSWER
    LAST_ANSWER


cdef struct Request:  # The requester's reply subject follows it.
    HashLink by_token  # The hash is the token.
    Request* older[2]
    Request* newer[2]
    RequestList* of_client
    Account* requester
    Account* responder
    uint64_t expires_ms
    uint64_t timeout_ms
    uint32_t reply_size
    bint has_many_responses


cdef struct RequestList:
    HashLink by_client  # The hash is the client's id.
    Request* oldest
    Request* newest
    size_t size  # in bytes


cdef struct Requests:
    pthread_mutex_t mutex
    HashTable by_token
    HashTable by_client
    RequestList all


cdef size_t add_request(
    Requests* requests, Request wanted, uint32_t client, Span reply, Buffer* new_reply
) noexcept nogil
cdef Account* find_request(
    Requests* requests, Account* responder, Span subject, uint64_t now_ms, Use use, Buffer* reply
) noexcept nogil
cdef bint expire_requests(Requests* requests, uint64_t now_ms) noexcept nogil
