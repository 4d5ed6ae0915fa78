"""Routes reliable frames (docs/reference/reliability.md).

A plain subscription of a reliable session gets the frame itself, and acknowledges it to the
publisher. One of any other session gets the original alone. For the rest, the *stream side*, the
broker is the receiver: it puts the frames in order, delivers each once, and then acknowledges it.
"""

from libc.stdint cimport INT64_MAX, int64_t, uint32_t, uint64_t, uint8_t
from libc.stdlib cimport free, malloc
from libc.string cimport memset

from subduct.core.auth.permissions cimport may_publish
from subduct.core.base.buffer cimport buffer_push
from subduct.core.base.intrinsics cimport allocate, atomic_get, atomic_get64, or_die
from subduct.core.base.span cimport SLACK, put, span
from subduct.core.broker.backpressure cimport must_wait
from subduct.core.broker.delivery cimport deliver_frame
from subduct.core.broker.forwarding cimport forward_batch
from subduct.core.broker.frame_batch cimport forward_whole, unpack
from subduct.core.broker.frames cimport send_ack
from subduct.core.broker.handoff cimport FRAME, Record, begin_batch, hand_off, post_handoffs
from subduct.core.broker.offers cimport offer
from subduct.core.broker.publish cimport report_no_responders
from subduct.core.broker.queue_groups cimport offer_to_groups
from subduct.core.protocol.frame cimport (
    ACK_GAP, ACK_OF_REPAIR, ACK_ROUTED, ACK_STALLED, BROKER_WINDOW_FRAMES, FRAME_HEADERS,
    FRAME_LAST_REPAIR, FRAME_MAX_PAYLOADS, FRAME_RELIABLE, FRAME_REPAIR, FRAME_WANTS_RECEIPT,
    ack_range, frame_header, frame_trailer, trailer_of, weight_of
)
from subduct.core.protocol.message cimport Message, batch_of, single_message
from subduct.core.protocol.subjects cimport is_reserved_reply
from subduct.core.router.offload cimport is_spent
from subduct.core.shard.authorization cimport authorize_publish, is_readable
from subduct.core.shard.connection cimport count_input, filter_connections, match_published
from subduct.core.shard.state cimport OPEN, HeldFrame, Reassembly, exact_time_ns
from subduct.core.sublist.match cimport Match
from subduct.core.sublist.subscription cimport CLAIMS_CLOSED, Subscription, framing_of

cdef enum:
    MAX_HELD_FRAMES = 1024  # of one session. The publisher sends any others again.
    MAX_HELD_BYTES = 32 << 20


cdef enum Mark:
    SEEN = 1  # The original has come.
    FOR_GROUPS = 2  # The kernel has certainly given it to no queue group.
    DELIVERED = 4  # to the stream side


cdef struct Routing:  # One frame's way through this module.
    Span frame
    const Batch* batch
    Match* match
    int64_t sent_ns  # A newer subscription does not get it.
    uint32_t total  # of the weights of all who are to acknowledge it
    bint served
    bint is_repair
    bint has_stream_side
    bint needs_previous  # Some of the stream side are old enough to get the frame before it.


cdef struct Walk:  # Over a match's plain subscriptions, and then perhaps its local queue members.
    const Match* match
    uint32_t index
    uint32_t group
    bint has_members


cdef inline bint advance(Walk* walk, Subscription** each) noexcept nogil:
    cdef const Match* match = walk.match
    while walk.index >= match.plain_count:
        if not walk.has_members or walk.group == match.group_count:
            return False
        walk.index = max(walk.index, match.groups[walk.group].start)
        if walk.index >= atomic_get(&match.groups[walk.group].local_end):
            walk.group += 1
        elif atomic_get64(&match.subscriptions[walk.index].claimed) & CLAIMS_CLOSED:
            walk.index += 1
        else:
            break
    each[0] = match.subscriptions[walk.index]
    walk.index += 1
    return True


cdef uint8_t* marks_of(Reassembly* state, uint64_t number) noexcept nogil:
    """NULL for a frame so old that its publisher has had the broker's ack."""
    if number > state.highest and number - state.highest >= BROKER_WINDOW_FRAMES:
        memset(state.marks, 0, BROKER_WINDOW_FRAMES)
        state.highest = number
    while state.highest < number:
        state.highest += 1
        state.marks[state.highest % BROKER_WINDOW_FRAMES] = 0
    if state.highest - number >= BROKER_WINDOW_FRAMES:
        return NULL
    return &state.marks[number % BROKER_WINDOW_FRAMES]


cdef inline bint has_mark(Reassembly* state, uint64_t number, Mark mark) noexcept nogil:
    cdef uint8_t* marks = marks_of(state, number)
    return not marks or marks[0] & mark


