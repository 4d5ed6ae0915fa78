/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Cut-through: a lone PUB from a TCP client is sent on as MSG segments, ahead of the stack, and is
 * then passed up. The worker later writes the same bytes to each socket, so TCP still repairs any
 * loss, and the subscriber's TCP drops what it has already. stream.h has the rules.
 *
 * subduct_ingress follows each connection (tracking.h) and takes the publisher's gate. Then each
 * program tail-calls the next: subduct_parse reads the PUB (pub.h), subduct_match finds its patterns,
 * subduct_list and subduct_reserve take the subscribers' gates (reserve.h), and subduct_send sends
 * (send.h).
 */
#define BPF_LICENSE Dual MIT/GPL

#include "pub.h"
#include "reserve.h"
#include "send.h"
#include "tracking.h"

/* A gap shorter than this, with no answer in between, is left to userspace, which batches. */
#define BURST_GAP_NS 20000

BPF_PROG_ARRAY(cut_programs, NUM_CUT_SLOTS);

static __always_inline int pass_up(struct stream *publisher, int slot, enum cut_fallback reason)
{
	count_cut_fallback(reason);
	if (READ_ONCE(publisher->reading) != LAST_PASSED_UP &&
	    __sync_lock_test_and_set(&publisher->reading, LAST_PASSED_UP) == READING_LAZILY)
		wake_worker(publisher, slot);
	return TC_NEXT;
}

/* For a packet that holds gates. */
static __always_inline int fall_back(struct cut_state *state, enum cut_fallback reason)
{
	release_subscribers(state->cut);
	release_gate(&state->publisher->input_gate);
	return pass_up(state->publisher, state->cut->slot, reason);
}

/* What can be told from the headers, and at little cost to a flood. */
static __always_inline enum cut_fallback check_segment(struct __sk_buff *skb, struct cut *cut,
						       struct stream *stream, enum ack_verdict ack)
{
	struct segment *segment = &cut->segment;
	struct stream_worker *worker = worker_of(stream);
	__u64 now_ns = bpf_ktime_get_ns(), gap_ns = now_ns - stream->last_segment_ns;

	stream->last_segment_ns = now_ns;
	if (gap_ns < BURST_GAP_NS && ack != ACK_OF_MORE)
		return CUT_BURST;
	if (skb->gso_size || segment->size > MAX_PUB_BYTES)
		return CUT_NOT_A_LONE_PUB;
	if (!worker || worker->is_overloaded)
		return CUT_OVERLOAD;
	if (!READ_ONCE(stream->is_seen))
		return CUT_OTHER_PUBLISHER;
	if (ack == ACK_DOUBTFUL || !is_plain(skb, segment, stream))
		return CUT_UNUSUAL_SEGMENT;
	return CUT_NONE;
}

/* What needs the publisher's gate. */
static __always_inline enum cut_fallback check_publisher(struct __sk_buff *skb, struct cut *cut,
							 struct stream *stream)
{
	struct segment *segment = &cut->segment;
	struct stream_worker *worker = worker_of(stream);

	if (!worker || !READ_ONCE(worker->is_serving))
		return CUT_PENDING_CHANGE;
	if (segment->seq != stream->next_received_seq)
		return CUT_OUT_OF_TURN;
	if (is_after(segment->seq + segment->size, stream->window_end_seq))
		return CUT_UNUSUAL_SEGMENT;
	if (!read_socket(skb, &cut->flow, &cut->socket) || cut->socket.state != STATE_ESTABLISHED)
		return CUT_CLOSING;
	return is_after(cut->socket.received_seq, segment->seq) ? CUT_OUT_OF_TURN : CUT_NONE;
}

