"""A worker packs its connections' statistics, and the control plane reads as many as it needs."""

from libc.stdint cimport uint32_t, uint64_t
from libc.stdlib cimport free, qsort
from libc.string cimport memcpy, memset

from subduct.core.base.buffer cimport buffer_append, buffer_push
from subduct.core.base.hash_table cimport HashLink, HashTable, table_list
from subduct.core.base.intrinsics cimport atomic_get64
from subduct.core.base.output cimport output_size
from subduct.core.base.sort cimport compare
from subduct.core.base.span cimport span
from subduct.core.router.offload cimport (
    Offload, kernel_bytes, kernel_delivered, read_counter, session_counter, total_delivered
)
from subduct.core.shard.shadows cimport delivered_by_shadows
from subduct.core.shard.state cimport Traffic
from subduct.core.sublist.subscription cimport Subscription, sid_of

from subduct.core.events import ConnectionStats, SubscriptionStats

cdef enum:
    SHORT_LISTING_BYTES = 4 << 10  # Thousands of them are kept, of clients that have closed.


cdef struct Summary:  # `listing_size` bytes of entries follow it.
    uint32_t client
    uint32_t subscriptions
    Traffic traffic
    uint64_t pending
    uint64_t active_ms
    uint64_t listing_size


cdef struct Entry:  # The sid, a space, the subject and the queue follow it.
    uint64_t delivered
    uint64_t limit
    uint32_t sid_size
    uint32_t subject_size
    uint32_t queue_size


cdef int busiest_first(const void* left, const void* right) noexcept nogil:
    return compare((<Subscription**>right)[0].delivered, (<Subscription**>left)[0].delivered)


cdef void list_one(Shard* shard, Subscription* each, Buffer* into) noexcept nogil:
    cdef uint64_t delivered = total_delivered(&shard.router.offload, each)
    delivered += delivered_by_shadows(shard, <Connection*>each.connection, each)
    cdef Entry entry = Entry(
        delivered, each.limit, each.sid_size, each.subject_size, each.queue_size
    )
    cdef size_t text_size = each.sid_size + 1 + each.subject_size + each.queue_size
    buffer_push(into, &entry, sizeof(entry))
    buffer_append(into, span(sid_of(each).at, text_size))


cdef void add_kernel_output(Offload* offload, HashTable* table, Traffic* traffic) noexcept nogil:
    cdef Subscription** listed = <Subscription**>table_list(table)
    cdef Subscription* each
    for each in listed[:table.count]:
        traffic.messages_out += kernel_delivered(offload, each)
        traffic.bytes_out += kernel_bytes(offload, each)
    free(listed)


cdef void snapshot_connection(
    Shard* shard, Connection* connection, size_t max_listed, Buffer* into
) noexcept nogil:
    """Counts what the kernel forwarded too. Lists the busiest subscriptions."""
    cdef Offload* offload = &shard.router.offload
    cdef size_t index, start = into.size, count = connection.subscriptions.count
    cdef Summary summary = Summary(
        connection.client,
        count,
        connection.traffic,
        output_size(&connection.output),
        connection.life.active_ms,
        0,
    )
    cdef Subscription** subscriptions = NULL
    cdef session_counter counted
    if max_listed:
        subscriptions = <Subscription**>table_list(&connection.subscriptions)
    if connection.session:
        counted = read_counter(offload, connection.session.counter_slot)
        summary.traffic.messages_in += counted.messages
        summary.traffic.bytes_in += counted.bytes
    if connection.cut_through:
        summary.traffic.messages_in += atomic_get64(&connection.cut_through.stream.messages_in)
        summary.traffic.bytes_in += atomic_get64(&connection.cut_through.stream.bytes_in)
    if connection.session != NULL or connection.cut_through != NULL:
        add_kernel_output(offload, &connection.subscriptions, &summary.traffic)
        add_kernel_output(offload, &connection.shadows, &summary.traffic)
    if count > max_listed > 0:
        qsort(subscriptions, count, sizeof(Subscription*), busiest_first)
    buffer_push(into, &summary, sizeof(summary))
    for index in range(min(count, max_listed)):
        list_one(shard, subscriptions[index], into)
        if max_listed != <size_t>-1 and into.size - start > SHORT_LISTING_BYTES:
            break
    free(subscriptions)
    summary.listing_size = into.size - start - sizeof(summary)
    memcpy(into.data + start, &summary, sizeof(summary))


cdef void snapshot_part(
    Shard* shard, Connection* connection, size_t part, size_t parts, Buffer* into
) noexcept nogil:
    """Counts and lists only the subscriptions whose hash leaves `part` when divided by `parts`.

    So none is in two parts, however the table changes. Only the first has the other statistics.
    """
    cdef const HashTable* table = &connection.subscriptions
    cdef size_t start = into.size, index = part & (table.bucket_count - 1)
    cdef Summary summary
    cdef HashLink* link
    memset(&summary, 0, sizeof(summary))
    if part:
        buffer_push(into, &summary, sizeof(summary))
    else:
        snapshot_connection(shard, connection, 0, into)
        memcpy(&summary, into.data + start, sizeof(summary))
    summary.subscriptions = 0
    while index < table.bucket_count:
        link = table.buckets[index]
        while link:
            if link.hash & (parts - 1) == part:
                list_one(shard, <Subscription*>link, into)
                summary.subscriptions += 1
            link = link.next
        index += parts
    summary.listing_size = into.size - start - sizeof(summary)
    memcpy(into.data + start, &summary, sizeof(summary))


def read_connections(bytes packed):
    cdef Summary summary
    cdef size_t at = 0
    while at < <size_t>len(packed):
        memcpy(&summary, <char*>packed + at, sizeof(summary))
        at += sizeof(summary) + summary.listing_size
        yield ConnectionStats(
            summary.client,
            summary.subscriptions,
            summary.traffic.messages_in,
            summary.traffic.bytes_in,
            summary.traffic.messages_out,
            summary.traffic.bytes_out,
            summary.pending,
            summary.active_ms / 1000.0,
            packed[at - summary.listing_size:at],
        )


def read_subscriptions(bytes listing):
    cdef Entry entry
    cdef size_t sid, subject, queue, at = 0
    while at < <size_t>len(listing):
        memcpy(&entry, <char*>listing + at, sizeof(entry))
        sid = at + sizeof(entry)
        subject = sid + entry.sid_size + 1
        queue = subject + entry.subject_size
        at = queue + entry.queue_size
        yield SubscriptionStats(
            listing[subject:queue],
            listing[queue:at],
            listing[sid:subject - 1],
            entry.delivered,
            entry.limit,
        )
