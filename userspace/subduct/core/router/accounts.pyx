"""Finds accounts by name, and a forwarder's targets by their shares."""

from libc.stdlib cimport free
from libc.string cimport memcpy

from subduct.core.base.buffer cimport buffer_free
from subduct.core.base.hash_table cimport table_add, table_chain, table_remove
from subduct.core.base.intrinsics cimport allocate
from subduct.core.base.linux cimport pthread_mutex_init, pthread_mutex_lock, pthread_mutex_unlock
from subduct.core.base.span cimport SLACK, equal, hash_of, put_word
from subduct.core.sublist.sublist cimport space_free, space_init

cdef const char* DIGITS = b"0123456789ABCDEFGHIJKLMNOPQRSTUV"


cdef void accounts_init(Accounts* accounts, uint64_t seed) noexcept nogil:
    pthread_mutex_init(&accounts.mutex, NULL)
    accounts.seed = seed
    find_account(accounts, span(b"$G", 2), MAX_ACCOUNTS)


cdef void accounts_free(Accounts* accounts) noexcept nogil:
    """Every subscription must have been removed."""
    cdef Account* account
    for account in accounts.by_number[:accounts.by_name.count]:
        table_remove(&accounts.by_name, &account.by_name)
        space_free(&account.space)
        buffer_free(&account.imports)
        buffer_free(&account.forwarders)
        free(account)


cdef void put_base32(char* to, uint64_t number, size_t count) noexcept nogil:
    cdef size_t at
    for at in range(count):
        to[at] = DIGITS[number >> 5 * at & 31]


cdef Account* find_account(Accounts* accounts, Span name, size_t max_accounts) noexcept nogil:
    """Adds it if there are fewer than `max_accounts`. Otherwise NULL, if there is none."""
    cdef uint64_t hash = hash_of(name, accounts.seed)
    pthread_mutex_lock(&accounts.mutex)
    cdef Account* account = <Account*>table_chain(&accounts.by_name, hash)
    while account and not equal(name, name_of(account)):
        account = <Account*>account.by_name.next
    if not account and accounts.by_name.count < max_accounts:
        account = <Account*>allocate(sizeof(Account) + name.size + 1 + SLACK)
        account.name_size = name.size
        put_word(<char*>(account + 1), name)
        memcpy(account.reply_prefix, b"_R_.", 4)
        put_base32(account.reply_prefix + 4, hash >> 32, 6)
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
