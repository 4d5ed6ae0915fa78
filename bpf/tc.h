/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The TC programs. The verifier would give up on one that did it all, so each tail-calls the next:
 * subduct_tc matches the subject, subduct_list lists the receivers, subduct_plan plans a copy for
 * each, and subduct_fan_out sends the copies. The last three also call themselves until done.
 */
#ifndef SUBDUCT_TC_H
#define SUBDUCT_TC_H

#include "rewrite.h"

/*
 * A packet may make 33 tail calls: one from the stub, 8 to list, 8 to plan, and 16 to send or to
 * cancel. Listing has two steps for each receiver, since a collision of queue groups takes one.
 */
#define MAX_LIST_CALLS 8
#define LISTED_PER_CALL (2 * MAX_FANOUT / MAX_LIST_CALLS)
#define PLANNED_PER_CALL (MAX_FANOUT / 8)
#define CLONES_PER_CALL (MAX_FANOUT / 16)
/* The longest headers before a frame. TCP's are longer as a rule, so its packets are not pulled. */
#define MAX_HEADER_BYTES (sizeof(struct ethhdr) + sizeof(struct ipv6hdr) + sizeof(struct udphdr))

/* As much of a packet's start as `rewrite` may edit. */
struct saved_headers {
	__u8 bytes[sizeof(struct ethhdr) + sizeof(struct ipv6hdr) + sizeof(struct datagram)];
	__u16 vlan_protocol; /* 0 with no tag */
	__u16 vlan_control;
};

struct fan_out {
	struct saved_headers saved;
	__u32 list_calls;
	__u32 planned; /* of the listed receivers */
	__u32 copies;
	__u32 sent;
	__u32 fallback; /* why the copies that were planned are to be cancelled */
};

BPF_PERCPU_ARRAY(fan_outs, struct fan_out, 1);
BPF_PROG_ARRAY(tc_programs, NUM_TC_SLOTS);

/* The maps that every TC program needs. */
struct tc_state {
	struct settings *config;
	struct counters *stats;
	struct table_head *head;
	struct route *route;
	struct fan_out *fan_out;
};

static __always_inline bool find_state(struct tc_state *state)
{
	int zero = 0;

	state->config = settings.lookup(&zero);
	state->stats = counters.lookup(&zero);
	state->head = (void *)table_head.lookup(&zero);
	state->route = (void *)routes.lookup(&zero);
	state->fan_out = fan_outs.lookup(&zero);
	return state->config && state->stats && state->head && state->route && state->fan_out;
}

static __always_inline int pass_up(struct tc_state *state, enum fallback reason)
{
	count_fallback(state->stats, reason);
	return TC_NEXT;
}

/* A BPF helper that changes the packet may move it, which invalidates all pointers into it. */
static __always_inline bool reload_pointers(struct packet *packet, struct __sk_buff *skb,
					    struct decision *decision)
{
	packet->tagged = false;
	packet->is_ipv6 = READ_ONCE(decision->is_ipv6);
	set_pointers(packet, (void *)(long)skb->data, (void *)(long)skb->data_end);
	return has_whole_header(packet);
}

static __always_inline __u32 editable_bytes(struct decision *decision)
{
	__u32 unused = decision->is_ipv6 ? 0 : sizeof(struct ipv6hdr) - sizeof(struct iphdr);

	return sizeof(((struct saved_headers *)0)->bytes) - unused;
}

/* The first edit of the packet. */
static __always_inline void prepare_to_send(struct __sk_buff *skb, struct decision *decision,
					    struct saved_headers *saved)
{
	if (decision->match.counts[KIND_STREAM])
		bpf_skb_load_bytes(skb, 0, saved->bytes, editable_bytes(decision));
	saved->vlan_protocol = skb->vlan_present ? skb->vlan_proto : 0;
	saved->vlan_control = skb->vlan_tci;
	if (skb->vlan_present) /* Each receiver's VLAN device adds its own tag. */
		bpf_skb_vlan_pop(skb);
	skb->queue_mapping = 0;
}

/*
 * The publisher's hash or queue mapping would put all the copies on one transmit queue. With no
 * hash, the kernel would work one out for each copy, which adds a seventh to its cost.
 */
static __always_inline void address_copy(struct __sk_buff *skb, struct packet *packet,
					 struct copy *copy, __u16 port)
{
	rewrite(packet, copy, port);
	bpf_set_hash(skb, copy->path.flow_hash);
}

/*
 * Whether the last copy can be the packet itself, since neither userspace nor a receipt needs it.
 * That copy of a reliable frame carries the total weight, which its receiver passes on.
 */
