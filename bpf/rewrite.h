/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Readdresses a packet to a receiver.
 *
 * The UDP checksum field holds either a finished checksum or, from a sender on this machine, only
 * the sum of the pseudo-header, which a device finishes later. XDP cannot see which. So the field
 * is moved by the change in the addresses, which is right for an unfinished checksum. Then the
 * frame's `checksum_adjustment` is set so that the sum of the whole datagram stays as it was, which
 * is right for a finished one. A corrupt packet stays corrupt.
 *
 * A receiver that knows no trailers gets lengths that end before it, which makes it padding.
 */
#ifndef SUBDUCT_REWRITE_H
#define SUBDUCT_REWRITE_H

#include "delivery.h"

#define HOP_LIMIT 64

/* Up to four. bcc would not unroll a loop here. */
static __always_inline __u64 sum_words(void *at, int count)
{
	volatile __u32 *words = at;

	return (__u64)words[0] + (count > 1 ? words[1] : 0) + (count > 2 ? words[2] : 0) +
	       (count > 3 ? words[3] : 0);
}

static __always_inline __u64 sum_addresses(__u32 *addresses, bool is_ipv6)
{
	return is_ipv6 ? sum_words(addresses, 4) + sum_words(addresses + 4, 4)
		       : sum_words(addresses, 2);
}

/* Rewrites the Ethernet and IP headers. No sum reads back a write, which would stall the CPU. */
static __always_inline void readdress(struct packet *packet, struct path *path, __u64 address_sum,
				      __u16 udp_bytes)
{
	__builtin_memcpy(__builtin_assume_aligned(packet->eth, 4),
			 __builtin_assume_aligned(path->macs, 4), sizeof(path->macs));
	if (packet->is_ipv6) {
		__builtin_memcpy(addresses_of(packet), path->addresses, 32);
		((struct ipv6hdr *)packet->ip)->hop_limit = HOP_LIMIT;
		((struct ipv6hdr *)packet->ip)->payload_len = bpf_htons(udp_bytes);
		return;
	}

	struct iphdr *ip = packet->ip;
	__u64 before = ip->tot_len + sum_words(&ip->id, 4); /* These include the old checksum. */
	__u16 length = bpf_htons(sizeof(*ip) + udp_bytes);
	/* A link with a smaller MTU may fragment the packet, so each copy needs its own id. */
	__u16 id = bpf_get_prandom_u32();

	ip->tot_len = length;
	ip->id = id;
	ip->frag_off = 0;
	ip->ttl = HOP_LIMIT;
	ip->check = negate(length + id + (HOP_LIMIT | PROTOCOL_UDP << 8) + address_sum +
			   negate(before));
	__builtin_memcpy(addresses_of(packet), path->addresses, 8);
}

static __always_inline void rewrite(struct packet *packet, struct copy *copy, __u16 port)
{
	struct path *path = &copy->path;
	struct udphdr *udp = &packet->datagram->udp;
	struct frame_header *frame = &packet->datagram->frame;
	__u16 udp_bytes = sizeof(*udp) + copy->bytes, length = bpf_htons(udp_bytes);
	__u64 address_sum = sum_addresses(path->addresses, packet->is_ipv6);
	__u64 moved = address_sum + length +
		      negate(sum_addresses(addresses_of(packet), packet->is_ipv6) + udp->len);
	/* The other words that change under the UDP checksum: ports, length, kind, flags and key. */
	__u64 before = sum_words(udp, 1) + udp->len + ((frame->kind + frame->flags) << 8) +
		       sum_words(&frame->secret_low, 3);
	__u64 after = port + path->port + length + ((copy->kind + copy->flags) << 8) +
		      (copy->step | copy->start << 8) + (__u32)copy->sid + (copy->sid >> 32);

	readdress(packet, path, address_sum, udp_bytes);
	udp->source = port;
	udp->dest = path->port;
	udp->len = length;
	frame->kind = copy->kind;
	frame->flags = copy->flags;
	frame->checksum_adjustment = 0;
	frame->share_step = copy->step;
	frame->share_start = copy->start;
	frame->sid = copy->sid;
	if (udp->check) {
		udp->check = fold(udp->check + moved);
		/* The move counts twice: once in the pseudo-header, and once in the field. */
		frame->checksum_adjustment = fold(before + negate(after + 2 * moved));
	}
}

#endif
