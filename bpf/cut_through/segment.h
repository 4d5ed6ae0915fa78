/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Reads a TCP segment's headers, finds its socket, and works with sequence numbers and sums. */
#ifndef SUBDUCT_CUT_SEGMENT_H
#define SUBDUCT_CUT_SEGMENT_H

#include "../rewrite.h"
#include "../stream.h"

#define NS_PER_MS 1000000
#define PROTOCOL_TCP 6
#define STATE_ESTABLISHED 1
#define STATE_LISTEN 10
#define FLAG_FIN 0x01
#define FLAG_SYN 0x02
#define FLAG_RST 0x04
#define FLAG_PSH 0x08
#define FLAG_ACK 0x10
#define TIMESTAMP_OPTION bpf_htonl(0x0101080a) /* behind two bytes of padding, as all stacks send it */
#define SUM_CHUNK_BYTES 512 /* the most that `bpf_csum_diff` takes before Linux 6.13 */

struct tcp_header {
	__u16 source;
	__u16 dest;
	__u32 seq;
	__u32 ack_seq;
	__u8 words; /* in its upper half */
	__u8 flags;
	__u16 window;
	__u16 check;
	__u16 urgent;
	/* These three may be missing. */
	__u32 option;
	__u32 timestamp;
	__u32 timestamp_echo;
};

#define BARE_TCP_BYTES __builtin_offsetof(struct tcp_header, option)
#define MAX_SEGMENT_HEADER_BYTES (ETH_HLEN + sizeof(struct ipv6hdr) + sizeof(struct tcp_header))

union ip_header {
	struct iphdr v4;
	struct ipv6hdr v6;
};

/* A copy of the headers, so that it does not matter where the driver has put them. */
struct segment {
	union ip_header ip;
	struct tcp_header tcp;
	__u32 is_ipv6;
	__u32 tcp_at;
	__u32 payload_at;
	__u32 size; /* of the payload */
	__u32 seq;
	__u32 ack_seq;
	__u32 has_timestamp;
};

/* A connection. The broker's address and port come first, and an IPv4 address takes one word. */
struct flow {
	__u32 addresses[8];
	__u16 port;
	__u16 peer_port;
	__u32 is_ipv6;
};

struct socket_state {
	__u32 state;
	__u32 received_seq;
	__u32 sent_seq;
	__u32 acked_seq; /* by the peer */
	__u32 max_segment_bytes;
	__u32 min_round_trip_us;
	__u32 now_ms; /* only for the control plane */
};

static __always_inline bool is_after(__u32 seq, __u32 other)
{
	return (__s32)(other - seq) < 0;
}

static __always_inline __u32 later_of(__u32 seq, __u32 other)
{
	return is_after(seq, other) ? seq : other;
}

/* Returns false unless it is TCP, directly behind a whole IP header. */
static __always_inline bool read_segment(struct __sk_buff *skb, struct segment *segment)
{
	union ip_header *ip = &segment->ip;
	__u32 end;

	segment->is_ipv6 = skb->protocol == bpf_htons(ETH_P_IPV6);
	if (skb->protocol == bpf_htons(ETH_P_IP)) {
		if (bpf_skb_load_bytes(skb, ETH_HLEN, ip, sizeof(ip->v4)) ||
		    ip->v4.protocol != PROTOCOL_TCP ||
		    ip->v4.frag_off & bpf_htons(IP_MORE_FRAGMENTS | IP_FRAGMENT_OFFSET))
			return false;
		segment->tcp_at = ETH_HLEN + ip->v4.ihl * 4;
		end = ETH_HLEN + bpf_ntohs(ip->v4.tot_len);
	} else {
		if (!segment->is_ipv6 || bpf_skb_load_bytes(skb, ETH_HLEN, ip, sizeof(ip->v6)) ||
		    ip->v6.nexthdr != PROTOCOL_TCP)
			return false;
		segment->tcp_at = ETH_HLEN + sizeof(ip->v6);
		end = segment->tcp_at + bpf_ntohs(ip->v6.payload_len);
	}
	if (skb->gso_size) /* A batch of over 64 KiB has no length in its header. */
		end = skb->len;
	if (bpf_skb_load_bytes(skb, segment->tcp_at, &segment->tcp, sizeof(segment->tcp)) &&
	    bpf_skb_load_bytes(skb, segment->tcp_at, &segment->tcp, BARE_TCP_BYTES))
		return false;

	__u32 header_bytes = (segment->tcp.words >> 4) * 4;

	segment->payload_at = segment->tcp_at + header_bytes;
	segment->size = end - segment->payload_at;
	segment->seq = bpf_ntohl(segment->tcp.seq);
	segment->ack_seq = bpf_ntohl(segment->tcp.ack_seq);
	segment->has_timestamp =
		header_bytes >= sizeof(segment->tcp) && segment->tcp.option == TIMESTAMP_OPTION;
	return header_bytes >= BARE_TCP_BYTES && segment->payload_at <= end && end <= skb->len;
}

