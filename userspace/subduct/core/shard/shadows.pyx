"""Gives a subscription the shadows that its account's stream imports call for."""

from libc.string cimport memcpy

from subduct.core.base.buffer cimport Buffer, buffer_free, buffer_push, buffer_span
from subduct.core.base.hash_table cimport table_add, table_remove
from subduct.core.base.intrinsics cimport atomic_add, atomic_add64, atomic_set_pointer
from subduct.core.base.linux cimport pthread_mutex_lock, pthread_mutex_unlock
from subduct.core.base.span cimport Span, equal, put, span
from subduct.core.protocol.transform cimport intersect, transform_subject
from subduct.core.router.accounts cimport StreamImport
from subduct.core.router.offload cimport kernel_bytes, kernel_delivered
from subduct.core.router.router cimport (
    router_insert, router_remove, router_set_checks, router_withdraw
)
from subduct.core.shard.state cimport exact_time_ns
from subduct.core.sublist.subscription cimport (
    SHADOW, Shadow, close_claims, framing_of, queue_of, renaming_of, sid_of, subject_of,
    subscription_new, subscription_release
)


cdef inline bint needs_checks(const Subscription* parent) noexcept nogil:
    """The kernel shares an UNSUB count with one receiver only."""
    return parent.needs_checks or parent.limit


cdef Subscription* new_shadow(
    Shard* shard, Subscription* parent, StreamImport* imported, Span subject, Span renaming
) noexcept nogil:
    """One that renames its messages is served by userspace, and by TCP."""
    cdef Subscription* made = subscription_new(
        subject,
        queue_of(parent),
        sid_of(parent),
        parent.by_datagram and not renaming.size,
        sizeof(Shadow) + renaming.size,
    )
    made.kind, made.account = SHADOW, imported.exporter.space.number
    shadow_of(made)[0] = Shadow(parent, renaming.size)
    put(<char*>(shadow_of(made) + 1), renaming)
    atomic_add(&parent.references, 1)
    atomic_add(&parent.backlog.references, 1)
    made.connection, made.client, made.worker = parent.connection, parent.client, parent.worker
    made.backlog, made.since_ns = parent.backlog, exact_time_ns(shard)
    made.needs_checks, made.filter = needs_checks(parent), parent.filter
    if not renaming.size:
        made.is_early = parent.is_early
        made.offloadable, made.features = parent.offloadable, parent.features
    if made.by_datagram:
        framing_of(made).sid = framing_of(parent).sid
    return made


cdef Buffer wanted_shadows(Shard* shard, Connection* client, Subscription* parent) noexcept nogil:
    """A list of new ones, which are in no sublist yet."""
    cdef Buffer wanted = Buffer(NULL, 0, 0), local = wanted, remote = wanted
    cdef Buffer* imports = &client.account.imports
    cdef StreamImport imported
    cdef Span pattern, to_exporter, to_importer
    cdef Subscription* made
    cdef size_t at = 0
    pthread_mutex_lock(&shard.router.lock.mutex)
    while at < imports.size:
        memcpy(&imported, imports.data + at, sizeof(imported))
        pattern = span(imports.data + at + sizeof(imported), imported.pattern_size)
        to_exporter = span(pattern.at + pattern.size, imported.to_exporter_size)
        to_importer = span(to_exporter.at + to_exporter.size, imported.to_importer_size)
        at = to_importer.at + to_importer.size - imports.data
        local.size = remote.size = 0
        if intersect(subject_of(parent), pattern, &local):
            transform_subject(to_exporter, buffer_span(&local), 0, &remote)
            made = new_shadow(shard, parent, &imported, buffer_span(&remote), to_importer)
            buffer_push(&wanted, &made, sizeof(made))
    pthread_mutex_unlock(&shard.router.lock.mutex)
    buffer_free(&local)
    buffer_free(&remote)
    return wanted


cdef inline bint is_same(const Subscription* one, const Subscription* other) noexcept nogil:
    return (
        one.account == other.account
        and equal(subject_of(one), subject_of(other))
        and equal(renaming_of(one), renaming_of(other))
    )


