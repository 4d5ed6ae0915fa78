/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Takes each subscriber's gate, and writes its MSG behind the end of its ring. Nothing counts until
 * all have been reserved, so to cancel is only to release the gates.
 */
#ifndef SUBDUCT_CUT_RESERVE_H
#define SUBDUCT_CUT_RESERVE_H

#include "state.h"

#define RESERVED_PER_CALL 8
#define MAX_UNACKED_SEGMENTS 10 /* as in TCP's first window, for want of congestion control */
/* On a longer path, the ACKs of early bytes would make the stack think it short. */
#define MAX_ROUND_TRIP_US 1000
/* The worker may not be reading, and its socket is then slow to acknowledge small segments. */
#define MAX_UNACKED_PUBS 4

static __always_inline enum cut_fallback list_subscribers(struct cut_state *state)
{
	struct decision *decision = &state->route->decision;
	struct receiver_list *list = &state->route->list;

	begin_list(list);

	enum fallback failure = list_receivers(state->head, decision, list, 2 * MAX_EARLY_RECEIVERS);

	if (failure)
		return failure == FALLBACK_PENDING_CHANGE ? CUT_PENDING_CHANGE : CUT_CHECKED_SUBSCRIBER;
	if (!is_listed(decision, list))
		return CUT_FANOUT_LIMIT;
	return !list->count && state->cut->is_request ? CUT_NO_RESPONDERS : CUT_NONE;
}

static __always_inline char *ring_at(int slot, __u64 position)
{
	struct early_ring *ring = early_rings.lookup(&slot);

	barrier_var(position);
	return ring ? &ring->bytes[position % EARLY_RING_BYTES] : 0;
}

/* Whether TCP itself could send so many more bytes now, and the ring can hold them. */
static __always_inline enum cut_fallback check_room(struct stream *stream,
						    struct socket_state *socket, __u32 size)
{
	__u32 next_seq = stream->next_sent_seq, sent_seq = READ_ONCE(stream->stack_sent_seq);
	__u32 more = stream->planned_bytes + size, end_seq = next_seq + more;

	if (socket->state != STATE_ESTABLISHED)
		return CUT_CLOSING;
	if (socket->min_round_trip_us > MAX_ROUND_TRIP_US)
		return CUT_LONG_PATH;
	if (size > socket->max_segment_bytes || size > MAX_PUB_BYTES)
		return CUT_TOO_LARGE;
	/* `write_msg` writes a whole sid's bytes, which can reach past a short MSG. */
	if (stream->early_bytes + more - READ_ONCE(stream->copied_bytes) >
	    EARLY_RING_BYTES - MAX_SID_BYTES)
		return CUT_RING_FULL;
	if ((next_seq != sent_seq && next_seq != stream->early_end_seq) ||
	    end_seq - socket->acked_seq > MAX_AHEAD_BYTES ||
	    end_seq - stream->peer_acked_seq > MAX_UNACKED_SEGMENTS * socket->max_segment_bytes ||
	    is_after(end_seq, stream->peer_window_end_seq))
		return CUT_BACKLOG;
	return CUT_NONE;
}

/* A MSG is its PUB with another verb, and the sid behind the subject. */
static __always_inline bool write_msg(struct __sk_buff *skb, struct cut *cut, char *to, __u64 sid,
				      __u64 sid_size)
{
	__u64 has_headers = READ_ONCE(cut->has_headers) % 2, at = cut->segment.payload_at;
	__u64 head_size = sizeof("PUB") + has_headers + READ_ONCE(cut->subject_size) + 1;
	__u64 tail_size = cut->segment.size - cut->tail_at;
	__u64 tail_to = head_size + sid_size % (2 * MAX_SID_BYTES) + 1;

	barrier_var(tail_size);
	if (bpf_skb_load_bytes(skb, at, to, head_size) || !tail_size || tail_size > MAX_PUB_BYTES)
		return false;
	__builtin_memcpy(to + has_headers, "MSG", 3);
	__builtin_memcpy(to + head_size, &sid, sizeof(sid));
	to[tail_to - 1] = ' ';
	return !bpf_skb_load_bytes(skb, at + cut->tail_at, to + tail_to, tail_size);
}

static __always_inline enum cut_fallback find_path(struct cut_state *state, __u32 client,
						   struct early_copy *copy)
{
	struct session *session = sessions.lookup(&client);

	if (!session || !session->stream || !session->max_frame)
		return CUT_UNKNOWN_NEIGHBOUR;
	if (session->is_ipv6 != state->cut->segment.is_ipv6)
		return CUT_MIXED_FAMILIES;
	copy->path = session->path;
	copy->slot = session->stream;
	return is_still_of(session, client, &state->route->decision) ? CUT_NONE : CUT_PENDING_CHANGE;
}

/* A client with several subscriptions has its gate taken for the first. */
static __always_inline enum cut_fallback take_subscriber(struct stream *stream)
{
	if (READ_ONCE(stream->output_gate) == held_here())
		return CUT_NONE;

	enum cut_fallback reason = take_gate(&stream->output_gate, CUT_BACKLOG);

	if (!reason)
		stream->planned_bytes = 0;
	return reason;
}

