/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Finds and validates the frame in a packet. The core must accept every frame that passes here. */
#ifndef SUBDUCT_PACKET_H
#define SUBDUCT_PACKET_H

#include <linux/if_ether.h>
#include <linux/ip.h>
#include <linux/ipv6.h>
#include <linux/pkt_cls.h>
#include <linux/udp.h>

#include "frame.h"
#include "maps.h"

#define TC_NEXT TC_ACT_UNSPEC /* passes the packet on to other TC programs, and then up */
#define PROTOCOL_UDP 17
#define IP_MORE_FRAGMENTS 0x2000
#define IP_FRAGMENT_OFFSET 0x1fff
#define VLAN_ID_MASK 0x0fff

/* Hides a value's origin from the compiler, whose optimisations the verifier could not follow. */
#define barrier_var(value) asm volatile("" : "+r"(value))
/* Reads from memory each time, so that the verifier sees one state in a loop and not many. */
#define READ_ONCE(place) (*(volatile typeof(place) *)&(place))
#define WRITE_ONCE(place, value) (*(volatile typeof(place) *)&(place) = (value))

/* 1 or 0, with no branch. Each branch in a loop makes the verifier's work longer. */
static __always_inline __u32 is_not_zero(__u32 value)
{
	__u64 negative = -(__u64)value;

	barrier_var(negative);
	return negative >> 63;
}

struct vlan_tag {
	__u16 control;
	__u16 protocol;
};

struct datagram {
	struct udphdr udp;
	struct frame_header frame;
} __attribute__((packed, aligned(2)));

/* Where the parts of a packet are. */
struct packet {
	struct ethhdr *eth;
	void *ip;
	struct datagram *datagram;
	void *end;
	__u64 is_ipv6;
	__u64 tagged; /* a VLAN tag is among its bytes; the kernel takes it out before TC runs */
};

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

static __always_inline void set_pointers(struct packet *packet, void *start, void *end)
{
	packet->eth = start;
	packet->end = end;
	packet->ip = start + sizeof(struct ethhdr) + (packet->tagged ? sizeof(struct vlan_tag) : 0);
	packet->datagram =
		packet->ip + (packet->is_ipv6 ? sizeof(struct ipv6hdr) : sizeof(struct iphdr));
}

static __always_inline bool has_whole_header(struct packet *packet)
{
	return (void *)(packet->datagram + 1) <= packet->end;
}

static __always_inline struct vlan_tag *tag_of(struct packet *packet)
{
	return (struct vlan_tag *)(packet->eth + 1);
}

/* The source address, then the destination. */
static __always_inline __u32 *addresses_of(struct packet *packet)
{
	return packet->ip + (packet->is_ipv6 ? __builtin_offsetof(struct ipv6hdr, saddr)
					     : __builtin_offsetof(struct iphdr, saddr));
}

static __always_inline __u32 frame_size(struct packet *packet)
{
	return bpf_ntohs(packet->datagram->udp.len) - sizeof(struct udphdr);
}

/* Whether this is UDP for the broker's port. Nothing else is touched, or even counted. */
static __always_inline bool is_for_broker(struct packet *packet, void *start, void *end, __u16 port,
					  bool may_be_tagged)
{
	struct ethhdr *eth = start;
	struct vlan_tag *tag = (void *)(eth + 1);

	if ((void *)(tag + 1) > end)
		return false;
	packet->tagged = may_be_tagged && eth->h_proto == bpf_htons(ETH_P_8021Q);
	if (may_be_tagged)
		barrier_var(packet->tagged);

	__u16 protocol = packet->tagged ? tag->protocol : eth->h_proto;

	packet->is_ipv6 = protocol == bpf_htons(ETH_P_IPV6);
	barrier_var(packet->is_ipv6);
	set_pointers(packet, start, end);
	if ((void *)(&packet->datagram->udp + 1) > end)
		return false;
	if (packet->is_ipv6) {
		struct ipv6hdr *ip = packet->ip;

		return ip->version == 6 && ip->nexthdr == PROTOCOL_UDP &&
		       packet->datagram->udp.dest == port;
	}

	struct iphdr *ip = packet->ip;
	struct udphdr *udp = packet->ip + ip->ihl * 4;

	barrier_var(udp);
	return protocol == bpf_htons(ETH_P_IP) && ip->version == 4 && ip->protocol == PROTOCOL_UDP &&
	       !(ip->frag_off & bpf_htons(IP_FRAGMENT_OFFSET)) && (void *)(udp + 1) <= end &&
	       udp->dest == port;
}

