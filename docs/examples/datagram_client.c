/*
 * A whole datagram client (docs/reference/frame.md). It subscribes to a subject, publishes on it
 * until the kernel routes the message, and prints what comes back.
 *
 *     cc -I bpf -o datagram_client docs/examples/datagram_client.c
 *     ./datagram_client 10.77.0.1 4222 md.eq.acme 101.5
 *
 * It announces no features, so delivery is at most once. One that stays must also answer PINGs.
 */
#include <err.h>
#include <netdb.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/time.h>

#include "frame.h"

#define ATTEMPTS 20

static struct {
	struct frame_header header;
	char body[FRAME_MAX_BYTES];
} request, answer;

static int dial(const char *host, const char *port, int type)
{
	struct addrinfo hints = { .ai_socktype = type }, *found;

	if (getaddrinfo(host, port, &hints, &found))
		errx(1, "cannot find %s", host);

	int fd = socket(found->ai_family, type, 0);

	if (connect(fd, found->ai_addr, found->ai_addrlen))
		err(1, "cannot connect to %s", host);
	freeaddrinfo(found);
	return fd;
}

/* Returns what follows the text in the next line that has it. */
static char *read_until(FILE *stream, const char *text)
{
	static char line[65536];

	while (fgets(line, sizeof(line), stream) && strncmp(line, "-ERR", 4))
		if (strstr(line, text))
			return strstr(line, text) + strlen(text);
	errx(1, "the broker sent no %s: %s", text, line);
}

/* Sends the request until a frame of the wanted kind answers it. */
static void exchange(int udp, int kind, size_t body_bytes, int wanted)
{
	request.header.kind = kind;
	for (int attempt = 0; attempt < ATTEMPTS; attempt++) {
		send(udp, &request, sizeof(request.header) + body_bytes, 0);
		if (recv(udp, &answer, sizeof(answer), 0) > 0 && answer.header.kind == wanted)
			return;
	}
	errx(1, "no frame of kind %d came", wanted);
}

int main(int count, char **arguments)
{
	if (count != 5 || strlen(arguments[3]) > FRAME_MAX_SUBJECT || strlen(arguments[4]) > 1000)
		errx(2, "give HOST PORT SUBJECT TEXT, with a short subject and text");

	const char *host = arguments[1], *subject = arguments[3], *text = arguments[4];
	int tcp = dial(host, arguments[2], SOCK_STREAM);
	FILE *stream = fdopen(tcp, "r");
	unsigned char *secret = (unsigned char *)&request.header.secret_low;
	char port[6] = "", digits[2 * FRAME_SECRET_BYTES + 1] = "";
	unsigned publisher;

	sscanf(read_until(stream, "\"subduct_datagram\":"), "{\"version\":1,\"port\":%5[0-9]", port);
	dprintf(tcp, "CONNECT {\"verbose\":false,\"subduct_datagram\":1}\r\n");
	if (sscanf(read_until(stream, "\"subduct_session\":"),
		   "{\"publisher\":%u,\"secret\":\"%24[0-9a-f]", &publisher, digits) != 2)
		errx(1, "the broker granted no session");
	request.header = (struct frame_header){ FRAME_MAGIC, FRAME_VERSION, .publisher = publisher };
	for (int at = 0; at < FRAME_SECRET_BYTES; at++)
		sscanf(digits + 2 * at, "%2hhx", &secret[at]);

	int udp = dial(host, port, SOCK_DGRAM);
	struct timeval timeout = { .tv_usec = 250000 };

	setsockopt(udp, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof(timeout));
	exchange(udp, FRAME_HELLO, 0, FRAME_CHALLENGE);
	request.header.sequence = answer.header.sequence;
	exchange(udp, FRAME_PROOF, 0, FRAME_READY);

	dprintf(tcp, "SUB %s 1\r\nPING\r\n", subject);
	read_until(stream, "PONG");

	__u16 length = strlen(text);
	size_t at = request.header.subject_len = strlen(subject);

	request.header.count = 1;
	memcpy(request.body, subject, at);
	memcpy(request.body + at, &length, sizeof(length));
	memcpy(request.body + at + sizeof(length), text, length);
	/* The kernel marks its copies, and takes over within a few milliseconds of the SUB. */
	for (request.header.sequence = 1; request.header.sequence <= 5000; request.header.sequence++) {
		exchange(udp, FRAME_PUB, at + sizeof(length) + length, FRAME_MSG);
		if (answer.header.checksum_adjustment)
			break;
	}
	at = answer.header.subject_len + answer.header.reply_len;
	memcpy(&length, answer.body + at, sizeof(length));
	printf("%.*s %.*s, by way of %s\n", answer.header.subject_len, answer.body, length,
	       answer.body + at + sizeof(length),
	       answer.header.checksum_adjustment ? "the kernel" : "userspace");
	return 0;
}
