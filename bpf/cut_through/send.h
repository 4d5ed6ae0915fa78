/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Turns the publisher's packet into each early segment, sends a clone, and turns it back. */
#ifndef SUBDUCT_CUT_SEND_H
#define SUBDUCT_CUT_SEND_H

#include "reserve.h"

#define SENT_PER_CALL 8
#define IP_DONT_FRAGMENT 0x4000
#define MAX_WINDOW 0xffff

/* The publisher's hash or queue mapping would put all the copies on one transmit queue. */
static __always_inline void prepare_packet(struct __sk_buff *skb, struct cut *cut)
{
	cut->hash = skb->hash;
	cut->queue_mapping = skb->queue_mapping;
	cut->vlan_protocol = skb->vlan_present ? skb->vlan_proto : 0;
	cut->vlan_control = skb->vlan_tci;
	if (skb->vlan_present) /* Each receiver's VLAN device adds its own tag. */
		bpf_skb_vlan_pop(skb);
	skb->queue_mapping = 0;
}

static __always_inline bool restore_packet(struct __sk_buff *skb, struct cut *cut)
{
	__u64 header_bytes = cut->segment.payload_at, size = cut->segment.size;

	barrier_var(header_bytes);
	barrier_var(size);
	if (!header_bytes || header_bytes > sizeof(cut->headers) || !size || size > MAX_PUB_BYTES ||
	    bpf_skb_change_tail(skb, header_bytes + size, 0) ||
	    bpf_skb_store_bytes(skb, 0, cut->headers, header_bytes, 0) ||
	    bpf_skb_store_bytes(skb, header_bytes, cut->payload, size, 0))
		return false;
	bpf_set_hash(skb, cut->hash);
	skb->queue_mapping = cut->queue_mapping;
	return !cut->vlan_protocol || !bpf_skb_vlan_push(skb, cut->vlan_protocol, cut->vlan_control);
}

static __always_inline bool write_ip_header(struct __sk_buff *skb, struct cut *cut,
					    struct path *path, __u16 tcp_bytes)
{
	union ip_header ip = {};

	if (READ_ONCE(cut->segment.is_ipv6)) {
		ip.v6.version = 6;
		ip.v6.payload_len = bpf_htons(tcp_bytes);
		ip.v6.nexthdr = PROTOCOL_TCP;
		ip.v6.hop_limit = HOP_LIMIT;
		__builtin_memcpy(&ip.v6.saddr, path->addresses, 32);
		return !bpf_skb_store_bytes(skb, ETH_HLEN, &ip, sizeof(ip.v6), 0);
	}
	ip.v4.version = 4;
	ip.v4.ihl = sizeof(ip.v4) / 4;
	ip.v4.tot_len = bpf_htons(sizeof(ip.v4) + tcp_bytes);
	ip.v4.frag_off = bpf_htons(IP_DONT_FRAGMENT);
	ip.v4.ttl = HOP_LIMIT;
	ip.v4.protocol = PROTOCOL_TCP;
	__builtin_memcpy(&ip.v4.saddr, path->addresses, 8);
	ip.v4.check = negate(sum_ipv4_header(&ip.v4));
	return !bpf_skb_store_bytes(skb, ETH_HLEN, &ip, sizeof(ip.v4), 0);
}

/* The timestamp is what the stack's would be. The client drops a segment with an older one. */
static __always_inline void fill_tcp_header(struct tcp_header *tcp, struct stream *stream,
					    struct early_copy *copy, __u32 seq, __u16 port)
{
	__u32 room = later_of(stream->window_end_seq, copy->received_seq) - copy->received_seq;
	__u32 window = room >> stream->window_shift, now_ms = bpf_ktime_get_ns() / NS_PER_MS;

	*tcp = (struct tcp_header){
		.source = port,
		.dest = copy->path.port,
		.seq = bpf_htonl(seq),
		.ack_seq = bpf_htonl(copy->received_seq),
		.words = (stream->has_timestamps ? sizeof(*tcp) : BARE_TCP_BYTES) << 2,
		.flags = FLAG_ACK | FLAG_PSH * is_not_zero(copy->size),
		.window = bpf_htons(window > MAX_WINDOW ? MAX_WINDOW : window),
		.option = TIMESTAMP_OPTION,
		.timestamp = bpf_htonl(now_ms + stream->timestamp_offset),
		.timestamp_echo = bpf_htonl(stream->peer_timestamp),
	};
}

