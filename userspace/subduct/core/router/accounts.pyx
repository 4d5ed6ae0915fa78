"""Finds accounts by name, and remembers where the answers to requests between them are to go.

Such a request gets a reply subject of the service's own account, which ends in a random token.
"""

from libc.stdlib cimport free
from libc.string cimport memcpy

from subduct.core.base.buffer cimport buffer_append, buffer_free, buffer_push
from subduct.core.base.hash_table cimport table_add, table_chain, table_remove
from subduct.core.base.intrinsics cimport allocate
from subduct.core.base.linux cimport pthread_mutex_init, pthread_mutex_lock, pthread_mutex_unlock
from subduct.core.base.span cimport SLACK, equal, hash_of, put, put_word
from subduct.core.sublist.sublist cimport space_free, space_init

cdef enum:
    MAX_REQUEST_BYTES = 16 << 20  # of one account's open requests. The oldest are forgotten first.
    TOKEN_BYTES = 13  # of five bits each

cdef const char* DIGITS = b"0123456789ABCDEFGHIJKLMNOPQRSTUV"


cdef void accounts_init(Accounts* accounts, uint64_t seed) noexcept nogil:
    pthread_mutex_init(&accounts.mutex, NULL)
    accounts.seed = seed
    find_account(accounts, span(b"$G", 2), True)


cdef void accounts_free(Accounts* accounts) noexcept nogil:
    """Every subscription must have been removed."""
    cdef Account* account
    for account in accounts.by_number[:accounts.by_name.count]:
        while account.oldest:
            drop_request(accounts, account.oldest)
    for account in accounts.by_number[:accounts.by_name.count]:
        table_remove(&accounts.by_name, &account.by_name)
        space_free(&account.space)
        buffer_free(&account.imports)
        buffer_free(&account.forwarders)
        free(account)


cdef void put_digits(char* to, uint64_t number, size_t count) noexcept nogil:
    cdef size_t at
    for at in range(count):
        to[at] = DIGITS[number >> 5 * at & 31]


cdef Account* find_account(Accounts* accounts, Span name, bint may_add) noexcept nogil:
    """NULL if there is none, and it may not be added, or there is no room for it."""
    cdef uint64_t hash = hash_of(name, accounts.seed)
    pthread_mutex_lock(&accounts.mutex)
    cdef Account* account = <Account*>table_chain(&accounts.by_name, hash)
    while account and not equal(name, name_of(account)):
        account = <Account*>account.by_name.next
    if not account and may_add and accounts.by_name.count < MAX_ACCOUNTS:
        account = <Account*>allocate(sizeof(Account) + name.size + 1 + SLACK)
        account.name_size = name.size
        put_word(<char*>(account + 1), name)
        memcpy(account.reply_prefix, b"_R_.", 4)
        put_digits(account.reply_prefix + 4, hash >> 32, 6)
        account.reply_prefix[REPLY_PREFIX_BYTES - 1] = c'.'
        space_init(&account.space, accounts.by_name.count)
        accounts.by_number[account.space.number] = account
        table_add(&accounts.by_name, &account.by_name, hash)
    pthread_mutex_unlock(&accounts.mutex)
    return account


cdef Span pick_target(const Subscription* forwarder, uint32_t* percent) noexcept nogil:
    """The transform whose share has this percent, from 0, and then where the next share begins.

    Beyond the last share, its place is NULL.
    """
    cdef const Forwarder* rule = forwarder_of(forwarder)
    cdef const char* at = header_line_of(rule).at + rule.header_size
    cdef uint32_t end = 0
    cdef Target target
    for _ in range(rule.target_count):
        memcpy(&target, at, sizeof(target))
        end += target.percent
        if percent[0] < end:
            percent[0] = end
            return span(at + sizeof(target), target.transform_size)
        at += sizeof(target) + target.transform_size
    percent[0] = 100
    return span(NULL, 0)