cdef inline bint is_next(Reassembly* state, const frame_trailer* trailer) noexcept nogil:
    if not 0 < trailer.distance <= trailer.number:
        return True
    return has_mark(state, trailer.number - trailer.distance, DELIVERED)


cdef inline bint is_permitted(Connection* sender, const Batch* batch) noexcept nogil:
    """If not, each message is judged alone and only once, so all receivers are the stream side."""
    return may_publish(sender.auth.permissions, batch.messages.subject) and not is_reserved_reply(
        batch.messages.reply
    )


cdef inline void acknowledge(
    Shard* shard, Connection* sender, Span frame, int kind, uint32_t total
) noexcept nogil:
    cdef const frame_header* header = <const frame_header*>frame.at
    cdef uint32_t sid = FRAME_LAST_REPAIR if header.kind == FRAME_LAST_REPAIR else 0
    if header.flags & FRAME_REPAIR:
        kind |= ACK_OF_REPAIR
    send_ack(shard, sender.session, ack_range(trailer_of(frame).number, 1, kind, sid, total))


cdef void route_reliable_frame(
    Shard* shard, Connection* sender, Span frame, const Batch* batch, bint served
) noexcept nogil:
    if not sender.session.reassembly:
        sender.session.reassembly = <Reassembly*>allocate(sizeof(Reassembly))
    cdef Reassembly* state = sender.session.reassembly
    cdef const frame_trailer* trailer = trailer_of(frame)
    cdef uint8_t flags = (<const frame_header*>frame.at).flags
    cdef uint8_t* marks = marks_of(state, trailer.number)
    cdef Routing routing = Routing(
        frame, batch, match_published(shard, sender, batch.messages.subject), INT64_MAX,
        trailer.total if served else 0, served, flags & FRAME_REPAIR != 0, True, True
    )
    if routing.is_repair:
        routing.sent_ns = exact_time_ns(shard) - trailer.age_us * 1000LL
        shard.counters.repairs += 1
    elif not marks or marks[0] & SEEN:
        return
    else:
        if marks[0] == DELIVERED and not served and is_permitted(sender, batch):
            serve_groups_late(shard, &routing)
        marks[0] |= SEEN if served else SEEN | FOR_GROUPS
        count_input(shard, sender, batch.count, batch.payload_size)
        if not (routing.match.count or routing.match.forwarder_count or served):
            shard.drops.no_interest += 1
    if routing.is_repair and marks and groups_are_owed(&routing):
        marks[0] |= FOR_GROUPS
    cdef bint asks_members = routing.is_repair and not (marks and marks[0] & FOR_GROUPS)
    cdef bint wants_ack = served or flags & (FRAME_REPAIR | FRAME_WANTS_RECEIPT)
    if is_permitted(sender, batch):
        sum_weights(shard, &routing, asks_members)
        wants_ack |= routing.has_stream_side or not routing.total
        forward(shard, &routing, asks_members, 0 if wants_ack else routing.total)
    if sender.life.phase != OPEN:
        return
    if not marks or marks[0] & DELIVERED:
        acknowledge(shard, sender, frame, ACK_ROUTED, routing.total)
    elif not routing.has_stream_side:
        marks[0] |= DELIVERED
        if wants_ack:
            acknowledge(shard, sender, frame, ACK_ROUTED, routing.total)
    elif routing.needs_previous and not is_next(state, trailer):
        hold(shard, state, &routing)
        if routing.is_repair or not has_mark(state, trailer.number - trailer.distance, SEEN):
            acknowledge(shard, sender, frame, ACK_GAP, 0)
    elif state.is_stalled or not deliver_unless_full(shard, sender, &routing):
        hold(shard, state, &routing)
        if state.is_stalled and routing.is_repair:
            acknowledge(shard, sender, frame, ACK_STALLED, 0)
        stall(shard, sender)
    if state.first_held and not state.is_stalled and (
        routing.is_repair or trailer.number < state.highest
    ):
        release_held(shard, sender)


cdef bint groups_are_owed(const Routing* routing) noexcept nogil:
    """Whether a repair is safe for the queue groups: with a member that only userspace can reach,
    the kernel cannot have served the original."""
    cdef Match* match = routing.match
    cdef Subscription* member
    cdef bint only_userspace = False
    for member in match.subscriptions[match.plain_count:match.count]:
        if member.since_ns > routing.sent_ns:
            return False
        only_userspace |= not member.offloadable
    return only_userspace


cdef void serve_groups_late(Shard* shard, const Routing* routing) noexcept nogil:
    """For an original that its repair overtook. A remote member's copy would reach others too."""
    cdef Batch batch = routing.batch[0]
    batch.publisher = batch.sequence = 0
    if routing.match.group_count and not routing.match.has_remote_members:
        begin_batch(shard)
        offer_to_groups(shard, routing.match, &batch)


