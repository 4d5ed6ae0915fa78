"""Turns a ``policy.Routing`` into what the workers read.

A service import or a mapping becomes a *forwarder*: a subscription of no client's, whose messages
are published again under another subject. So a lookup finds it, and the caches keep it, at no cost
to other subjects. Stream imports are only listed here, and shard/shadows applies them.
"""

from libc.string cimport memset

from subduct.core.base.buffer cimport Buffer, buffer_append, buffer_free, buffer_push
from subduct.core.base.intrinsics cimport atomic_get_pointer, atomic_set, atomic_set_pointer
from subduct.core.base.lock cimport begin_writing, end_writing
from subduct.core.base.span cimport Span, put, span, span_of
from subduct.core.protocol.subjects cimport is_valid_subject
from subduct.core.router.accounts cimport (
    MAX_ACCOUNTS, REPLY_PREFIX_BYTES, Forwarder, StreamImport, Target, find_account, forwarder_of,
    name_of
)
from subduct.core.router.state cimport insert_everywhere, remove_everywhere
from subduct.core.sublist.subscription cimport (
    MAPPING, RESPONSES, SERVICE, Subscription, SubscriptionKind, subscription_new,
    subscription_release
)

import json

from subduct.core.transforms import compile_transform, encoded, invert

cdef enum:
    RESPONSE_TIMEOUT_MS = 120_000  # for the answer to a response that has a reply subject


cdef Account* named_account(RouterState* router, str name) except NULL:
    cdef bytes text = encoded(name)
    if text.split() != [text]:
        raise ValueError(f"{name!r} is no name for an account")
    cdef Account* account = find_account(&router.accounts, span_of(text), MAX_ACCOUNTS)
    if not account:
        raise ValueError("there have been too many accounts since the start")
    return account


cdef Subscription* new_forwarder(
    Account* account, SubscriptionKind kind, Span pattern, Forwarder rule, Span rest
) noexcept nogil:
    cdef Span none = span(NULL, 0)
    cdef Subscription* made = subscription_new(pattern, none, none, False, sizeof(rule) + rest.size)
    made.kind, made.account = kind, account.space.number
    forwarder_of(made)[0] = rule
    put(<char*>(forwarder_of(made) + 1), rest)
    return made


cdef bytes pattern_of(str subject):
    cdef bytes text = encoded(subject)
    if not (text and is_valid_subject(span_of(text), True)):
        raise ValueError(f"{subject!r} is no subject")
    return text


cdef bytes pack_target(str source, str destination, percent):
    cdef bytes steps = compile_transform(source, destination)
    cdef Target target = Target(percent, len(steps))
    return (<char*>&target)[:sizeof(target)] + steps


cdef bytes pack_import(RouterState* router, each):
    local, inverse = invert(each.subject, each.destination)
    parts = [
        pattern_of(local),
        compile_transform(local, inverse),
        compile_transform(each.subject, each.destination),
    ]
    cdef StreamImport record
    memset(&record, 0, sizeof(record))
    record.exporter = named_account(router, each.account)
    record.pattern_size, record.to_exporter_size, record.to_importer_size = map(len, parts)
    return (<char*>&record)[:sizeof(record)] + b"".join(parts)


cdef list plan_forwarders(RouterState* router, Account* account, routing):
    """Each as its kind, its pattern, its `Forwarder` in bytes, and what follows that."""
    name = name_of(account).at[:account.name_size].decode(errors="replace")
    header = b'Nats-Request-Info: {"acc":%b' % json.dumps(name).encode()
    cdef Forwarder rule
    plans = []
    for each in routing.services:
        timeout_ms, has_many = int(each.response_timeout_s * 1000), each.response != "singleton"
        exporter = named_account(router, each.account)
        rule = Forwarder(exporter, timeout_ms, has_many, len(header), 1, each.names_client)
        rest = header + pack_target(each.subject, each.destination, 100)
        plans.append((SERVICE, pattern_of(each.subject), (<char*>&rule)[:sizeof(rule)], rest))
    for each in routing.mappings:
        rule = Forwarder(account, 0, False, 0, len(each.destinations), False)
        rest = b"".join([pack_target(each.subject, to, share) for to, share in each.destinations])
        plans.append((MAPPING, pattern_of(each.subject), (<char*>&rule)[:sizeof(rule)], rest))
    return plans


cdef void swap_routing(
    RouterState* router, Account* account, Buffer forwarders, Buffer imports
) noexcept nogil:
    """No message meets a mixture. The kernel's table has the new ones before it loses the old."""
    cdef Subscription* each
    begin_writing(&router.lock)
    for each in (<Subscription**>forwarders.data)[:forwarders.size // sizeof(each)]:
        insert_everywhere(router, each)
    for each in (<Subscription**>account.forwarders.data)[:account.forwarders.size // sizeof(each)]:
        remove_everywhere(router, each)
        subscription_release(each)
    buffer_free(&account.forwarders)
    buffer_free(&account.imports)
    account.forwarders, account.imports = forwarders, imports
    atomic_set(&account.has_imports, imports.size != 0)
    end_writing(&router.lock)


cdef set_routing(RouterState* router, Account* account, routing):
    """Raises ValueError before it changes anything."""
    cdef bytes pattern, rule, rest
    cdef bytes packed = b"".join([pack_import(router, each) for each in routing.streams])
    cdef Buffer imports = Buffer(NULL, 0, 0), forwarders = Buffer(NULL, 0, 0)
    cdef Subscription* made
    for kind, pattern, rule, rest in plan_forwarders(router, account, routing):
        made = new_forwarder(
            account, kind, span_of(pattern), (<Forwarder*><char*>rule)[0], span_of(rest)
        )
        buffer_push(&forwarders, &made, sizeof(made))
    if packed:
        buffer_append(&imports, span_of(packed))
    with nogil:
        swap_routing(router, account, forwarders, imports)


cdef void clear_routing(RouterState* router, Account* account) noexcept nogil:
    """For the router's end."""
    swap_routing(router, account, Buffer(NULL, 0, 0), Buffer(NULL, 0, 0))
    if account.responses:
        remove_everywhere(router, account.responses)
        subscription_release(account.responses)


cdef void await_responses(RouterState* router, Account* responder) noexcept nogil:
    """Subscribes to the account's reply prefix, here and on the other nodes, the first time."""
    cdef char[REPLY_PREFIX_BYTES + 1] pattern
    cdef Subscription* made
    if atomic_get_pointer(<void**>&responder.responses):
        return
    put(put(pattern, span(responder.reply_prefix, REPLY_PREFIX_BYTES)), span(b">", 1))
    begin_writing(&router.lock)
    if not responder.responses:
        made = new_forwarder(
            responder,
            RESPONSES,
            span(pattern, sizeof(pattern)),
            Forwarder(responder, RESPONSE_TIMEOUT_MS, False, 0, 0, False),
            span(NULL, 0),
        )
        insert_everywhere(router, made)
        atomic_set_pointer(<void**>&responder.responses, made)
    end_writing(&router.lock)
