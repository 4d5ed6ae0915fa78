"""The parser and the sublist, called from Python with no connection."""

cimport cython
from libc.string cimport memset

from subduct.core.base.span cimport SLACK, bytes_of, span_of
from subduct.core.protocol.message cimport Message
from subduct.core.protocol.parser cimport (
    CONNECT, ERR, INFO, PUB, SUB, UNSUB, Grammar, Operation, Verb, best_skip_word, parse,
    parse_pub_fast, skip_word_fn
)
from subduct.core.protocol.subjects cimport is_valid_subject
from subduct.core.router.accounts cimport Account
from subduct.core.router.router cimport (
    Router, router_claim, router_insert, router_remove, router_set_limit
)
from subduct.core.router.routing cimport named_account
from subduct.core.sublist.match cimport Match
from subduct.core.sublist.sublist cimport (
    SublistView, sublist_match, view_close, view_open, view_sweep
)
from subduct.core.sublist.subscription cimport (
    Subscription, framing_of, subscription_new, subscription_release
)


def parse_first_fast(bytes data, bytes beyond=b"", *, vectors=True, headers=True, route=False):
    """As ``parse_first`` for a PUB, with no verb; or None if the fast parser declines.

    The data is followed in memory by ``beyond``, which must make no difference.
    """
    cdef bytes padded = data + beyond.ljust(SLACK)
    cdef const char* at = padded
    cdef Message found
    cdef skip_word_fn skip = best_skip_word() if vectors else NULL
    cdef Grammar grammar = Grammar(4096, 1 << 20, headers, route)
    cdef const char* end = parse_pub_fast(at, at + len(data), grammar, skip, &found)
    if end:
        subject, reply = bytes_of(found.subject), bytes_of(found.reply)
        return end - at, (subject, reply, found.header_size, bytes_of(found.payload))


def parse_first(bytes data, *, max_line=4096, max_payload=1 << 20, headers=True, route=False):
    """The first operation in ``data``, as its verb, its size and its arguments."""
    cdef Grammar grammar = Grammar(max_line, max_payload, headers, route)
    cdef Operation found
    memset(&found, 0, sizeof(found))
    cdef Verb verb = parse(span_of(data), &grammar, &found)
    cdef Message* message = &found.message
    arguments = ()
    if verb == PUB:
        arguments = (
            bytes_of(message.subject),
            bytes_of(message.reply),
            message.header_size,
            bytes_of(message.payload),
            *bytes_of(found.queue).split(),
        )
    elif verb == SUB:
        arguments = bytes_of(message.subject), bytes_of(found.queue), bytes_of(found.sid)
        arguments += (found.number,) if route else ()
    elif verb == UNSUB:
        arguments = bytes_of(found.sid), found.number
    elif verb in (CONNECT, INFO, ERR):
        arguments = (bytes_of(message.payload),)
    return verb, found.size, arguments


cdef list serials(Match* match, size_t start, size_t end):
    """Leaves out the members that have left a large group."""
    return [each.serial for each in match.subscriptions[start:end] if not each.claimed]


@cython.no_gc_clear  # The router must outlast the view.
cdef class SublistProbe:
    cdef Router router
    cdef SublistView view
    cdef dict by_serial

    def __cinit__(self, Router router not None):
        self.router = router
        view_open(&self.view, &router.state.sublist)
        self.by_serial = {}

    def __dealloc__(self):
        if self.view.shared:
            view_close(&self.view)

    @property
    def lookups(self):
        return self.view.lookups

    def subscribe(
        self, bytes subject, bytes queue=b"", *, client=0, sid=None, features=0, since_ns=0,
        needs_checks=False, limit=0, str account="$G"
    ):
        if not is_valid_subject(span_of(subject), True):
            raise ValueError(f"invalid subject {subject!r}")
        number = self.router.account_number(account)
        cdef Subscription* made = subscription_new(
            span_of(subject), span_of(queue), span_of(b""), True, 0
        )
        made.client, made.offloadable, framing_of(made).sid = client, sid is not None, sid or 0
        made.features, made.since_ns, made.needs_checks = features, since_ns, needs_checks
        made.account = number
        if limit:
            router_set_limit(self.router.state, made, limit)
        with nogil:
            router_insert(self.router.state, made)
        self.by_serial[made.serial] = <size_t>made
        return made.serial

    def unsubscribe(self, serial):
        cdef Subscription* subscription = <Subscription*><size_t>self.by_serial.pop(serial)
        with nogil:
            router_remove(self.router.state, subscription)
        subscription_release(subscription)

    def set_limit(self, serial, limit):
        router_set_limit(self.router.state, <Subscription*><size_t>self.by_serial[serial], limit)

    def claim(self, serial):
        return router_claim(self.router.state, <Subscription*><size_t>self.by_serial[serial], 1)

    def sweep(self):
        view_sweep(&self.view)

    def match(self, bytes subject, str account="$G"):
        if not subject:
            raise ValueError("the subject is empty")
        cdef Account* found = named_account(self.router.state, account)
        cdef Match* match = sublist_match(&self.view, &found.space, span_of(subject))
        groups = [match.groups[index] for index in range(match.group_count)]
        members = [serials(match, group["start"], group["local_end"]) for group in groups]
        return serials(match, 0, match.plain_count), [each for each in members if each]
