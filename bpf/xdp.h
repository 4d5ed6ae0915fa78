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

/* XDP_TX sends by the ingress interface, and can only change a VLAN tag that is in the packet. */
static __always_inline bool can_use_xdp_tx(struct packet *packet, __u32 ifindex,
					   struct decision *decision, struct path *path)
{
	if (path->hook_ifindex != ifindex)
		return false;
	return packet->tagged ? path->vlan : !(path->vlan | decision->vlan);
}

/* Returns false, with the packet untouched, if XDP cannot send it. */
static __always_inline bool readdress_for_xdp(struct xdp_md *context, struct decision *decision,
					      struct copy *copy, __u16 port)
{
	void *start = (void *)(long)context->data, *end = (void *)(long)context->data_end;
	__u32 ifindex = context->ingress_ifindex;
	struct packet packet;

	if (!is_for_broker(&packet, start, end, port, true) || !has_whole_header(&packet) ||
	    !can_use_xdp_tx(&packet, ifindex, decision, &copy->path))
		return false;
	/* Native XDP forgets that a checksum was left for a device to finish. */
	if (checksum_looks_unfinished(&packet) && native_interfaces.lookup(&ifindex) &&
	    !finish_checksum(context, &packet))
		return false;
	if (packet.tagged)
		tag_of(&packet)->control = (tag_of(&packet)->control & ~bpf_htons(VLAN_ID_MASK)) |
					   bpf_htons(copy->path.vlan);
	rewrite(&packet, copy, port);
	return true;
}

/* Lists the frame's receivers, unless they need more than one packet. */
static __always_inline enum fallback list_for_xdp(struct table_head *head, struct route *route)
{
	struct decision *decision = &route->decision;
	struct receiver_list *list = &route->list;
	__u32 *counts = decision->match.counts;
	enum fallback reason;

	if (counts[KIND_PLAIN] + !!counts[KIND_MEMBER] > 1 + !!decision->skip_client ||
	    counts[KIND_MEMBER] > MAX_XDP_MEMBERS)
		return FALLBACK_MODE;
	begin_list(list);
	if ((reason = list_receivers(head, decision, list, MAX_XDP_MEMBERS + 2)))
		return reason;

	bool is_one_share = list->receivers[0].group_size == list->count && decision->messages == 1;

	return is_listed(decision, list) && (list->count < 2 || is_one_share) ? FALLBACK_NONE
									       : FALLBACK_MODE;
}

/* Plans the copy for the only receiver, or for the member of the only group whose turn it is. */
static __always_inline enum fallback plan_for_xdp(struct table_head *head, struct route *route,
						  struct settings *config, struct copy *copy)
{
	struct decision *decision = &route->decision;
	struct listed *first = &route->list.receivers[0];
	__u32 turn = first->round_robin % READ_ONCE(route->list.count) % MAX_FANOUT;
	enum fallback reason;

	if (!config->xdp_forwards || decision->match.counts[KIND_STREAM] ||
	    decision->flags & (FRAME_REPAIR | FRAME_WANTS_RECEIPT))
		return FALLBACK_MODE;
	copy->step = copy->start = 0;
	copy->messages = decision->messages;
	copy->first_member = first->index & -is_not_zero(first->group_size - 1);
	if ((reason = plan_copy(head, route, first[turn].index, copy)))
		return reason;
	copy->sid |= (__u64)route->total << 32;
	/* This receiver sends no ack, so a receipt is due. With no TC, a repair asks for it. */
	if ((decision->flags ^ copy->flags) & FRAME_RELIABLE && config->tc_follows)
		return FALLBACK_MODE;
	return copy->receiver ? FALLBACK_NONE : FALLBACK_MODE;
}

/* For a frame with no receiver, which is dropped unless it is to be an ack or a receipt. */
static __always_inline enum fallback plan_answer_for_xdp(struct route *route,
							 struct settings *config, struct copy *copy)
{
	struct decision *decision = &route->decision;
	enum fallback reason = reason_not_to_drop(decision);

	if (reason || !needs_answer(decision))
		return reason;
	if (decision->flags & FRAME_REPAIR || (decision->is_ack && !config->xdp_forwards))
		return FALLBACK_MODE;
	return plan_answer(route, copy) ? FALLBACK_NONE : FALLBACK_MODE;
}

/* Returns the verdict, and the reason if that is XDP_PASS. */
static __always_inline int serve_one(struct xdp_md *context, struct table_head *head,
				     struct route *route, struct settings *config,
				     struct counters *stats, enum fallback *reason)
{
	struct decision *decision = &route->decision;
	struct copy *copy = copy_at(0);

	if (!copy || (*reason = list_for_xdp(head, route)))
		return XDP_PASS;
	route->total = copy->receiver = 0;
	if (READ_ONCE(route->list.count)) {
		*reason = plan_for_xdp(head, route, config, copy);
	} else {
		*reason = plan_answer_for_xdp(route, config, copy);
		if (!*reason && !needs_answer(decision)) {
			count_unwanted(stats, decision);
			return XDP_DROP;
		}
	}
	if (!*reason && !readdress_for_xdp(context, decision, copy, config->port))
		*reason = FALLBACK_MODE;
	if (*reason) {
		cancel_copy(copy);
		return XDP_PASS;
	}
	if (READ_ONCE(copy->receiver)) {
		count_input(stats, decision);
		count_delivery(stats, decision, copy, commit_copy(decision, copy));
		stats->xdp_frames++;
	} else {
		count_unwanted(stats, decision);
		count_answer(stats, decision);
	}
	return XDP_TX;
}

int subduct_xdp(struct xdp_md *context)
{
	void *start = (void *)(long)context->data, *end = (void *)(long)context->data_end;
	int zero = 0, verdict = XDP_PASS;
	struct settings *config = settings.lookup(&zero);
	struct packet packet;

	if (!config || config->xdp_is_idle ||
	    !is_for_broker(&packet, start, end, config->port, true))
		return XDP_PASS;

	struct counters *stats = counters.lookup(&zero);
	struct table_head *head = (void *)table_head.lookup(&zero);
	struct route *route = (void *)routes.lookup(&zero);
	struct ingress ingress = { end - start, context->ingress_ifindex, 0, packet.tagged };

	if (!stats || !head || !route)
		return XDP_PASS;
	if (packet.tagged)
		ingress.vlan = bpf_ntohs(tag_of(&packet)->control) & VLAN_ID_MASK;

	enum fallback reason = decide(&packet, &ingress, config, head, &route->decision);

	if (!reason)
		verdict = serve_one(context, head, route, config, stats, &reason);
	if (verdict == XDP_PASS && !config->tc_follows) { /* TC would decide again, and count it. */
		/* A jumbo frame comes in several buffers, of which only the first was read. */
		if (reason == FALLBACK_MALFORMED && bpf_xdp_get_buff_len(context) > ingress.size)
			reason = FALLBACK_MODE;
		count_fallback(stats, reason);
	}
	return verdict;
}

#endif