cdef void count_as_parents(Shard* shard, Subscription* shadow) noexcept nogil:
    """Takes the shadow from the kernel. Its `delivered` is what its parent has counted of it."""
    cdef Subscription* parent = shadow_of(shadow).parent
    if shadow.offloadable or shadow.is_early:
        router_withdraw(shard.router, shadow)
    cdef uint64_t more = kernel_delivered(&shard.router.offload, shadow) - shadow.delivered
    shadow.delivered += more
    parent.delivered += more
    if parent.queue_size:
        atomic_add64(&parent.claimed, more)
        parent.arrived += more


cdef void end_shadow(Shard* shard, Connection* client, Subscription* shadow) noexcept nogil:
    count_as_parents(shard, shadow)
    client.traffic.messages_out += shadow.delivered
    client.traffic.bytes_out += kernel_bytes(&shard.router.offload, shadow)
    close_claims(shadow)
    table_remove(&client.shadows, &shadow.by_sid)
    shadow.connection = NULL
    atomic_set_pointer(&shadow.filter, NULL)
    router_remove(shard.router, shadow)
    subscription_release(shadow)


cdef void keep_only(
    Shard* shard, Connection* client, Subscription* parent, Subscription** wanted, size_t count
) noexcept nogil:
    """Ends the shadows that are not wanted. A wanted one that is there already becomes NULL."""
    cdef Subscription* shadow = next_shadow(client, parent, NULL)
    cdef Subscription* following
    cdef size_t index
    while shadow:
        following, index = next_shadow(client, parent, shadow), 0
        while index < count and not (wanted[index] != NULL and is_same(shadow, wanted[index])):
            index += 1
        if index < count:
            subscription_release(wanted[index])
            wanted[index] = NULL
        else:
            end_shadow(shard, client, shadow)
        shadow = following


cdef void update_shadows(Shard* shard, Connection* client, Subscription* parent) noexcept nogil:
    """One that is still wanted stays as it is, so a reload costs it no message."""
    cdef Buffer listed = wanted_shadows(shard, client, parent)
    cdef Subscription** wanted = <Subscription**>listed.data
    cdef Subscription* each
    keep_only(shard, client, parent, wanted, listed.size // sizeof(each))
    for each in wanted[:listed.size // sizeof(each)]:
        if each:
            table_add(&client.shadows, &each.by_sid, parent.by_sid.hash)
            router_insert(shard.router, each)
    buffer_free(&listed)


cdef void end_shadows(Shard* shard, Connection* client, Subscription* parent) noexcept nogil:
    keep_only(shard, client, parent, NULL, 0)


cdef void recheck_shadows(Shard* shard, Connection* client, Subscription* parent) noexcept nogil:
    """Follows a change of the client's permissions."""
    cdef Subscription* shadow = next_shadow(client, parent, NULL)
    while shadow:
        atomic_set_pointer(&shadow.filter, parent.filter)
        shadow.since_ns = max(shadow.since_ns, parent.since_ns)
        router_set_checks(shard.router, shadow, needs_checks(parent))
        shadow = next_shadow(client, parent, shadow)


cdef void withdraw_shadows(Shard* shard, Connection* client, Subscription* parent) noexcept nogil:
    """Comes before the parent gets an UNSUB count, toward which their messages go."""
    cdef Subscription* shadow = next_shadow(client, parent, NULL)
    while shadow:
        count_as_parents(shard, shadow)
        shadow = next_shadow(client, parent, shadow)


cdef uint64_t delivered_by_shadows(
    Shard* shard, Connection* client, Subscription* parent
) noexcept nogil:
    """What the kernel has delivered, and the parent has yet to count."""
    cdef Subscription* shadow = next_shadow(client, parent, NULL)
    cdef uint64_t total = 0
    while shadow:
        total += kernel_delivered(&shard.router.offload, shadow) - shadow.delivered
        shadow = next_shadow(client, parent, shadow)
    return total
