/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The TC programs: subduct_tc decides, and subduct_fan_out clones the frame to each receiver. */
#ifndef SUBDUCT_TC_H
#define SUBDUCT_TC_H

#include <linux/pkt_cls.h>

#include "rewrite.h"

#define TC_NEXT TC_ACT_UNSPEC /* passes the packet on to other TC programs, and then up */
#define CLONES_PER_CALL 64    /* A packet may make 33 tail calls, which must cover MAX_FANOUT. */
/* The longest headers before a frame. TCP's are longer as a rule, so its packets are not pulled. */
#define MAX_HEADER_BYTES (sizeof(struct ethhdr) + sizeof(struct ipv6hdr) + sizeof(struct udphdr))

/* As much of a packet's start as `rewrite` may edit. */
struct saved_headers {
	__u8 bytes[sizeof(struct ethhdr) + sizeof(struct ipv6hdr) + sizeof(struct datagram)];
	__u16 vlan_protocol; /* 0 with no tag */
	__u16 vlan_control;
};

/*
 * The verifier of Linux 6.1 gives up on one program that decides and fans out. So subduct_tc leaves
 * this state for subduct_fan_out, which tail-calls itself until every receiver is served.
 */
struct fan_out {
	struct decision decision;
	struct saved_headers saved;
	__u32 round_robin;
	__u32 next;  /* the index of the next receiver to serve */
	__u32 total; /* of the weights so far */
};

BPF_PERCPU_ARRAY(fan_out_state, struct fan_out, 1);
BPF_PROG_ARRAY(tc_programs, NUM_TC_SLOTS);

/* A BPF helper that changes the packet may move it, which invalidates all pointers into it. */
static __always_inline bool reload_pointers(struct packet *packet, struct __sk_buff *skb,
					    struct fan_out *state)
{
	packet->tagged = false;
	packet->is_ipv6 = READ_ONCE(state->decision.set.is_ipv6);
	set_pointers(packet, (void *)(long)skb->data, (void *)(long)skb->data_end);
	return has_whole_header(packet);
}

static __always_inline __u32 editable_bytes(struct fan_out *state)
{
	__u32 unused =
		state->decision.set.is_ipv6 ? 0 : sizeof(struct ipv6hdr) - sizeof(struct iphdr);

	return sizeof(state->saved.bytes) - unused;
}

/* Returns true if the last receiver is to take the packet itself, which saves a clone. */
static __always_inline bool clone_to_each(struct __sk_buff *skb, struct fan_out *state, __u16 port,
					  struct counters *stats)
{
	struct decision *decision = &state->decision;
	struct packet packet;

#pragma nounroll
	for (int step = 0; step < CLONES_PER_CALL && state->next < decision->set.count; step++) {
		__u32 index = READ_ONCE(state->next);

		WRITE_ONCE(state->next, index + 1);

		struct receiver *receiver = receiver_at(decision, index);

		if (!receiver)
			break;

		struct copy copy = whole_copy(receiver, decision);

		if (!choose_share(&copy, receiver, decision, state->round_robin))
			continue;
		state->total += copy.weight;
		if ((decision->only && decision->only != copy.weight) ||
		    !reload_pointers(&packet, skb, state))
			continue;

		__u64 last = is_last(&copy, receiver, decision);

		barrier_var(last);
		copy.sid |= (state->total & -last) << 32;
		rewrite(&packet, receiver, &copy, port);
		if (last) {
			count_delivery(stats, receiver, decision, &copy);
			return bpf_redirect(receiver->egress_ifindex, 0) == TC_ACT_REDIRECT;
		}
		if (bpf_clone_redirect(skb, receiver->egress_ifindex, 0))
			stats->failed_clones++;
		else
			count_delivery(stats, receiver, decision, &copy);
	}
	return false;
}

/*
 * Puts the headers back, with a mark in the secret's place, so that the core serves only the rest.
 * No client can forge the mark, and it has the same sum as every secret, so the checksum holds.
 */
