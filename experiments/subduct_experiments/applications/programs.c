/*
 * Four of the programs in programs.py, for nats.c. Usage: PROGRAM HOST PAYLOAD_BYTES SECONDS
 *
 * Each message is written at once. By default nats.c would hold a reply back for a millisecond.
 */
#include <nats/nats.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define SUBJECT "bench"
#define WARM_UP_S 0.2
#define TIMEOUT_MS 60000
#define LAST_BYTES 999

static natsConnection *connection;
static char *payload;
static int payload_bytes;
static double seconds;

static void check(natsStatus status)
{
	if (status != NATS_OK) {
		fprintf(stderr, "nats.c: %s\n", natsStatus_GetText(status));
		exit(1);
	}
}

static double now_s(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec + time.tv_nsec / 1e9;
}

static int compare(const void *a, const void *b)
{
	return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static natsSubscription *subscribe(void)
{
	natsSubscription *subscription;

	check(natsConnection_SubscribeSync(&subscription, connection, SUBJECT));
	check(natsSubscription_SetPendingLimits(subscription, -1, -1));
	check(natsConnection_Flush(connection));
	puts("ready");
	return subscription;
}

static void request(void)
{
	size_t count = 0, room = seconds * 1e6 + 1; /* None takes under a microsecond. */
	double *times = calloc(room, sizeof(*times)), start = now_s() + WARM_UP_S, before;
	natsMsg *reply;

	check(times ? NATS_OK : NATS_NO_MEMORY);
	while (count < room && ((before = now_s()) < start + seconds || !count)) {
		check(natsConnection_Request(&reply, connection, SUBJECT, payload, payload_bytes,
					     TIMEOUT_MS));
		natsMsg_Destroy(reply);
		if (before > start)
			times[count++] = now_s() - before;
	}
	qsort(times, count, sizeof(*times), compare);
	printf("%f\n", times[count / 2] * 1e6);
}

static void respond(void)
{
	natsMsg *message;

	for (natsSubscription *subscription = subscribe();; natsMsg_Destroy(message)) {
		check(natsSubscription_NextMsg(&message, subscription, TIMEOUT_MS));
		check(natsConnection_Publish(connection, natsMsg_GetReply(message),
					     natsMsg_GetData(message), natsMsg_GetDataLength(message)));
	}
}

/* The last message differs in its length, and says how many came before it. */
static void publish(void)
{
	char last[LAST_BYTES + 1];
	long count = 0;

	for (double end = now_s() + seconds; now_s() < end || !count; count++)
		check(natsConnection_Publish(connection, SUBJECT, payload, payload_bytes));
	snprintf(last, sizeof(last), "%0*ld", LAST_BYTES, count);
	check(natsConnection_Publish(connection, SUBJECT, last, LAST_BYTES));
	check(natsConnection_Flush(connection));
}

static void read_all(void)
{
	natsSubscription *subscription = subscribe();
	natsMsg *message;
	double start = 0;
	long count = 0;

	for (;; count++, natsMsg_Destroy(message)) {
		check(natsSubscription_NextMsg(&message, subscription, TIMEOUT_MS));
		if (!count)
			start = now_s();
		if (natsMsg_GetDataLength(message) != payload_bytes)
			break;
	}
	printf("%f %ld\n", count / (now_s() - start), atol(natsMsg_GetData(message)) - count);
}

int main(int count, char **arguments)
{
	natsOptions *options;

	check(count == 5 ? NATS_OK : NATS_INVALID_ARG);
	setlinebuf(stdout);
	payload = calloc(1, payload_bytes = atoi(arguments[3]));
	seconds = atof(arguments[4]);
	check(natsOptions_Create(&options));
	check(natsOptions_SetURL(options, arguments[2]));
	check(natsOptions_SetSendAsap(options, true));
	check(natsConnection_Connect(&connection, options));
	if (!strcmp(arguments[1], "request"))
		request();
	else if (!strcmp(arguments[1], "respond"))
		respond();
	else if (!strcmp(arguments[1], "publish"))
		publish();
	else
		read_all();
}
