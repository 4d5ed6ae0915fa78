"""The work that a turn does unasked: backlogs, stalls, queued frames, and giving memory back."""

from subduct.core.base.block cimport LARGE, block_pool_drain, take_large_demand
from subduct.core.base.intrinsics cimport atomic_get64
from subduct.core.base.linux cimport eventfd_write, malloc_trim
from subduct.core.base.mailbox cimport mailbox_signal
from subduct.core.broker.backpressure cimport (
    enforce_budget, must_stay_stalled, retry_stalled, review_backlogs
)
from subduct.core.broker.cut_through cimport catch_up
from subduct.core.broker.datagram cimport serve_queued_frames
from subduct.core.broker.forwarding cimport review_requests
from subduct.core.broker.handoff cimport free_empty_handoffs
from subduct.core.broker.input cimport resume_input
from subduct.core.broker.reliable cimport retry_stalled_sessions
from subduct.core.broker.routes cimport flush_route_interest
from subduct.core.broker.wrapping cimport read_held_frames
from subduct.core.shard.backlog cimport default_high_water
from subduct.core.shard.state cimport NEVER, Backlogs, Connection
from subduct.core.sublist.sublist cimport view_sweep

cdef enum:
    TRIM_DELAY_MS = 1000
    FEW_BLOCKS = 4  # large free ones, which are not worth a wake-up
    MIN_SHRINKAGE = 256  # So many subscriptions and connections must go before a sweep.


cdef void run_timers(Shard* shard) noexcept nogil:
    cdef Backlogs* backlogs = &shard.backlogs
    if shard.watch.records:
        catch_up(shard)
    if backlogs.review_ms <= shard.now_ms:
        review_backlogs(shard)
    if shard.stalled.size:
        retry_stalled(shard, stays_stalled)
    if shard.reassemblies.stalled_sessions.size:
        retry_stalled_sessions(shard)
    if shard.wrappings.holding.size:
        read_held_frames(shard)
    shard.wrappings.turn += 1
    serve_queued_frames(shard)
    if backlogs.watched.size or backlogs.worst or backlogs.high_water != default_high_water(shard):
        enforce_budget(shard)
    flush_route_interest(shard)
    if shard.events_due_ms <= shard.now_ms:
        shard.events_due_ms = NEVER
        mailbox_signal(&shard.router.client_events)
    if shard.forwarding.expiry_due_ms <= shard.now_ms:
        review_requests(shard)
    if shard.trim.due_ms <= shard.now_ms:
        shard.trim.due_ms = NEVER
        trim_memory(shard)
    if has_shrunk(shard) or shard.blocks.count[LARGE] > FEW_BLOCKS:
        shard.trim.due_ms = min(shard.trim.due_ms, shard.now_ms + TRIM_DELAY_MS)


cdef bint stays_stalled(Shard* shard, Connection* publisher) noexcept nogil:
    if must_stay_stalled(shard, publisher):
        return True
    resume_input(shard, publisher)
    return False


cdef bint has_shrunk(Shard* shard) noexcept nogil:
    """Whether a quarter of the connections and subscriptions have gone since the last sweep."""
    cdef uint64_t in_use = atomic_get64(&shard.router.sublist.count)
    in_use += shard.connections.by_client.count
    shard.trim.peak = max(shard.trim.peak, in_use)
    return in_use + max(shard.trim.peak // 4, <uint64_t>MIN_SHRINKAGE) <= shard.trim.peak


cdef void trim_memory(Shard* shard) noexcept nogil:
    cdef bint sweep = has_shrunk(shard), is_busy = take_large_demand(&shard.blocks)
    cdef Shard* worker
    if is_busy and not sweep:
        return
    if sweep:
        shard.trim.peak = 0
        view_sweep(&shard.sublist)
        for worker in shard.peers.shards[:shard.peers.count]:
            if worker != shard:  # Its L1 may hold the subscriptions that have ended.
                eventfd_write(worker.mail.commands.event_fd, 1)
    free_empty_handoffs(shard)
    block_pool_drain(&shard.blocks)
    malloc_trim(0)