static __always_inline void restore_and_mark_served(struct __sk_buff *skb, struct fan_out *state,
						    struct settings *config)
{
	struct packet packet;

	bpf_skb_store_bytes(skb, 0, state->saved.bytes, editable_bytes(state), 0);
	if (state->decision.flags & FRAME_RELIABLE) {
		struct {
			__u32 total;
			__u16 balance;
		} end = { state->total, fold(state->decision.trailer_sum + negate(state->total)) };
		__u32 size = sizeof(end.total) + sizeof(end.balance);

		bpf_skb_store_bytes(skb, skb->len - size, &end, size, 0);
	}
	if (reload_pointers(&packet, skb, state)) {
		packet.datagram->frame.secret_low = config->served_low;
		packet.datagram->frame.secret_high = config->served_high;
	}
}

/* Ends a frame that is not passed up. The packet is dropped, unless it is to be an answer. */
static __always_inline int finish(struct __sk_buff *skb, struct fan_out *state, __u16 port,
				  struct counters *stats)
{
	struct decision *decision = &state->decision;
	struct packet packet;

	if (!needs_answer(decision))
		return TC_ACT_SHOT;

	struct session *session = sessions.lookup(&decision->answer_to);
	struct copy copy = answer(decision, state->total);

	if (!session || !reload_pointers(&packet, skb, state))
		return TC_ACT_SHOT;
	count_answer(stats, decision);
	rewrite(&packet, &session->self, &copy, port);
	return bpf_redirect(session->self.egress_ifindex, 0);
}

int subduct_fan_out(struct __sk_buff *skb)
{
	int zero = 0;
	struct settings *config = settings.lookup(&zero);
	struct counters *stats = counters.lookup(&zero);
	struct fan_out *state = fan_out_state.lookup(&zero);
	struct packet packet;

	if (!config || !stats || !state)
		return TC_NEXT;
	if (clone_to_each(skb, state, config->port, stats)) {
		stats->tc_frames++;
		count_input(stats, &state->decision);
		return TC_ACT_REDIRECT;
	}
	if (state->next < state->decision.set.count) {
		tc_programs.call(skb, TC_FAN_OUT);
		return TC_ACT_SHOT; /* The daemon has died. */
	}
	if (reload_pointers(&packet, skb, state) && packet.datagram->frame.kind != FRAME_MSG) {
		enum fallback reason = reason_not_to_drop(&state->decision); /* No copy was made. */

		if (!reason) {
			count_unwanted(stats, &state->decision);
			return finish(skb, state, config->port, stats);
		}
		count_fallback(stats, reason);
	} else {
		stats->tc_frames++;
		if (!state->decision.set.has_stream) {
			count_input(stats, &state->decision);
			return finish(skb, state, config->port, stats);
		}
		stats->split_frames++;
		restore_and_mark_served(skb, state, config);
	}
	if (state->saved.vlan_protocol)
		bpf_skb_vlan_push(skb, state->saved.vlan_protocol, state->saved.vlan_control);
	return TC_NEXT;
}

static __always_inline void start_fan_out(struct __sk_buff *skb, struct fan_out *state)
{
	struct receiver *first = receiver_at(&state->decision, 0);

	if (!first)
		return;
	state->next = state->total = 0;
	state->round_robin = first->round_robin;
	advance_round_robin(first, &state->decision);
	if (state->decision.set.has_stream)
		bpf_skb_load_bytes(skb, 0, state->saved.bytes, editable_bytes(state));
	state->saved.vlan_protocol = skb->vlan_present ? skb->vlan_proto : 0;
	state->saved.vlan_control = skb->vlan_tci;
	if (skb->vlan_present) /* Each receiver's VLAN device adds its own tag. */
		bpf_skb_vlan_pop(skb);
	/* The old hash or queue mapping would put all the copies on one transmit queue. */
	bpf_set_hash_invalid(skb);
	skb->queue_mapping = 0;
	tc_programs.call(skb, TC_FAN_OUT);
}

