/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The XDP program: drops a frame that has no receiver, and sends on any that makes one packet. */
#ifndef SUBDUCT_XDP_H
#define SUBDUCT_XDP_H

#include "rewrite.h"

#define CHUNK_BYTES 128
#define MAX_CHUNKS 32

/* rewrite.h explains unfinished checksums. One finished checksum in 65,535 looks the same. */
static __always_inline bool checksum_looks_unfinished(struct packet *packet)
{
	struct udphdr *udp = &packet->datagram->udp;
	__u64 addresses = sum_addresses(addresses_of(packet), packet->is_ipv6);

	return udp->check == fold(addresses + bpf_htons(PROTOCOL_UDP) + udp->len);
}

/* Sums the datagram as a NIC would. Returns false, with the packet untouched, if it is too long. */
static __always_inline bool finish_checksum(struct xdp_md *context, struct packet *packet)
{
	__u32 start = (void *)packet->datagram - (void *)packet->eth, sum = 0;

#pragma nounroll
	for (__u32 done = 0; done < MAX_CHUNKS * CHUNK_BYTES; done += CHUNK_BYTES) {
		__u64 size = bpf_ntohs(READ_ONCE(packet->datagram->udp.len)) - done;
		__u32 chunk[CHUNK_BYTES / 4] __attribute__((aligned(8))) = {};
		bool is_last = size <= CHUNK_BYTES;

		size = is_last ? size - 1 : CHUNK_BYTES - 1;
		barrier_var(size);
		if (bpf_xdp_load_bytes(context, start + done, chunk, size % CHUNK_BYTES + 1))
			break;
		sum = bpf_csum_diff(0, 0, chunk, CHUNK_BYTES, sum);
		if (is_last) {
			packet->datagram->udp.check = negate(sum) ?: 0xffff;
			return true;
		}
	}
	return false;
}

/* The receiver, if there is only one or if one queue group is to get one message. */
static __always_inline struct receiver *only_receiver(struct receiver *first,
						      struct decision *decision)
{
	__u32 count = decision->set.count;

	if (count == 1)
		return first;
	if (first->group_size == count && decision->messages == 1)
		return receiver_at(decision, first->round_robin % count);
	return 0;
}

/* XDP_TX sends by the ingress interface, and can only change a VLAN tag that is in the packet. */
static __always_inline bool can_use_xdp_tx(struct packet *packet, __u32 ifindex,
					   struct decision *decision, struct receiver *receiver)
{
	if (receiver->hook_ifindex != ifindex)
		return false;
	return packet->tagged ? receiver->vlan : !(receiver->vlan | decision->vlan);
}

/* Returns the verdict, and the reason if that is XDP_PASS. */
static __always_inline int serve_one(struct xdp_md *context, struct packet *packet,
				     struct decision *decision, struct settings *config,
				     struct counters *stats, enum fallback *reason)
{
	__u32 ifindex = context->ingress_ifindex;
	struct receiver *first = decision->set.count ? receiver_at(decision, 0) : 0;
	struct receiver *receiver = first ? only_receiver(first, decision) : 0;
	bool is_answer = !first || (receiver && receiver->client == decision->skip_client);
	struct copy copy;

	if (is_answer && (*reason = reason_not_to_drop(decision)))
		return XDP_PASS;
	if (is_answer && !needs_answer(decision)) {
		count_unwanted(stats, decision);
		return XDP_DROP;
	}
	*reason = FALLBACK_MODE;
	if (decision->flags & FRAME_REPAIR)
		return XDP_PASS;
	if (is_answer) {
		struct session *session = sessions.lookup(&decision->answer_to);

		if (!session || (decision->is_ack && !config->xdp_forwards))
			return XDP_PASS;
		receiver = &session->self;
		copy = answer(decision, 0);
	} else {
		if (!receiver || !config->xdp_forwards || decision->set.has_stream ||
		    decision->flags & FRAME_WANTS_RECEIPT)
			return XDP_PASS;
		copy = whole_copy(receiver, decision);
		copy.sid |= (__u64)copy.weight << 32;
		/* This receiver sends no ack, so a receipt is due. With no TC, a repair asks for it. */
		if ((decision->flags ^ copy.flags) & FRAME_RELIABLE && config->tc_follows)
			return XDP_PASS;
	}
	if (!can_use_xdp_tx(packet, ifindex, decision, receiver) || !has_whole_header(packet))
		return XDP_PASS;
	/* Native XDP forgets that a checksum was left for a device to finish. */
	if (checksum_looks_unfinished(packet) && native_interfaces.lookup(&ifindex) &&
	    !finish_checksum(context, packet))
		return XDP_PASS;

	if (is_answer) {
		count_unwanted(stats, decision);
		count_answer(stats, decision);
	} else {
		advance_round_robin(first, decision);
		count_input(stats, decision);
		count_delivery(stats, receiver, decision, &copy);
		stats->xdp_frames++;
	}
	if (packet->tagged)
		tag_of(packet)->control = (tag_of(packet)->control & ~bpf_htons(VLAN_ID_MASK)) |
					  bpf_htons(receiver->vlan);
	rewrite(packet, receiver, &copy, config->port);
	return XDP_TX;
}

int subduct_xdp(struct xdp_md *context)
{
	void *start = (void *)(long)context->data, *end = (void *)(long)context->data_end;
	int zero = 0, verdict = XDP_PASS;
	struct settings *config = settings.lookup(&zero);
	struct counters *stats = counters.lookup(&zero);
	struct packet packet;

	if (!config || !stats || config->xdp_is_idle ||
	    !is_for_broker(&packet, start, end, config->port, true))
		return XDP_PASS;

	struct ingress ingress = { end - start, context->ingress_ifindex, 0, packet.tagged };
	struct decision decision = {};

	if (packet.tagged)
		ingress.vlan = bpf_ntohs(tag_of(&packet)->control) & VLAN_ID_MASK;

	enum fallback reason = decide(&packet, &ingress, config, &decision);

	if (!reason)
		verdict = serve_one(context, &packet, &decision, config, stats, &reason);
	if (verdict == XDP_PASS) {
		if (config->tc_follows) /* TC will decide again, and count the frame. */
			return XDP_PASS;
		/* A jumbo frame comes in several buffers, of which only the first was read. */
		if (reason == FALLBACK_MALFORMED && bpf_xdp_get_buff_len(context) > ingress.size)
			reason = FALLBACK_MODE;
		count_fallback(stats, reason);
	}
	track_usage(&decision);
	return verdict;
}

#endif