static __always_inline bool may_take_packet(struct decision *decision, struct copy *copy)
{
	return !(decision->match.counts[KIND_STREAM] |
		 (decision->flags & (FRAME_REPAIR | FRAME_WANTS_RECEIPT)) |
		 ((decision->flags ^ copy->flags) & FRAME_RELIABLE));
}

/* Returns true if the last receiver is to take the packet itself, which saves a clone. */
static __always_inline bool clone_to_each(struct __sk_buff *skb, struct tc_state *state)
{
	struct decision *decision = &state->route->decision;
	struct fan_out *fan_out = state->fan_out;
	struct packet packet;

#pragma nounroll
	for (__u64 step = 0; step < CLONES_PER_CALL; step++) {
		__u32 index = READ_ONCE(fan_out->sent);
		struct copy *copy = copy_at(index);

		if (index >= fan_out->copies || !copy)
			break;
		WRITE_ONCE(fan_out->sent, index + 1);

		__u32 bytes = commit_copy(decision, copy);
		bool is_last = index + 1 == fan_out->copies && may_take_packet(decision, copy);

		if (!reload_pointers(&packet, skb, decision))
			break;
		if (is_last)
			copy->sid |= (__u64)state->route->total << 32;
		address_copy(skb, &packet, copy, state->config->port);
		if (is_last) {
			count_delivery(state->stats, decision, copy, bytes);
			return bpf_redirect(copy->path.egress_ifindex, 0) == TC_ACT_REDIRECT;
		}
		if (bpf_clone_redirect(skb, copy->path.egress_ifindex, 0))
			state->stats->failed_clones++;
		else
			count_delivery(state->stats, decision, copy, bytes);
	}
	return false;
}

static __always_inline void cancel_each(struct fan_out *fan_out)
{
#pragma nounroll
	for (__u64 step = 0; step < CLONES_PER_CALL; step++) {
		__u32 index = READ_ONCE(fan_out->sent);
		struct copy *copy = copy_at(index);

		if (index >= fan_out->copies || !copy)
			break;
		WRITE_ONCE(fan_out->sent, index + 1);
		cancel_copy(copy);
	}
}

/*
 * Puts the headers back, with a mark in the secret's place, so that the core serves only the rest.
 * No client can forge the mark, and it has the same sum as every secret, so the checksum holds.
 */
static __always_inline void restore_and_mark_served(struct __sk_buff *skb, struct tc_state *state)
{
	struct decision *decision = &state->route->decision;
	struct saved_headers *saved = &state->fan_out->saved;
	__u32 total = state->route->total;
	struct packet packet;

	bpf_skb_store_bytes(skb, 0, saved->bytes, editable_bytes(decision), 0);
	if (decision->flags & FRAME_RELIABLE) {
		struct {
			__u32 total;
			__u16 balance;
		} end = { total, fold(decision->trailer_sum + negate(total)) };
		__u32 size = sizeof(end.total) + sizeof(end.balance);

		bpf_skb_store_bytes(skb, skb->len - size, &end, size, 0);
	}
	if (reload_pointers(&packet, skb, decision)) {
		packet.datagram->frame.secret_low = state->config->served_low;
		packet.datagram->frame.secret_high = state->config->served_high;
	}
	if (saved->vlan_protocol)
		bpf_skb_vlan_push(skb, saved->vlan_protocol, saved->vlan_control);
}

/* Ends a frame that is not passed up. The packet is dropped, unless it is to be an answer. */
static __always_inline int finish(struct __sk_buff *skb, struct tc_state *state)
{
	struct decision *decision = &state->route->decision;
	struct copy *copy = copy_at(0);
	struct packet packet;

	if (!needs_answer(decision) || !copy || !plan_answer(state->route, copy) ||
	    !reload_pointers(&packet, skb, decision))
		return TC_ACT_SHOT;
	count_answer(state->stats, decision);
	address_copy(skb, &packet, copy, state->config->port);
	return bpf_redirect(copy->path.egress_ifindex, 0);
}

/* In each program, a tail call returns only if the daemon has died and the array is emptied. */
int subduct_fan_out(struct __sk_buff *skb)
{
	struct tc_state state;

	if (!find_state(&state))
		return TC_NEXT;

	struct decision *decision = &state.route->decision;
	struct fan_out *fan_out = state.fan_out;

	if (fan_out->fallback) {
		cancel_each(fan_out);
		if (fan_out->sent < fan_out->copies)
			tc_programs.call(skb, TC_FAN_OUT);
		return pass_up(&state, fan_out->fallback);
	}
	if (!fan_out->sent)
		prepare_to_send(skb, decision, &fan_out->saved);
	if (clone_to_each(skb, &state)) {
		state.stats->tc_frames++;
		count_input(state.stats, decision);
		return TC_ACT_REDIRECT;
	}
	if (fan_out->sent < fan_out->copies) {
		tc_programs.call(skb, TC_FAN_OUT);
		return TC_ACT_SHOT;
	}
	if (!fan_out->copies) {
		count_unwanted(state.stats, decision);
		return finish(skb, &state);
	}
	state.stats->tc_frames++;
	if (!decision->match.counts[KIND_STREAM]) {
		count_input(state.stats, decision);
		return finish(skb, &state);
	}
	state.stats->split_frames++;
	restore_and_mark_served(skb, &state);
	return TC_NEXT;
}