cdef inline bint is_due(
    Shard* shard, const Routing* routing, Subscription* subscription
) noexcept nogil:
    """A repair is not counted, so it must pass over one whose count the kernel has used up."""
    cdef uint64_t claimed = atomic_get64(&subscription.claimed)
    return (
        subscription.client != routing.batch.skip_client
        and subscription.since_ns <= routing.sent_ns
        and not (routing.served and subscription.offloadable)
        and not (routing.is_repair and is_spent(&shard.router.offload, subscription, claimed))
        and is_readable(subscription, routing.batch.messages.subject)
    )


cdef inline bint takes_frame(const Routing* routing, const Subscription* plain) noexcept nogil:
    """If not, it belongs to the stream side."""
    cdef uint8_t flags = (<const frame_header*>routing.frame.at).flags
    return plain.by_datagram and not flags & FRAME_HEADERS & ~plain.features


cdef inline uint32_t weight(const Subscription* subscription) noexcept nogil:
    if subscription.features & FRAME_RELIABLE:
        return weight_of(subscription.client, framing_of(subscription).sid)
    return 0


cdef void sum_weights(Shard* shard, Routing* routing, bint asks_members) noexcept nogil:
    """Sums the weights, and finds out what the stream side needs."""
    cdef Match* match = routing.match
    cdef Subscription* each
    cdef int64_t previous_ns = exact_time_ns(shard)
    previous_ns -= trailer_of(routing.frame).previous_age_us * 1000LL
    cdef bint has_receiver = routing.served
    routing.has_stream_side = match.group_count and not (routing.served or asks_members)
    routing.needs_previous = match.forwarder_count != 0
    routing.has_stream_side |= routing.needs_previous
    cdef Walk walk = Walk(match, 0, 0, asks_members)
    while advance(&walk, &each):
        if not is_due(shard, routing, each):
            continue
        has_receiver = True
        routing.total += weight(each)
        if not (takes_frame(routing, each) or each.queue_size):
            routing.has_stream_side = True
            routing.needs_previous |= each.since_ns <= previous_ns
    if routing.batch.has_requests and not (has_receiver or routing.is_repair):
        routing.has_stream_side = True  # for the answer that nobody responds


cdef bint has_weight(const Match* match, uint32_t wanted) noexcept nogil:
    cdef Subscription* each
    for each in match.subscriptions[:match.count]:
        if weight(each) == wanted:
            return True
    return False


cdef void forward(
    Shard* shard, const Routing* routing, bint asks_members, uint32_t total
) noexcept nogil:
    """Serves the datagram subscriptions, as the kernel would."""
    cdef Match* match = routing.match
    cdef Subscription* each
    cdef Message whole = Message(span(routing.frame.at, 0), span(NULL, 0), routing.frame, 0, 0)
    cdef Batch wrapped = batch_of(&whole, 1, 0)
    cdef uint32_t only = trailer_of(routing.frame).only
    wrapped.publisher = routing.batch.publisher
    if (<const frame_header*>routing.frame.at).kind == FRAME_LAST_REPAIR:
        only = only if has_weight(match, only) else 0  # It may be the sum of several.
    begin_batch(shard)
    cdef Walk walk = Walk(match, 0, 0, asks_members)
    while advance(&walk, &each):
        if not weight(each) or (only and only != weight(each)) or not is_due(shard, routing, each):
            continue
        if each.worker == shard.peers.own_index:
            deliver_frame(shard, each, routing.frame, total)
        else:
            hand_off(shard, match, &wrapped, Record(FRAME, total, each))
    begin_batch(shard)
    for each in match.subscriptions[:0 if routing.is_repair else match.plain_count]:
        if takes_frame(routing, each) and not weight(each) and is_due(shard, routing, each):
            if not forward_whole(shard, each, routing.frame, routing.batch):
                offer(shard, match, each, routing.batch)


cdef bint deliver_unless_full(Shard* shard, Connection* sender, Routing* routing) noexcept nogil:
    cdef Batch single, batch = routing.batch[0]
    if atomic_get(&shard.router.full_backlogs) and must_wait(
        shard, sender, routing.match, batch.messages.subject, span(NULL, 0)
    ):
        return False
    cdef uint8_t* marks = marks_of(sender.session.reassembly, trailer_of(routing.frame).number)
    cdef uint32_t index
    marks[0] |= DELIVERED
    acknowledge(shard, sender, routing.frame, ACK_ROUTED, routing.total)
    batch.publisher = batch.sequence = 0  # From here on they are as if they had come by TCP.
    if is_permitted(sender, &batch):
        deliver_to_streams(shard, sender, routing, &batch, marks[0] & FOR_GROUPS, False)
        return True
    for index in range(batch.count):  # `allow_responses` may let the first few through.
        if not authorize_publish(shard, sender, &batch.messages[index]):
            shard.drops.forbidden += 1
            break
        single = single_message(&batch, index)
        routing.match = match_published(shard, sender, single.messages.subject)
        deliver_to_streams(shard, sender, routing, &single, marks[0] & FOR_GROUPS, True)
    return True


