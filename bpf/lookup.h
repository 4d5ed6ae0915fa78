/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Decides who gets a frame, or why userspace must decide. Nothing here edits the packet. */
#ifndef SUBDUCT_LOOKUP_H
#define SUBDUCT_LOOKUP_H

#include "packet.h"

#define HOT_MESSAGES 200
#define HOT_WINDOW_NS 1000000000

/* How a packet came in. */
struct arrival {
	__u32 size;
	__u32 wire;
	__u16 vlan;
	bool vlan_is_known; /* A tag that the device took out is hidden from XDP. */
};

struct decision {
	struct audience audience;
	__u32 skip_client; /* the publisher, if it asked for no echo */
	__u32 role;        /* the publisher's, as are the next two */
	__u32 counter_slot;
	__u16 vlan;
	__u16 payload_bytes;
	__u8 messages;
	__u8 is_request;
	struct key key;
};

static __always_inline __u32 is_raised(struct fence *zones, __u32 zone)
{
	return afresh(zones->changed[zone]) ^ afresh(zones->installed[zone]);
}

static __always_inline bool comes_from(struct session *session, struct packet *packet,
				       struct arrival *arrival)
{
	struct datagram *datagram = packet->datagram;
	__u32 *addresses = addresses_of(packet);
	__u64 differs = (session->secret_low ^ datagram->frame.secret_low) |
			(session->secret_high ^ datagram->frame.secret_high) |
			(session->port ^ datagram->udp.source) | (session->wire ^ arrival->wire);

#pragma unroll
	for (int word = 0; word < 8; word++)
		if (word < 2 || packet->six)
			differs |= session->addresses[word] ^ addresses[word];
	return !differs && session->six == packet->six &&
	       (!arrival->vlan_is_known || session->vlan == arrival->vlan);
}

static __always_inline enum fallback authenticate(struct packet *packet, struct arrival *arrival,
						  struct fence *zones, struct decision *decision)
{
	__u32 publisher = packet->datagram->frame.publisher;

	if (is_raised(zones, session_zone(publisher)))
		return FALLBACK_PENDING_CHANGE;

	struct session *session = sessions.lookup(&publisher);

	if (!session || !comes_from(session, packet, arrival))
		return FALLBACK_UNKNOWN_SESSION;
	decision->skip_client = publisher & (session->echo - 1);
	decision->role = session->role;
	decision->counter_slot = session->counter_slot;
	decision->vlan = session->vlan;
	return FALLBACK_NONE;
}

/* In one pass: copies the subject into the key, counts its tokens, and looks at its zones. */
static __always_inline enum fallback read_subject(struct frame_header *frame, void *end,
						  struct fence *zones, struct key *key,
						  __u32 *tokens)
{
	__u8 *subject = (__u8 *)(frame + 1);
	__u32 hash = ZONE_START;
	__u32 raised = is_raised(zones, zone_of(hash));
	__u8 before = '.';

#pragma nounroll
	for (__u64 at = 0; at < KEY_BYTES; at++) {
		opaque(at);
		if (at == afresh(frame->subject_len)) {
			key->text[at] = ' ';
			break;
		}
		if ((void *)(subject + at + 1) > end)
			return FALLBACK_MALFORMED;

		__u8 byte = subject[at];

		if (byte <= ' ')
			return FALLBACK_MALFORMED;
		if (byte == '.') {
			if (before == '.')
				return FALLBACK_UNUSUAL_SUBJECT;
			raised |= is_raised(zones, zone_of(hash));
			*tokens += 1;
		}
		key->text[at] = before = byte;
		hash = zone_step(hash, byte);
	}
	if (before == '.')
		return FALLBACK_UNUSUAL_SUBJECT;
	key->bits = 8 * (frame->subject_len + 1);
	return raised | is_raised(zones, zone_of(hash)) ? FALLBACK_PENDING_CHANGE : FALLBACK_NONE;
}

static __always_inline bool begins_with(__u8 *text, const char word[4])
{
	return *(__u32 *)text == (word[0] | word[1] << 8 | word[2] << 16 | word[3] << 24);
}