int subduct_plan(struct __sk_buff *skb)
{
	struct tc_state state;

	if (!find_state(&state))
		return TC_NEXT;

	struct decision *decision = &state.route->decision;
	struct receiver_list *list = &state.route->list;
	struct fan_out *fan_out = state.fan_out;

#pragma nounroll
	for (__u64 step = 0; step < PLANNED_PER_CALL; step++) {
		__u32 index = READ_ONCE(fan_out->planned);
		struct listed *listed = &list->receivers[index % MAX_FANOUT];
		struct copy *copy = copy_at(READ_ONCE(fan_out->copies));

		if (index >= list->count || !copy)
			break;
		WRITE_ONCE(fan_out->planned, index + 1);
		if (!choose_share(list, listed, decision, copy))
			continue;

		enum fallback reason = plan_copy(state.head, state.route, listed->index, copy);

		fan_out->copies += is_not_zero(READ_ONCE(copy->receiver));
		if (reason) {
			fan_out->fallback = reason;
			break;
		}
	}
	if (!READ_ONCE(fan_out->fallback) && fan_out->planned < list->count)
		tc_programs.call(skb, TC_PLAN);
	if (!fan_out->fallback && !fan_out->copies)
		fan_out->fallback = reason_not_to_drop(decision);
	tc_programs.call(skb, TC_FAN_OUT);
	return TC_NEXT;
}

int subduct_list(struct __sk_buff *skb)
{
	struct tc_state state;

	if (!find_state(&state))
		return TC_NEXT;

	struct decision *decision = &state.route->decision;
	struct receiver_list *list = &state.route->list;
	enum fallback reason = list_receivers(state.head, decision, list, LISTED_PER_CALL);

	if (reason)
		return pass_up(&state, reason);
	if (is_listed(decision, list))
		tc_programs.call(skb, TC_PLAN);
	else if (++state.fan_out->list_calls < MAX_LIST_CALLS)
		tc_programs.call(skb, TC_LIST);
	return pass_up(&state, FALLBACK_FANOUT_LIMIT);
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
	struct tc_state state;
	struct packet packet;

	if (!config)
		return TC_NEXT;

	__u64 linear = (void *)(long)skb->data_end - (void *)(long)skb->data;

	if (linear < MAX_HEADER_BYTES && linear < skb->len)
		pull_headers_if_for_broker(skb, config->port);
	if (!is_for_broker(&packet, (void *)(long)skb->data, (void *)(long)skb->data_end,
			   config->port, false) || !find_state(&state))
		return TC_NEXT;
	if (skb->gso_size) { /* Userspace gets each segment as a frame. */
		__u32 bytes = skb->len - sizeof(struct ethhdr) - sizeof(struct udphdr) -
			      (packet.is_ipv6 ? sizeof(struct ipv6hdr) : sizeof(struct iphdr));

		state.stats->fallbacks[FALLBACK_GSO] += (bytes + skb->gso_size - 1) / skb->gso_size;
		return TC_NEXT;
	}
	if (packet.end - (void *)packet.eth < skb->len)
		bpf_skb_pull_data(skb, skb->len);
	set_pointers(&packet, (void *)(long)skb->data, (void *)(long)skb->data_end);

	struct ingress ingress = { skb->len, skb->ifindex, 0, true };
	struct decision *decision = &state.route->decision;

	ingress.vlan = skb->vlan_tci & VLAN_ID_MASK & -skb->vlan_present;

	enum fallback reason = decide(&packet, &ingress, config, state.head, decision);
	bool has_receivers = count_receivers(&decision->match);

	if (reason || (!has_receivers && (reason = reason_not_to_drop(decision))))
		return pass_up(&state, reason);
	if (!has_receivers && !needs_answer(decision)) {
		count_unwanted(state.stats, decision);
		return TC_ACT_SHOT;
	}

	struct fan_out *fan_out = state.fan_out;

	fan_out->list_calls = fan_out->planned = fan_out->copies = fan_out->sent = 0;
	fan_out->fallback = state.route->total = 0;
	begin_list(&state.route->list);
	if (has_receivers)
		tc_programs.call(skb, TC_LIST);
	else
		tc_programs.call(skb, TC_FAN_OUT);
	return TC_NEXT;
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
