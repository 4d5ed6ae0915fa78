/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Follows a connection's windows and timestamps, and hides from each end that the client is ahead
 * of the stack. Each end would otherwise drop what the other sends, until the worker has caught up.
 */
#ifndef SUBDUCT_CUT_TRACKING_H
#define SUBDUCT_CUT_TRACKING_H

#include "state.h"

/* A number further back than this is no late packet's: the programs were away while it moved on. */
#define MAX_LATENESS (1 << 24)

enum ack_verdict {
	ACK_DOUBTFUL, /* The stack may drop the segment. */
	ACK_OF_SAME,
	ACK_OF_MORE,
};

static __always_inline bool is_late(__u32 number, __u32 latest)
{
	return latest - number - 1 < MAX_LATENESS;
}

/*
 * Lowers an ACK of early bytes to what the stack has sent. Its `snd_nxt` alone would not do, since
 * on a fast link the ACK of a segment can be back before that has been raised.
 */
static __always_inline void clamp_ack(struct __sk_buff *skb, struct segment *segment,
				      struct flow *flow, __u32 sent_seq)
{
	struct socket_state socket;

	if (!read_socket(skb, flow, &socket))
		return;
	sent_seq = later_of(sent_seq, socket.sent_seq);
	if (is_after(segment->ack_seq, sent_seq))
		replace_word(skb, segment, &segment->tcp.ack_seq, bpf_htonl(sent_seq));
}

static __always_inline enum ack_verdict follow_client(struct __sk_buff *skb, struct segment *segment,
						      struct flow *flow, struct stream *stream)
{
	__u32 sent_seq = READ_ONCE(stream->stack_sent_seq), ack_seq = segment->ack_seq;
	__u32 timestamp = bpf_ntohl(segment->tcp.timestamp), acked_seq = stream->peer_acked_seq;

	if ((segment->tcp.flags & (FLAG_ACK | FLAG_SYN | FLAG_RST)) != FLAG_ACK)
		return ACK_DOUBTFUL;
	if (is_after(ack_seq, sent_seq)) {
		if (!is_ahead_of(stream, sent_seq) || is_after(ack_seq, stream->early_end_seq))
			return ACK_DOUBTFUL;
		clamp_ack(skb, segment, flow, sent_seq);
	}
	if (is_late(ack_seq, acked_seq) || is_after(sent_seq - MAX_LATENESS, ack_seq))
		return ACK_DOUBTFUL;
	if (segment->has_timestamp) {
		if (stream->peer_timestamp && is_after(stream->peer_timestamp, timestamp))
			return ACK_DOUBTFUL;
		stream->peer_timestamp = timestamp;
	}
	stream->peer_acked_seq = ack_seq;
	stream->peer_window_end_seq =
		ack_seq + (bpf_ntohs(segment->tcp.window) << stream->peer_window_shift);
	return ack_seq == acked_seq ? ACK_OF_SAME : ACK_OF_MORE;
}

/*
 * A client ignores a segment that lies before its next byte. So an ACK or a reset is moved up to
 * that byte. A FIN lies there only if the early bytes will never be written, and becomes a reset.
 */
static __always_inline void move_up(struct __sk_buff *skb, struct segment *segment,
				    struct stream *stream, bool is_probe)
{
	struct tcp_header *tcp = &segment->tcp;
	__u32 *flags = (__u32 *)&tcp->words;

	if (tcp->flags & FLAG_FIN)
		replace_word(skb, segment, flags, *flags ^ (FLAG_FIN | FLAG_RST) << 8);
	else if (!(tcp->flags & FLAG_RST) && (segment->size || is_probe))
		return;
	replace_word(skb, segment, &tcp->seq, bpf_htonl(READ_ONCE(stream->early_end_seq)));
}

static __always_inline void follow_stack(struct __sk_buff *skb, struct segment *segment,
					 struct stream *stream)
{
	if (segment->tcp.flags & FLAG_SYN) {
		stream->is_replaced = true;
		return;
	}

	struct bpf_sock *socket = skb->sk;
	struct bpf_tcp_sock *tcp = socket && (socket = bpf_sk_fullsock(socket)) ? bpf_tcp_sock(socket) : 0;
	__u32 end_seq = segment->seq + segment->size;

	/* What is sent for a connection that has gone comes from a socket of the kernel's own. */
	if (!tcp || socket->dst_port != segment->tcp.dest)
		return;
	/* This falls again if a queue dropped the last segment, which the stack then never sent. */
	WRITE_ONCE(stream->stack_sent_seq, later_of(end_seq, READ_ONCE(tcp->snd_nxt)));
	stream->acked_seq = segment->ack_seq;
	stream->window_end_seq =
		segment->ack_seq + (bpf_ntohs(segment->tcp.window) << stream->window_shift);
	if (segment->has_timestamp) { /* A paced segment is stamped with the time that it is to leave. */
		__u64 now_ns = bpf_ktime_get_ns(), stamped_ns = skb->tstamp > now_ns ? skb->tstamp : now_ns;

		stream->timestamp_offset = bpf_ntohl(segment->tcp.timestamp) - stamped_ns / NS_PER_MS;
		/* The programs believe a segment before its checksum is checked, and the stack does not. */
		stream->peer_timestamp = bpf_ntohl(segment->tcp.timestamp_echo);
	}
	WRITE_ONCE(stream->is_seen, true);
	if (is_ahead_of(stream, end_seq))
		move_up(skb, segment, stream, is_after(READ_ONCE(tcp->snd_una), segment->seq));
}

#endif