/* It may be one that nats-server keeps for itself, and that the core refuses. */
static __always_inline bool reply_may_be_reserved(struct frame_header *frame, void *end)
{
	__u8 *reply = (__u8 *)(frame + 1) + afresh(frame->subject_len);

	if (afresh(frame->reply_len) < 4 || (void *)(reply + 4) > end)
		return false;
	return begins_with(reply, "_R_.") | begins_with(reply, "_GR_") | begins_with(reply, "$JS.");
}

static __always_inline bool may_publish(struct decision *decision, __u32 tokens)
{
	int zero = 0;

	if (decision->key.text[4] == '.' &&
	    begins_with(decision->key.text, "_SYS") | begins_with(decision->key.text, "_GR_"))
		return false;
	if (!decision->role)
		return true;

	struct rights_key *question = rights_question.lookup(&zero);

	if (!question)
		return false;
	question->bits = 8 * sizeof(question->role) + decision->key.bits;
	question->role = decision->role;
	__builtin_memcpy(question->text, decision->key.text, KEY_BYTES);

	__u64 *lengths = rights.lookup(question);

	return lengths && *lengths >> ((tokens - 1) & 63) & 1;
}

static __always_inline enum fallback check_audience(struct packet *packet,
						    struct decision *decision)
{
	struct audience *audience = &decision->audience;

	if (!audience->count)
		return audience->fallback;
	if (frame_size(packet) > audience->max_frame)
		return FALLBACK_FRAME_TOO_LARGE;
	if (audience->six != packet->six)
		return FALLBACK_MIXED_FAMILIES;
	/* A member that must be passed over would lose its share. */
	if (audience->has_no_echo_member && decision->skip_client)
		return FALLBACK_NO_ECHO_MEMBER;
	return FALLBACK_NONE;
}

static __always_inline enum fallback decide(struct packet *packet, struct arrival *arrival,
					    struct settings *config, struct decision *decision)
{
	int zero = 0;
	struct fence *zones = fence.lookup(&zero);
	struct frame_header *frame = &packet->datagram->frame;
	__u32 tokens = 1;
	enum fallback why;

	if (!zones || !has_whole_header(packet))
		return FALLBACK_MALFORMED;
	if ((why = check_ip(packet, arrival->size)) || (why = check_frame_header(packet)) ||
	    (why = authenticate(packet, arrival, zones, decision)))
		return why;
	if (!reply_is_sound(frame, packet->end) ||
	    !payloads_are_sound(frame, packet->end, frame_size(packet)))
		return FALLBACK_MALFORMED;
	/* The fence comes before the table: the other way round, a stale answer could slip by. */
	if ((why = read_subject(frame, packet->end, zones, &decision->key, &tokens)))
		return why;
	if (!may_publish(decision, tokens) || reply_may_be_reserved(frame, packet->end))
		return FALLBACK_PUBLISH_RIGHTS;
	if (config->table_full)
		return FALLBACK_TABLE_FULL;

	struct entry *entry = entries.lookup(&decision->key);

	decision->messages = afresh(frame->count);
	decision->is_request = afresh(frame->reply_len);
	decision->payload_bytes = frame_size(packet) - sizeof(*frame) - afresh(frame->subject_len) -
				  afresh(frame->reply_len) - 2 * decision->messages;
	if (entry)
		decision->audience = tokens == entry->tokens ? entry->exact : entry->deeper;
	return check_audience(packet, decision);
}

/* Once for each frame, by the program that has the last word on it. */
static __always_inline void note_use(struct decision *decision)
{
	if (!(decision->audience.warming | decision->audience.hot))
		return;

	__u64 now_ns = bpf_ktime_get_coarse_ns();
	struct heat cold = {};
	struct heat *known = heat.lookup_or_try_init(&decision->key, &cold);

	if (!known)
		return;
	known->used_ns = now_ns;
	if (decision->audience.hot)
		return;
	if (now_ns - known->since_ns > HOT_WINDOW_NS) {
		known->since_ns = now_ns;
		known->messages = 0;
	}

	__u64 before = known->messages;

	known->messages = before + decision->messages;
	if (before < HOT_MESSAGES && before + decision->messages >= HOT_MESSAGES)
		newly_hot.ringbuf_output(&decision->key, sizeof(decision->key), 0);
}

#endif