static __always_inline enum cut_fallback reserve(struct __sk_buff *skb, struct cut_state *state,
						 struct early_copy *copy)
{
	struct cut *cut = state->cut;
	struct match *match = &state->route->decision.match;
	struct receiver *receiver = receiver_at(copy->receiver);
	enum cut_fallback reason;

	if (!receiver)
		return CUT_PENDING_CHANGE;

	__u32 client = READ_ONCE(receiver->client), sid_size = READ_ONCE(receiver->sid_size);
	__u64 sid = READ_ONCE(receiver->sid);

	if ((reason = find_path(state, client, copy)))
		return reason;

	struct stream *stream = stream_at(copy->slot);

	if (!stream)
		return CUT_PENDING_CHANGE;
	if ((reason = take_subscriber(stream)))
		return reason;
	cut->copy_count++;
	/* The worker ends or changes a subscription only with its gate closed, so this verdict holds. */
	check_fence(state->head, match, copy->receiver);

	struct stream_worker *worker = worker_of(stream);
	struct flow flow = { .port = cut->flow.port, .peer_port = copy->path.port,
			     .is_ipv6 = cut->flow.is_ipv6 };
	struct socket_state socket;

	if (READ_ONCE(match->is_stale) || stream->client != client || !worker)
		return CUT_PENDING_CHANGE;
	if (READ_ONCE(worker->handoffs))
		return CUT_BACKLOG;
	if (worker->is_overloaded)
		return CUT_OVERLOAD;
	if (!READ_ONCE(stream->is_seen))
		return CUT_OTHER_SUBSCRIBER;
	if (cut->has_headers > stream->headers)
		return CUT_HEADERS;
	__builtin_memcpy(flow.addresses, copy->path.addresses, sizeof(flow.addresses));
	if (stream->is_replaced || !read_socket(skb, &flow, &socket))
		return CUT_CLOSING;
	copy->received_seq = socket.received_seq;
	copy->size = sizeof("MSG") + cut->has_headers + cut->subject_size + 1 + sid_size + 1 +
		     cut->segment.size - cut->tail_at;
	if ((reason = check_room(stream, &socket, copy->size)))
		return reason;

	char *to = ring_at(copy->slot, stream->early_bytes + stream->planned_bytes);

	stream->planned_bytes += copy->size;
	return to && write_msg(skb, cut, to, sid, sid_size) ? CUT_NONE : CUT_UNUSUAL_SEGMENT;
}

static __always_inline enum cut_fallback reserve_some(struct __sk_buff *skb, struct cut_state *state)
{
	struct receiver_list *list = &state->route->list;
	struct cut *cut = state->cut;

#pragma nounroll
	for (__u64 step = 0; step < RESERVED_PER_CALL; step++) {
		__u32 index = READ_ONCE(cut->done), count = READ_ONCE(cut->copy_count);
		struct listed *listed = &list->receivers[index % MAX_FANOUT];
		struct early_copy *copy = &cut->copies[count % COPY_SLOTS];
		struct copy share;
		enum cut_fallback reason;

		if (index >= list->count)
			break;
		WRITE_ONCE(cut->done, index + 1);
		if (!choose_share(list, listed, &state->route->decision, &share))
			continue;
		if (count == MAX_EARLY_COPIES)
			return CUT_FANOUT_LIMIT;
		copy->receiver = listed->index;
		copy->first_member = share.first_member;
		if ((reason = reserve(skb, state, copy)))
			return reason;
	}
	return CUT_NONE;
}

/* The ACK is of what the stack has. This PUB is not, and the stack may yet drop it. */
static __always_inline void plan_ack(struct cut *cut, struct stream *publisher)
{
	if (publisher->acked_seq == cut->segment.seq)
		publisher->unacked_pubs = 0;
	publisher->has_no_delay |= publisher->unacked_pubs && publisher->reading != LAST_PASSED_UP;
	if (++publisher->unacked_pubs <= MAX_UNACKED_PUBS ||
	    !is_after(cut->socket.received_seq, publisher->acked_seq))
		return;
	publisher->unacked_pubs = 1;
	cut->copies[READ_ONCE(cut->copy_count) % COPY_SLOTS] = (struct early_copy){
		.path = cut->publisher_path,
		.slot = cut->slot,
		.received_seq = cut->socket.received_seq,
	};
	cut->copy_count++;
}

/* From here on the PUB is the kernel's, and the worker will skip it. */
static __always_inline void commit_pub(struct cut_state *state)
{
	struct stream *publisher = state->publisher;
	struct cut *cut = state->cut;

	plan_ack(cut, publisher);
	publisher->next_received_seq += cut->segment.size;
	publisher->messages_in++;
	publisher->bytes_in += cut->message_bytes;
	__sync_fetch_and_add(&publisher->served_bytes, cut->segment.size);
	__sync_val_compare_and_swap(&publisher->reading, LAST_PASSED_UP, LAST_SERVED);
	state->stats->messages_in++;
	state->stats->bytes_in += cut->message_bytes;
}

#endif