static __always_inline bool send_segment(struct __sk_buff *skb, struct cut *cut,
					 struct stream *stream, struct early_copy *copy, __u32 seq,
					 char *bytes)
{
	__u64 size = READ_ONCE(copy->size), tcp_at = cut->segment.tcp_at;
	struct tcp_header tcp;

	barrier_var(size);
	if (size > MAX_PUB_BYTES)
		return false;
	fill_tcp_header(&tcp, stream, copy, seq, cut->flow.port);

	__u32 header_bytes = tcp.words >> 2;
	__u64 sum = sum_pseudo_header(copy->path.addresses, header_bytes + size);

	if (READ_ONCE(cut->is_checksum_unfinished))
		tcp.check = fold(sum);
	else
		tcp.check = negate(sum + sum_tcp_header(&tcp, stream->has_timestamps) +
				   sum_bytes(bytes, size));
	/* The whole header is written, and then the payload, or the packet's end, cuts it short. */
	if (bpf_skb_change_tail(skb, tcp_at + sizeof(tcp) + size, 0) ||
	    bpf_skb_store_bytes(skb, 0, copy->path.macs, sizeof(copy->path.macs), 0) ||
	    !write_ip_header(skb, cut, &copy->path, header_bytes + size) ||
	    bpf_skb_store_bytes(skb, tcp_at, &tcp, sizeof(tcp), 0) ||
	    (size && bpf_skb_store_bytes(skb, tcp_at + header_bytes, bytes, size, 0)) ||
	    (!stream->has_timestamps && bpf_skb_change_tail(skb, tcp_at + header_bytes + size, 0)))
		return false;
	stream->acked_seq = copy->received_seq;
	bpf_set_hash(skb, copy->path.flow_hash);
	return !bpf_clone_redirect(skb, copy->path.egress_ifindex, 0);
}

/* Comes before the sending, so that the core knows of a delivery before the client can act on it. */
static __always_inline void commit_msg(struct cut_state *state, struct stream *stream,
				       struct early_copy *copy)
{
	struct receiver *receiver = receiver_at(copy->receiver);
	struct receiver *first = copy->first_member ? receiver_at(copy->first_member) : 0;
	__u32 end = stream->early_bytes % EARLY_RING_BYTES + copy->size;

	if (first)
		first->round_robin++;
	if (receiver) {
		receiver->taken += 1 << RESERVED_BITS;
		receiver->bytes += state->cut->message_bytes;
	}
	if (end >= EARLY_RING_BYTES)
		stream->overhang = end - EARLY_RING_BYTES;
	stream->next_sent_seq += copy->size;
	WRITE_ONCE(stream->early_end_seq, stream->next_sent_seq);
	/* An exchange, which unlike a plain addition orders the writes on every CPU. */
	__sync_lock_test_and_set(&stream->early_bytes, stream->early_bytes + copy->size);
	state->stats->deliveries++;
	state->stats->bytes_out += state->cut->message_bytes;
}

static __always_inline bool has_passed_half(struct stream *stream, __u32 size)
{
	return stream->early_bytes - READ_ONCE(stream->copied_bytes) - EARLY_RING_BYTES / 2 < size;
}

static __always_inline void send_some(struct __sk_buff *skb, struct cut_state *state)
{
	struct cut *cut = state->cut;

#pragma nounroll
	for (__u64 step = 0; step < SENT_PER_CALL; step++) {
		__u32 index = READ_ONCE(cut->done);
		struct early_copy *copy = &cut->copies[index % COPY_SLOTS];

		if (index >= cut->copy_count)
			break;
		WRITE_ONCE(cut->done, index + 1);

		struct stream *stream = stream_at(copy->slot);
		char *bytes = stream ? ring_at(copy->slot, stream->early_bytes) : 0;

		if (!bytes)
			break;

		__u32 seq = READ_ONCE(stream->stack_sent_seq);

		if (copy->size) {
			seq = stream->next_sent_seq;
			commit_msg(state, stream, copy);
		} else if (is_ahead_of(stream, seq)) {
			seq = stream->early_end_seq;
		}
		if (!send_segment(skb, cut, stream, copy, seq, bytes))
			state->stats->unsent++;
		watch(stream, copy->slot);
		if (has_passed_half(stream, READ_ONCE(copy->size)))
			wake_worker(stream, copy->slot);
	}
}

#endif
