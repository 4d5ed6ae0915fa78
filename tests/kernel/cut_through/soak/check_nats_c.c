/* A client of the soak. run.py says what it does. */
#include <assert.h>
#include <fcntl.h>
#include <nats/nats.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define OK(call) assert((call) == NATS_OK)

enum { TIMEOUT_MS = 60000, MAX_CLIENTS = 16 };

struct reader {
    natsSubscription *subscription;
    int next[MAX_CLIENTS], ended;
};

static int inherited, me, clients, checked;
static unsigned char pattern[8192];
static natsConnection *client;

/* Takes the place of libc's, since nats.c cannot be given a socket. */
int connect(int fd, const struct sockaddr *address, socklen_t size)
{
    fcntl(inherited, F_SETFL, fcntl(fd, F_GETFL));
    return dup2(inherited, fd) < 0 ? -1 : 0;
}

static natsMsg *message(int publisher, int number)
{
    char subject[32], reply[32], data[4096];
    int at = (number * 131L + publisher * 977) % 4096;
    int size = number % 97 ? pattern[at] % 64 : pattern[at] * 12;
    natsMsg *made;

    sprintf(subject, "soak.%d", publisher);
    sprintf(reply, "reply.%d", number);
    memcpy(data + sprintf(data, "%08d", number), pattern + at, size);
    OK(natsMsg_Create(&made, subject, number % 5 ? NULL : reply, data, 8 + size));
    if (number % 7 == 0)
        OK(natsMsgHeader_Set(made, "Number", reply + strlen("reply.")));
    return made;
}

static const char *header(natsMsg *of)
{
    const char *value;

    return natsMsgHeader_Get(of, "Number", &value) == NATS_OK ? value : "";
}

static void subscribe(struct reader *reader, const char *subject)
{
    OK(natsConnection_SubscribeSync(&reader->subscription, client, subject));
    OK(natsSubscription_SetPendingLimits(reader->subscription, -1, -1));
}

static void check(struct reader *reader, natsMsg *got)
{
    int publisher = atoi(natsMsg_GetSubject(got) + strlen("soak."));

    assert(publisher >= 0 && publisher < clients);

    natsMsg *want = message(publisher, reader->next[publisher]++);

    assert(!strcmp(natsMsg_GetSubject(got), natsMsg_GetSubject(want)));
    assert(!strcmp(natsMsg_GetReply(got) ?: "", natsMsg_GetReply(want) ?: ""));
    assert(!strcmp(header(got), header(want)));
    assert(natsMsg_GetDataLength(got) == natsMsg_GetDataLength(want));
    assert(!memcmp(natsMsg_GetData(got), natsMsg_GetData(want), natsMsg_GetDataLength(want)));
    natsMsg_Destroy(want);
    checked++;
}

static void drain(struct reader *reader)
{
    uint64_t left;
    natsMsg *got;

    OK(natsSubscription_QueuedMsgs(reader->subscription, &left));
    while (left--) {
        OK(natsSubscription_NextMsg(&got, reader->subscription, TIMEOUT_MS));
        if (natsMsg_GetDataLength(got))
            check(reader, got);
        else
            reader->ended++;
        natsMsg_Destroy(got);
    }
}

int main(int count, char **arguments)
{
    struct reader readers[2] = {};
    natsOptions *options;
    int published = 0, total = 0;
    char subject[32];

    inherited = atoi(arguments[1]), me = atoi(arguments[2]), clients = atoi(arguments[3]);
    assert(fread(pattern, sizeof(pattern), 1, fopen(arguments[4], "rb")) == 1);
    setlinebuf(stdout);
    OK(natsOptions_Create(&options));
    OK(natsOptions_SetURL(options, "nats://127.0.0.1"));
    OK(natsOptions_SetSendAsap(options, true));
    OK(natsOptions_SetAllowReconnect(options, false));
    OK(natsOptions_SetTimeout(options, TIMEOUT_MS));
    OK(natsConnection_Connect(&client, options));
    subscribe(&readers[0], "soak.*");
    subscribe(&readers[1], "soak.>");
    OK(natsConnection_FlushTimeout(client, TIMEOUT_MS));
    puts("ready");
    getchar();
    for (int turn = 0; access(arguments[5], F_OK); turn++) {
        for (int end = published + 40; published < end; published++) {
            natsMsg *made = message(me, published);

            OK(natsConnection_PublishMsg(client, made));
            natsMsg_Destroy(made);
            if (turn % 16 != 15)
                usleep(1000);
        }
        OK(natsConnection_FlushTimeout(client, TIMEOUT_MS));
        for (int each = 0; each < 2; each++) {
            drain(&readers[each]);
            assert(readers[each].next[me] == published || !"the PONG came ahead of a message");
        }
        printf("checked %d %d\n", checked, turn + 1);
    }
    sprintf(subject, "soak.%d", me);
    OK(natsConnection_Publish(client, subject, NULL, 0));
    for (struct reader *reader = readers; reader < readers + 2; reader++) {
        for (drain(reader); reader->ended < clients; drain(reader)) {
            OK(natsConnection_FlushTimeout(client, TIMEOUT_MS));
            usleep(1000);
        }
        for (int each = 0; each < clients; each++)
            total += reader->next[each];
    }
    printf("done %d %d %d\n", checked, published, total);
}
