/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Readdresses a packet to a receiver.
 *
 * The UDP checksum field holds either a finished checksum or, from a sender on this machine, only
 * the sum of the pseudo-header, which a device finishes later. XDP cannot see which. So the field
 * is moved by the change in the addresses, which is right for an unfinished one, and the frame's
 * ballast takes up whatever keeps the sum of the whole as it was, which is right for a finished
 * one. A corrupt packet stays corrupt.
 */
#ifndef SUBDUCT_REWRITE_H
#define SUBDUCT_REWRITE_H

#include "deal.h"

#define HOP_LIMIT 64

/* Arithmetic modulo 0xffff. A sum that is not 0 folds to 1..0xffff, so never to "no checksum". */
static __always_inline __u16 fold(__u64 sum)
{
	sum = (sum & 0xffffff) + (sum >> 24 << 8);
	sum = (sum & 0xffff) + (sum >> 16);
	return sum + (sum >> 16);
}

static __always_inline __u16 minus(__u64 sum)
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

static __always_inline __u64 sum_addresses(__u32 *addresses, bool six)
{
	return six ? sum_words(addresses, 8) : sum_words(addresses, 2);
}

/* `addresses` is the sum of the receiver's. No sum reads back a write, which would stall the CPU. */
static __always_inline void readdress(struct packet *packet, struct receiver *receiver,
				      __u64 addresses)
{
	__builtin_memcpy(__builtin_assume_aligned(packet->eth, 4),
			 __builtin_assume_aligned(receiver->macs, 4), sizeof(receiver->macs));
	if (packet->six) {
		__builtin_memcpy(addresses_of(packet), receiver->addresses, 32);
		((struct ipv6hdr *)packet->ip)->hop_limit = HOP_LIMIT;
		return;
	}

	struct iphdr *ip = packet->ip;
	__u64 before = sum_words(&ip->id, 4); /* The checksum is among them. */
	/* A narrower link on the way may cut it up, so each copy needs an id of its own. */
	__u16 id = bpf_get_prandom_u32();

	ip->id = id;
	ip->frag_off = 0;
	ip->ttl = HOP_LIMIT;
	ip->check = minus(id + (HOP_LIMIT | PROTOCOL_UDP << 8) + addresses + minus(before));
	__builtin_memcpy(addresses_of(packet), receiver->addresses, 8);
}

static __always_inline void rewrite(struct packet *packet, struct receiver *receiver,
				    struct share share, __u16 port)
{
	struct udphdr *udp = &packet->datagram->udp;
	struct frame_header *frame = &packet->datagram->frame;
	__u64 addresses = sum_addresses(receiver->addresses, packet->six);
	__u64 moved = addresses + minus(sum_addresses(addresses_of(packet), packet->six));
	/* The other words that change under the UDP checksum: ports, kind and key. */
	__u64 before = sum_words(udp, 1) + (frame->kind << 8) + sum_words(&frame->secret_low, 3);
	__u64 after = port + receiver->port + (FRAME_MSG << 8) + (share.step | share.start << 8) +
		      sum_words(&receiver->sid, 2);

	readdress(packet, receiver, addresses);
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
		frame->checksum_adjustment = fold(before + minus(after + 2 * moved));
	}
}

#endif