/*
 * Some drivers leave the IP and UDP headers in pages, where a program cannot point at them. They
 * are read from a copy first, so that other traffic keeps the layout that its driver gave it.
 */
static __always_inline void pull_headers_if_for_broker(struct __sk_buff *skb, __u16 port)
{
	__u32 at = sizeof(struct ethhdr);
	struct udphdr udp;
	union {
		struct iphdr v4;
		struct ipv6hdr v6;
	} ip;

	/* Either version's protocol field lies within the shorter header. */
	if (bpf_skb_load_bytes(skb, at, &ip, sizeof(ip.v4)))
		return;
	if (skb->protocol == bpf_htons(ETH_P_IP) && ip.v4.protocol == PROTOCOL_UDP)
		at += ip.v4.ihl * 4;
	else if (skb->protocol == bpf_htons(ETH_P_IPV6) && ip.v6.nexthdr == PROTOCOL_UDP)
		at += sizeof(ip.v6);
	else
		return;
	if (!bpf_skb_load_bytes(skb, at, &udp, sizeof(udp)) && udp.dest == port)
		bpf_skb_pull_data(skb, skb->gso_size ? at + sizeof(udp) : skb->len);
}

int subduct_tc(struct __sk_buff *skb)
{
	int zero = 0;
	struct settings *config = settings.lookup(&zero);
	struct counters *stats = counters.lookup(&zero);
	struct fan_out *state = fan_out_state.lookup(&zero);
	struct packet packet;

	if (!config || !stats || !state)
		return TC_NEXT;

	__u64 linear = (void *)(long)skb->data_end - (void *)(long)skb->data;

	if (linear < MAX_HEADER_BYTES && linear < skb->len)
		pull_headers_if_for_broker(skb, config->port);
	if (!is_for_broker(&packet, (void *)(long)skb->data, (void *)(long)skb->data_end,
			   config->port, false))
		return TC_NEXT;
	if (skb->gso_size) { /* Userspace gets each segment as a frame. */
		__u32 bytes = skb->len - sizeof(struct ethhdr) - sizeof(struct udphdr) -
			      (packet.is_ipv6 ? sizeof(struct ipv6hdr) : sizeof(struct iphdr));

		stats->fallbacks[FALLBACK_GSO] += (bytes + skb->gso_size - 1) / skb->gso_size;
		return TC_NEXT;
	}
	if (packet.end - (void *)packet.eth < skb->len)
		bpf_skb_pull_data(skb, skb->len);
	set_pointers(&packet, (void *)(long)skb->data, (void *)(long)skb->data_end);

	struct ingress ingress = { skb->len, skb->ifindex, 0, true };
	struct decision *decision = &state->decision;

	ingress.vlan = skb->vlan_tci & VLAN_ID_MASK & -skb->vlan_present;
	__builtin_memset(decision, 0, sizeof(*decision));

	enum fallback reason = decide(&packet, &ingress, config, decision);

	track_usage(decision);
	if (!reason && !decision->set.count)
		reason = reason_not_to_drop(decision);
	if (reason) {
		count_fallback(stats, reason);
		return TC_NEXT;
	}
	if (!decision->set.count && !needs_answer(decision)) {
		count_unwanted(stats, decision);
		return TC_ACT_SHOT;
	}
	decision->set.is_ipv6 = packet.is_ipv6;
	start_fan_out(skb, state);
	return TC_NEXT; /* The daemon has died, and the kernel has emptied the array. */
}

/*
 * Before Linux 6.6, a TC program can only be a clsact filter, which outlives its owner. So the
 * filter is this stub, whose tail call does nothing once the daemon's exit has emptied the array.
 */
int subduct_stub(struct __sk_buff *skb)
{
	tc_programs.call(skb, TC_DECIDE);
	return TC_NEXT;
}

#endif