cdef void deliver_to_streams(
    Shard* shard,
    Connection* sender,
    const Routing* routing,
    const Batch* batch,
    bint to_groups,
    bint to_all,
) noexcept nogil:
    cdef Match* match = routing.match
    cdef Subscription* each
    cdef uint32_t taken = batch.count if routing.served or routing.is_repair else 0
    cdef uint32_t count = match.plain_count
    if match.has_remote_members and to_groups:
        count = match.local_count
    begin_batch(shard)
    for each in match.subscriptions[:count]:
        if not is_due(shard, routing, each):
            continue
        if takes_frame(routing, each) and not to_all:
            taken = batch.count
        else:
            taken = max(taken, offer(shard, match, each, batch))
    if match.group_count and to_groups:
        taken = max(taken, offer_to_groups(shard, match, batch))
    if match.forwarder_count:
        taken = max(taken, forward_batch(shard, sender, match, batch))
    report_no_responders(shard, sender, batch, taken)


cdef void hold(Shard* shard, Reassembly* state, const Routing* routing) noexcept nogil:
    cdef size_t size = routing.frame.size
    if state.held_count == MAX_HELD_FRAMES or shard.reassemblies.held_bytes + size > MAX_HELD_BYTES:
        shard.drops.queue_full += 1
        return
    cdef HeldFrame* held = <HeldFrame*>or_die(malloc(sizeof(HeldFrame) + size + SLACK))
    held[0] = HeldFrame(NULL, routing.sent_ns, size, routing.total, routing.served)
    put(<char*>(held + 1), routing.frame)
    if not routing.needs_previous:
        trailer_of(span(<char*>(held + 1), size)).distance = 0
    if state.first_held:
        state.last_held.next = held
    else:
        state.first_held = held
    state.last_held = held
    state.held_count += 1
    shard.reassemblies.held_bytes += size


cdef void stall(Shard* shard, Connection* sender) noexcept nogil:
    cdef Reassembly* state = sender.session.reassembly
    shard.counters.stalls += not state.is_listed
    state.is_stalled = True
    if not state.is_listed:
        state.is_listed = True
        buffer_push(&shard.reassemblies.stalled_sessions, &sender.client, sizeof(sender.client))


cdef void release_held(Shard* shard, Connection* sender) noexcept nogil:
    """Delivers the held frames whose turn has come, until one must wait for a FULL subscriber."""
    cdef Reassembly* state = sender.session.reassembly
    cdef HeldFrame* held
    cdef HeldFrame* waiting
    cdef uint32_t count = state.held_count + 1
    state.is_stalled = False
    while state.held_count < count and not state.is_stalled and sender.life.phase == OPEN:
        # The list is taken out first, since a delivery may end the sender's connection.
        count, waiting, state.first_held = state.held_count, state.first_held, NULL
        while waiting:
            held, waiting = waiting, waiting.next
            if sender.life.phase != OPEN or (not state.is_stalled and release(shard, sender, held)):
                state.held_count -= 1
                shard.reassemblies.held_bytes -= held.size
                free(held)
                continue
            if state.first_held:
                state.last_held.next = held
            else:
                state.first_held = held
            state.last_held, held.next = held, NULL


cdef bint release(Shard* shard, Connection* sender, HeldFrame* held) noexcept nogil:
    """Returns whether the frame is done with."""
    cdef Span frame = span(<char*>(held + 1), held.size)
    cdef const frame_header* header = <const frame_header*>frame.at
    if has_mark(sender.session.reassembly, trailer_of(frame).number, DELIVERED):
        return True
    if not is_next(sender.session.reassembly, trailer_of(frame)):
        return False
    if shard.peers.handoffs_are_due:
        post_handoffs(shard)
    cdef Message[FRAME_MAX_PAYLOADS] messages
    cdef Batch batch = unpack(header, sender, messages)
    cdef Routing routing = Routing(
        frame, &batch, match_published(shard, sender, batch.messages.subject), held.sent_ns,
        held.total, held.served, header.flags & FRAME_REPAIR != 0, True, True
    )
    if deliver_unless_full(shard, sender, &routing):
        return True
    stall(shard, sender)
    return False


cdef bint stays_stalled(Shard* shard, Connection* sender) noexcept nogil:
    cdef Reassembly* state = sender.session.reassembly
    release_held(shard, sender)
    state.is_listed = state.is_stalled
    return state.is_stalled


cdef void retry_stalled_sessions(Shard* shard) noexcept nogil:
    filter_connections(shard, &shard.reassemblies.stalled_sessions, stays_stalled)
