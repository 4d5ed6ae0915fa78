/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Readdresses a packet to a receiver.
 *
 * The UDP checksum field holds either a finished checksum or, from a sender on this machine, only
 * the sum of the pseudo-header, which a device finishes later. XDP cannot see which. So the field
 * is moved by the change in the addresses, which is right for an unfinished checksum. Then the
 * frame's `checksum_adjustment` is set so that the sum of the whole datagram stays as it was, which
 * is right for a finished one. A corrupt packet stays corrupt.
 */
#ifndef SUBDUCT_REWRITE_H
#define SUBDUCT_REWRITE_H

#include "delivery.h"

#define HOP_LIMIT 64

/* Ones' complement sums. One that is not 0 folds to 1..0xffff, so never to "no checksum". */
static __always_inline __u16 fold(__u64 sum)
{
	sum = (sum & 0xffffff) + (sum >> 24 << 8);
	sum = (sum & 0xffff) + (sum >> 16);
	return sum + (sum >> 16);
}

static __always_inline __u16 negate(__u64 sum)
{
	return ~fold(sum);
}

static __always_inline __u64 sum_words(void *at, int words)
{
	__u64 sum = 0;

#pragma unroll
	for (int word = 0; word < words; word++)
		sum += ((volatile __u32 *)at)[word];
	return sum;
}

static __always_inline __u64 sum_addresses(__u32 *addresses, bool is_ipv6)
{
	return is_ipv6 ? sum_words(addresses, 8) : sum_words(addresses, 2);
}

/* Rewrites the Ethernet and IP headers. No sum reads back a write, which would stall the CPU. */
static __always_inline void readdress(struct packet *packet, struct receiver *receiver,
				      __u64 address_sum)
{
	__builtin_memcpy(__builtin_assume_aligned(packet->eth, 4),
			 __builtin_assume_aligned(receiver->macs, 4), sizeof(receiver->macs));
	if (packet->is_ipv6) {
		__builtin_memcpy(addresses_of(packet), receiver->addresses, 32);
		((struct ipv6hdr *)packet->ip)->hop_limit = HOP_LIMIT;
		return;
	}

	struct iphdr *ip = packet->ip;
	__u64 before = sum_words(&ip->id, 4); /* These words include the old checksum. */
	/* A link with a smaller MTU may fragment the packet, so each copy needs its own id. */
	__u16 id = bpf_get_prandom_u32();

	ip->id = id;
	ip->frag_off = 0;
	ip->ttl = HOP_LIMIT;
	ip->check = negate(id + (HOP_LIMIT | PROTOCOL_UDP << 8) + address_sum + negate(before));
	__builtin_memcpy(addresses_of(packet), receiver->addresses, 8);
}

static __always_inline void rewrite(struct packet *packet, struct receiver *receiver,
				    struct share share, __u16 port)
{
	struct udphdr *udp = &packet->datagram->udp;
	struct frame_header *frame = &packet->datagram->frame;
	__u64 address_sum = sum_addresses(receiver->addresses, packet->is_ipv6);
	__u64 moved = address_sum + negate(sum_addresses(addresses_of(packet), packet->is_ipv6));
	/* The other words that change under the UDP checksum: the ports, kind and secret. */
	__u64 before = sum_words(udp, 1) + (frame->kind << 8) + sum_words(&frame->secret_low, 3);
	__u64 after = port + receiver->port + (FRAME_MSG << 8) + (share.step | share.start << 8) +
		      sum_words(&receiver->sid, 2);

	readdress(packet, receiver, address_sum);
	udp->source = port;
	udp->dest = receiver->port;
	frame->kind = FRAME_MSG;
	frame->checksum_adjustment = 0;
	frame->share_step = share.step;
	frame->share_start = share.start;
	frame->sid = receiver->sid;
	if (udp->check) {
		udp->check = fold(udp->check + moved);
		/* The move counts twice: once in the pseudo-header, and once in the field. */
		frame->checksum_adjustment = fold(before + negate(after + 2 * moved));
	}
}

#endif
