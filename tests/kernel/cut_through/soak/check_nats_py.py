"""A client of the soak. run.py says what it does."""

import asyncio
import functools
import itertools
import socket
import sys
import time
from pathlib import Path

import nats

FD, ME, CLIENTS = map(int, sys.argv[1:4])
PATTERN, STOP = Path(sys.argv[4]).read_bytes(), Path(sys.argv[5])


def message(publisher, number):
    """Its payload, reply subject and headers."""
    at = (number * 131 + publisher * 977) % 4096
    size = PATTERN[at] * 12 if number % 97 == 0 else PATTERN[at] % 64
    payload = b"%08d" % number + PATTERN[at : at + size]
    reply = f"reply.{number}" if number % 5 == 0 else ""
    return payload, reply, {"Number": str(number)} if number % 7 == 0 else None


class Reader:
    checked = 0

    def __init__(self, subscription, first):
        self.subscription, self.next, self.ended = subscription, [first] * CLIENTS, 0

    async def drain(self):
        queue = self.subscription._pending_queue  # `next_msg` would take most of the soak's time.
        while not queue.empty():
            got = queue.get_nowait()
            publisher = int(got.subject.removeprefix("soak."))
            if not got.data:
                self.ended += 1
                continue
            number = self.next[publisher] if self.next[publisher] >= 0 else int(got.data[:8])
            assert (got.data, got.reply, got.headers) == message(publisher, number), (number, got)
            self.next[publisher] = number + 1
            Reader.checked += 1


async def flush(client):
    while client.pending_data_size:  # nats-py would write its PING ahead of these.
        await asyncio.sleep(0)
    await client.flush(60)


async def main():
    connect = functools.partial(asyncio.open_connection, sock=socket.socket(fileno=FD))
    asyncio.open_connection = lambda *_, **options: connect(limit=options["limit"])
    client = await nats.connect(allow_reconnect=False, connect_timeout=60)
    subscribe = functools.partial(client.subscribe, pending_msgs_limit=0, pending_bytes_limit=0)
    lasting = [Reader(await subscribe(pattern), 0) for pattern in ("soak.*", "soak.>")]
    await flush(client)
    print("ready", flush=True)
    input()
    published = 0
    for turn in itertools.count():
        if STOP.exists():
            break
        passing = [Reader(await subscribe("*.*"), -1)] if turn % 4 == 1 else []
        for reader in passing:
            reader.next[ME] = published
        for _ in range(40):
            await client.publish(f"soak.{ME}", *message(ME, published))
            published += 1
            if turn % 16 != 15:
                await asyncio.sleep(0)
                time.sleep(0.001)
        await flush(client)
        for reader in lasting + passing:
            await reader.drain()
            assert reader.next[ME] == published, "the PONG came ahead of a message"
        for reader in passing:
            await reader.subscription.unsubscribe()
        print("checked", Reader.checked, turn + 1, flush=True)
    await client.publish(f"soak.{ME}")
    for reader in lasting:
        while reader.ended < CLIENTS:
            await flush(client)
            await reader.drain()
            time.sleep(0.001)
    print("done", Reader.checked, published, sum(sum(each.next) for each in lasting), flush=True)


asyncio.run(main())