/* In each program, a tail call returns only if the daemon has died and the array is emptied. */
int subduct_ingress(struct __sk_buff *skb)
{
	int zero = 0;
	struct settings *config = settings.lookup(&zero);
	struct cut *cut = (void *)cuts.lookup(&zero);

	if (!config || !cut || !read_segment(skb, &cut->segment) ||
	    cut->segment.tcp.dest != config->port)
		return TC_NEXT;

	struct segment *segment = &cut->segment;
	struct stream *stream = find_stream(segment, &cut->flow, &cut->slot, true);

	if (!stream) {
		if (segment->size)
			count_cut_fallback(CUT_OTHER_PUBLISHER);
		return TC_NEXT;
	}

	enum ack_verdict ack = follow_client(skb, segment, &cut->flow, stream);
	enum cut_fallback reason;

	if (!segment->size)
		return TC_NEXT;
	if ((reason = check_segment(skb, cut, stream, ack)) ||
	    (reason = take_gate(&stream->input_gate, CUT_OUT_OF_TURN)))
		return pass_up(stream, cut->slot, reason);
	cut->copy_count = cut->done = 0;
	if (!(reason = check_publisher(skb, cut, stream)))
		cut_programs.call(skb, CUT_PARSE);
	release_gate(&stream->input_gate);
	return pass_up(stream, cut->slot, reason);
}

int subduct_parse(struct __sk_buff *skb)
{
	struct cut_state state;
	enum cut_fallback reason;

	if (!find_cut_state(&state))
		return TC_NEXT;
	if (!(reason = load_packet(skb, state.cut)) &&
	    !(reason = parse_pub(state.cut, state.publisher)))
		cut_programs.call(skb, CUT_MATCH);
	return fall_back(&state, reason);
}

int subduct_match(struct __sk_buff *skb)
{
	struct cut_state state;
	enum cut_fallback reason;

	if (!find_cut_state(&state))
		return TC_NEXT;
	if (!(reason = match_pub(skb, &state)))
		cut_programs.call(skb, CUT_LIST);
	return fall_back(&state, reason);
}

int subduct_list(struct __sk_buff *skb)
{
	struct cut_state state;
	enum cut_fallback reason;

	if (!find_cut_state(&state))
		return TC_NEXT;
	if (!(reason = list_subscribers(&state)))
		cut_programs.call(skb, CUT_RESERVE);
	return fall_back(&state, reason);
}

int subduct_reserve(struct __sk_buff *skb)
{
	struct cut_state state;
	enum cut_fallback reason;

	if (!find_cut_state(&state))
		return TC_NEXT;
	if ((reason = reserve_some(skb, &state)))
		return fall_back(&state, reason);
	if (READ_ONCE(state.cut->done) < state.route->list.count) {
		cut_programs.call(skb, CUT_RESERVE);
		return TC_NEXT;
	}
	commit_pub(&state);
	prepare_packet(skb, state.cut);
	state.cut->done = 0;
	cut_programs.call(skb, CUT_SEND);
	return TC_NEXT;
}

int subduct_send(struct __sk_buff *skb)
{
	struct cut_state state;

	if (!find_cut_state(&state))
		return TC_ACT_SHOT;
	send_some(skb, &state);
	if (READ_ONCE(state.cut->done) < state.cut->copy_count) {
		cut_programs.call(skb, CUT_SEND);
		return TC_ACT_SHOT;
	}
	watch(state.publisher, state.cut->slot);
	state.publisher->last_segment_ns = bpf_ktime_get_ns();
	release_subscribers(state.cut);
	release_gate(&state.publisher->input_gate);
	/* If there is no memory to restore it, its sender repeats it, and the worker skips that. */
	return restore_packet(skb, state.cut) ? TC_NEXT : TC_ACT_SHOT;
}

int subduct_egress(struct __sk_buff *skb)
{
	int zero = 0;
	struct settings *config = settings.lookup(&zero);
	struct segment segment;
	struct flow flow;
	__u32 slot;

	if (!config || !read_segment(skb, &segment) || segment.tcp.source != config->port)
		return TC_NEXT;
	/* An early segment belongs to no socket, and nor does a SYN cookie. */
	if (!skb->sk && !(segment.tcp.flags & FLAG_SYN))
		return TC_NEXT;

	struct stream *stream = find_stream(&segment, &flow, &slot, false);

	if (stream)
		follow_stack(skb, &segment, stream);
	return TC_NEXT;
}

/* Is attached nowhere. The control plane runs it, to learn a connection's sequence numbers. */
int subduct_locate(struct __sk_buff *skb)
{
	int zero = 0;
	struct flow *flow = located_flow.lookup(&zero);
	struct socket_state *socket = located_socket.lookup(&zero);

	if (socket)
		socket->now_ms = bpf_ktime_get_ns() / NS_PER_MS;
	return flow && socket && read_socket(skb, flow, socket);
}