cdef void drop_request(Accounts* accounts, Request* request) noexcept nogil:
    cdef Account* requester = request.requester
    if request.older:
        request.older.newer = request.newer
    else:
        requester.oldest = request.newer
    if request.newer:
        request.newer.older = request.older
    else:
        requester.newest = request.older
    requester.request_bytes -= sizeof(Request) + request.reply_size
    table_remove(&accounts.requests, &request.by_token)
    free(request)


cdef size_t add_request(
    Accounts* accounts, Request wanted, Span reply, uint64_t now_ms, Buffer* new_reply
) noexcept nogil:
    """Appends the subject on which to answer. Returns how many were forgotten before their time."""
    cdef Request* request = <Request*>allocate(sizeof(Request) + reply.size)
    cdef Account* requester = wanted.requester
    cdef char[TOKEN_BYTES] token
    cdef size_t forgotten = 0
    request[0] = wanted
    request.expires_ms, request.reply_size = now_ms + wanted.timeout_ms, reply.size
    put(<char*>(request + 1), reply)
    put_digits(token, wanted.by_token.hash, TOKEN_BYTES)
    buffer_push(new_reply, wanted.responder.reply_prefix, REPLY_PREFIX_BYTES)
    buffer_push(new_reply, token, TOKEN_BYTES)
    pthread_mutex_lock(&accounts.mutex)
    while requester.oldest and (
        requester.oldest.expires_ms <= now_ms or requester.request_bytes > MAX_REQUEST_BYTES
    ):
        forgotten += requester.oldest.expires_ms > now_ms
        drop_request(accounts, requester.oldest)
    request.older, request.newer = requester.newest, NULL
    if requester.newest:
        requester.newest.newer = request
    else:
        requester.oldest = request
    requester.newest = request
    requester.request_bytes += sizeof(Request) + reply.size
    table_add(&accounts.requests, &request.by_token, wanted.by_token.hash)
    pthread_mutex_unlock(&accounts.mutex)
    return forgotten


cdef Request* request_for(Accounts* accounts, Span subject) noexcept nogil:
    cdef char[TOKEN_BYTES] expected
    cdef uint64_t digit, token = 0
    cdef size_t at
    if subject.size != REPLY_PREFIX_BYTES + TOKEN_BYTES:
        return NULL
    cdef Span text = span(subject.at + REPLY_PREFIX_BYTES, TOKEN_BYTES)
    for at in range(TOKEN_BYTES):
        digit = text.at[at] - (c'0' if text.at[at] <= c'9' else c'A' - 10)
        token |= (digit & 31) << 5 * at
    put_digits(expected, token, TOKEN_BYTES)
    cdef HashLink* link = table_chain(&accounts.requests, token)
    while link and link.hash != token:
        link = link.next
    return <Request*>link if equal(text, span(expected, TOKEN_BYTES)) else NULL


cdef Account* find_request(
    Accounts* accounts, Account* responder, Span subject, uint64_t now_ms, Buffer* reply
) noexcept nogil:
    """Returns the account that awaits an answer on this subject, and appends its own subject."""
    cdef Account* requester = NULL
    pthread_mutex_lock(&accounts.mutex)
    cdef Request* request = request_for(accounts, subject)
    if request and request.responder == responder and now_ms < request.expires_ms:
        requester = request.requester
        buffer_append(reply, span(<char*>(request + 1), request.reply_size))
    pthread_mutex_unlock(&accounts.mutex)
    return requester


cdef void note_response(
    Accounts* accounts, Span subject, bint is_last, uint64_t now_ms
) noexcept nogil:
    pthread_mutex_lock(&accounts.mutex)
    cdef Request* request = request_for(accounts, subject)
    if request and (is_last or not request.has_many_responses):
        drop_request(accounts, request)
    elif request:
        request.expires_ms = now_ms + request.timeout_ms
    pthread_mutex_unlock(&accounts.mutex)
