"""Gives a request a reply subject of the service's own account, which ends in a random token."""

from libc.stdlib cimport free

from subduct.core.base.buffer cimport buffer_append, buffer_push
from subduct.core.base.hash_table cimport table_add, table_chain, table_remove
from subduct.core.base.intrinsics cimport allocate
from subduct.core.base.linux cimport pthread_mutex_lock, pthread_mutex_unlock
from subduct.core.base.span cimport equal, put, span
from subduct.core.router.accounts cimport REPLY_PREFIX_BYTES, put_base32

cdef enum:
    # Beyond these, the oldest are forgotten: the client's own, or else anybody's.
    MAX_CLIENT_BYTES = 16 << 20
    MAX_BYTES = 256 << 20
    TOKEN_BYTES = 13  # of five bits each


cdef inline HashLink* with_hash(const HashTable* table, uint64_t hash) noexcept nogil:
    cdef HashLink* link = table_chain(table, hash)
    while link and link.hash != hash:
        link = link.next
    return link


cdef void append(RequestList* listed, Order order, Request* request) noexcept nogil:
    request.older[<int>order], request.newer[<int>order] = listed.newest, NULL
    if listed.newest:
        listed.newest.newer[<int>order] = request
    else:
        listed.oldest = request
    listed.newest = request
    listed.size += sizeof(Request) + request.reply_size


cdef void unlink(RequestList* listed, Order order, Request* request) noexcept nogil:
    cdef Request* older = request.older[<int>order]
    cdef Request* newer = request.newer[<int>order]
    if older:
        older.newer[<int>order] = newer
    else:
        listed.oldest = newer
    if newer:
        newer.older[<int>order] = older
    else:
        listed.newest = older
    listed.size -= sizeof(Request) + request.reply_size


cdef void drop(Requests* requests, Request* request) noexcept nogil:
    unlink(&requests.all, OF_ALL, request)
    unlink(request.of_client, OF_CLIENT, request)
    if not request.of_client.oldest:
        table_remove(&requests.by_client, &request.of_client.by_client)
        free(request.of_client)
    table_remove(&requests.by_token, &request.by_token)
    free(request)


cdef size_t add_request(
    Requests* requests, Request wanted, uint32_t client, Span reply, Buffer* new_reply
) noexcept nogil:
    """Appends the subject on which to answer. Returns how many others were forgotten for it."""
    cdef Request* request = <Request*>allocate(sizeof(Request) + reply.size)
    cdef char[TOKEN_BYTES] token
    cdef size_t forgotten = 0
    request[0] = wanted
    request.reply_size = reply.size
    put(<char*>(request + 1), reply)
    put_base32(token, wanted.by_token.hash, TOKEN_BYTES)
    buffer_push(new_reply, wanted.responder.reply_prefix, REPLY_PREFIX_BYTES)
    buffer_push(new_reply, token, TOKEN_BYTES)
    pthread_mutex_lock(&requests.mutex)
    cdef RequestList* own = <RequestList*>with_hash(&requests.by_client, client)
    if not own:
        own = <RequestList*>allocate(sizeof(RequestList))
        table_add(&requests.by_client, &own.by_client, client)
    request.of_client = own
    append(own, OF_CLIENT, request)
    append(&requests.all, OF_ALL, request)
    table_add(&requests.by_token, &request.by_token, wanted.by_token.hash)
    while own.oldest != request and (own.size > MAX_CLIENT_BYTES or requests.all.size > MAX_BYTES):
        drop(requests, own.oldest)
        forgotten += 1
    while requests.all.oldest != request and requests.all.size > MAX_BYTES:
        drop(requests, requests.all.oldest)
        forgotten += 1
    pthread_mutex_unlock(&requests.mutex)
    return forgotten


cdef Request* request_for(Requests* requests, Span subject) noexcept nogil:
    cdef char[TOKEN_BYTES] expected
    cdef uint64_t digit, token = 0
    cdef size_t at
    if subject.size != REPLY_PREFIX_BYTES + TOKEN_BYTES:
        return NULL
    cdef Span text = span(subject.at + REPLY_PREFIX_BYTES, TOKEN_BYTES)
    for at in range(TOKEN_BYTES):
        digit = text.at[at] - (c'0' if text.at[at] <= c'9' else c'A' - 10)
        token |= (digit & 31) << 5 * at
    put_base32(expected, token, TOKEN_BYTES)
    if not equal(text, span(expected, TOKEN_BYTES)):
        return NULL
    return <Request*>with_hash(&requests.by_token, token)


cdef Account* find_request(
    Requests* requests, Account* responder, Span subject, uint64_t now_ms, Use use, Buffer* reply
) noexcept nogil:
    """Returns the account that awaits an answer on this subject, and appends its own subject."""
    cdef Account* requester = NULL
    pthread_mutex_lock(&requests.mutex)
    cdef Request* request = request_for(requests, subject)
    if request and request.responder == responder and now_ms < request.expires_ms:
        requester = request.requester
        buffer_append(reply, span(<char*>(request + 1), request.reply_size))
        if use == ANSWER and request.has_many_responses:
            request.expires_ms = now_ms + request.timeout_ms
            unlink(&requests.all, OF_ALL, request)
            append(&requests.all, OF_ALL, request)
        elif use != LOOK:
            drop(requests, request)
    pthread_mutex_unlock(&requests.mutex)
    return requester


cdef bint expire_requests(Requests* requests, uint64_t now_ms) noexcept nogil:
    """Frees the oldest, up to the first that is still open. Returns whether any are left."""
    pthread_mutex_lock(&requests.mutex)
    while requests.all.oldest and requests.all.oldest.expires_ms <= now_ms:
        drop(requests, requests.all.oldest)
    cdef bint has_any = requests.all.oldest != NULL
    pthread_mutex_unlock(&requests.mutex)
    return has_any