static __always_inline enum fallback check_ip(struct packet *packet, __u32 packet_size)
{
	__u32 udp_size = packet_size - ((void *)packet->datagram - (void *)packet->eth);
	struct iphdr *ip4 = packet->ip;
	struct ipv6hdr *ip6 = packet->ip;

	if (packet->is_ipv6) {
		if (bpf_ntohs(ip6->payload_len) != udp_size || !packet->datagram->udp.check)
			return FALLBACK_MALFORMED;
	} else if (ip4->ihl != 5) {
		return FALLBACK_IP_OPTIONS;
	} else if (ip4->frag_off & bpf_htons(IP_MORE_FRAGMENTS)) {
		return FALLBACK_FRAGMENT;
	} else if (bpf_ntohs(ip4->tot_len) != sizeof(*ip4) + udp_size) {
		return FALLBACK_MALFORMED;
	}
	return bpf_ntohs(packet->datagram->udp.len) == udp_size ? FALLBACK_NONE : FALLBACK_MALFORMED;
}

static __always_inline enum fallback check_frame_header(struct packet *packet)
{
	struct frame_header *frame = &packet->datagram->frame;

	if (frame->magic != FRAME_MAGIC || frame->version != FRAME_VERSION ||
	    frame_size(packet) > FRAME_MAX_BYTES)
		return FALLBACK_MALFORMED;
	if (frame->kind == FRAME_ACK)
		return FALLBACK_NONE;
	if (frame->kind != FRAME_PUB)
		return FALLBACK_CONTROL_FRAME;
	if (!frame->count || !frame->subject_len)
		return FALLBACK_MALFORMED;
	if (frame->subject_len > MAX_SUBJECT_BYTES || frame->reply_len > MAX_SUBJECT_BYTES)
		return FALLBACK_UNUSUAL_SUBJECT;
	return FALLBACK_NONE;
}

static __always_inline bool reply_is_valid(struct frame_header *frame, void *end)
{
	__u8 *reply = (__u8 *)(frame + 1) + frame->subject_len;

#pragma nounroll
	for (__u64 at = 0; at < MAX_SUBJECT_BYTES; at++) {
		barrier_var(at);
		if (at == READ_ONCE(frame->reply_len))
			break;
		if ((void *)(reply + at + 1) > end || reply[at] <= ' ')
			return false;
	}
	return true;
}

/* Whether the payloads end just where the frame does. */
static __always_inline bool payloads_are_valid(struct frame_header *frame, void *end, __u32 size)
{
	__u64 at = sizeof(*frame) + frame->subject_len + frame->reply_len;

#pragma nounroll
	for (__u64 seen = 0; seen < FRAME_MAX_PAYLOADS; seen++) {
		if (seen == READ_ONCE(frame->count))
			break;
		if (at >= FRAME_MAX_BYTES)
			return false;
		barrier_var(at);

		__u16 *length = (void *)frame + (at & (FRAME_MAX_BYTES - 1));

		if ((void *)(length + 1) > end)
			return false;
		at += sizeof(*length) + *length;
	}
	return at == size;
}

/* `at` is where the payloads end. Returns NULL if the packet does not hold a trailer there. */
static __always_inline struct frame_trailer *trailer_at(struct packet *packet, __u64 at)
{
	barrier_var(at);

	struct frame_trailer *trailer = (void *)&packet->datagram->frame + (at & (FRAME_MAX_BYTES - 1));

	return (void *)(trailer + 1) > packet->end ? 0 : trailer;
}

#endif