static __always_inline void flow_of(struct segment *segment, struct flow *flow, bool is_from_client)
{
	__builtin_memset(flow, 0, sizeof(*flow));
	flow->is_ipv6 = segment->is_ipv6;
	flow->port = is_from_client ? segment->tcp.dest : segment->tcp.source;
	flow->peer_port = is_from_client ? segment->tcp.source : segment->tcp.dest;
	if (segment->is_ipv6) {
		__builtin_memcpy(&flow->addresses[4 * is_from_client], &segment->ip.v6.saddr, 16);
		__builtin_memcpy(&flow->addresses[4 * !is_from_client], &segment->ip.v6.daddr, 16);
	} else {
		flow->addresses[is_from_client] = segment->ip.v4.saddr;
		flow->addresses[!is_from_client] = segment->ip.v4.daddr;
	}
}

/* Returns false if the stack has no such connection. */
static __always_inline bool read_socket(struct __sk_buff *skb, struct flow *flow,
					struct socket_state *state)
{
	struct bpf_sock_tuple tuple = {};
	struct bpf_sock *socket;

	if (READ_ONCE(flow->is_ipv6)) {
		__builtin_memcpy(tuple.ipv6.saddr, &flow->addresses[4], 16);
		__builtin_memcpy(tuple.ipv6.daddr, &flow->addresses[0], 16);
		tuple.ipv6.sport = flow->peer_port;
		tuple.ipv6.dport = flow->port;
		socket = bpf_sk_lookup_tcp(skb, &tuple, sizeof(tuple.ipv6), BPF_F_CURRENT_NETNS, 0);
	} else {
		tuple.ipv4.saddr = flow->addresses[1];
		tuple.ipv4.daddr = flow->addresses[0];
		tuple.ipv4.sport = flow->peer_port;
		tuple.ipv4.dport = flow->port;
		socket = bpf_sk_lookup_tcp(skb, &tuple, sizeof(tuple.ipv4), BPF_F_CURRENT_NETNS, 0);
	}
	if (!socket)
		return false;

	struct bpf_tcp_sock *tcp = bpf_tcp_sock(socket);

	state->state = STATE_LISTEN;
	if (tcp) {
		state->state = socket->state;
		state->received_seq = READ_ONCE(tcp->rcv_nxt);
		state->sent_seq = READ_ONCE(tcp->snd_nxt);
		state->acked_seq = READ_ONCE(tcp->snd_una);
		state->max_segment_bytes = READ_ONCE(tcp->mss_cache);
		state->min_round_trip_us = READ_ONCE(tcp->rtt_min);
	}
	bpf_sk_release(socket);
	return READ_ONCE(state->state) != STATE_LISTEN;
}

/* Changes one word of the TCP header. A wrong checksum stays wrong, and an unfinished one right. */
static __always_inline void replace_word(struct __sk_buff *skb, struct segment *segment,
					 __u32 *word, __u32 value)
{
	__u32 at = segment->tcp_at + ((void *)word - (void *)&segment->tcp);
	__u32 check_at = segment->tcp_at + __builtin_offsetof(struct tcp_header, check);

	if (!bpf_l4_csum_replace(skb, check_at, *word, value, sizeof(value)))
		bpf_skb_store_bytes(skb, at, &value, sizeof(value), 0);
}

/* The ones' complement sum of up to MAX_PUB_BYTES, which must have four more bytes behind them. */
static __always_inline __u64 sum_bytes(void *bytes, __u64 size)
{
	__u64 sum = 0;

#pragma unroll
	for (__u64 at = 0; at < MAX_PUB_BYTES; at += SUM_CHUNK_BYTES) {
		__u64 chunk = (size & ~3ull) - at;

		barrier_var(chunk);
		if ((__s64)chunk <= 0)
			break;
		if (chunk > SUM_CHUNK_BYTES)
			chunk = SUM_CHUNK_BYTES;
		sum += (__u32)bpf_csum_diff(0, 0, bytes + at, chunk, 0);
	}

	__u64 last_at = size & ~3ull;

	barrier_var(last_at);
	if (last_at > MAX_PUB_BYTES)
		return 0;
	return sum + (*(__u32 *)(bytes + last_at) & ((1ull << size % 4 * 8) - 1));
}

static __always_inline __u64 sum_pseudo_header(__u32 *addresses, __u16 tcp_bytes)
{
	return sum_words(addresses, 4) + sum_words(addresses + 4, 4) + bpf_htons(PROTOCOL_TCP) +
	       bpf_htons(tcp_bytes);
}

static __always_inline __u64 sum_tcp_header(struct tcp_header *tcp, bool has_timestamp)
{
	return sum_words(tcp, 4) + sum_words(&tcp->check, 1) +
	       (has_timestamp ? sum_words(&tcp->option, 3) : 0);
}

static __always_inline __u64 sum_ipv4_header(struct iphdr *ip)
{
	return sum_words(ip, 4) + sum_words(&ip->daddr, 1);
}

#endif
