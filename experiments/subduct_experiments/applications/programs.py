"""The two ends of each measurement, written as an application would be.

It runs as a script under any Python that has the library in question, and so imports nothing else.
The receiving end prints a line once it is ready. One of the ends prints the figure.
"""

import asyncio
import importlib
import json
import socket
import statistics
import sys
import time
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

SUBJECT, ECHO_PORT = "bench", 7007
WARM_UP_S = 0.2
PER_CLOCK_READING = 1000
REPEAT_LAST_S = 0.02  # in case it is lost


class Job(NamedTuple):
    program: str
    library: str
    host: str
    options: dict[str, Any]
    payload_bytes: int
    seconds: float


def say(line: object) -> None:
    print(line, flush=True)


async def connect(job: Job) -> Any:
    url = f"nats://{job.host}:4222"
    if job.library == "nats-py":
        import nats

        return await nats.connect(url)
    if job.library == "nats-core":
        return await importlib.import_module("nats.client").connect(url)
    import subduct.client

    return await subduct.client.connect(url, **job.options)


def connect_blocking(job: Job) -> Any:
    import subduct.client.blocking

    return subduct.client.blocking.connect(f"nats://{job.host}:4222", **job.options)


async def subscribe(job: Job, client: Any) -> Any:
    limits = {"pending_msgs_limit": 0, "pending_bytes_limit": 0} if job.library == "nats-py" else {}
    if job.library == "nats-core":
        limits = {"max_pending_messages": 1 << 30, "max_pending_bytes": 1 << 40}
    subscription = await client.subscribe(SUBJECT, **limits)
    await client.flush()
    say("ready")
    return subscription.messages if job.library == "nats-py" else subscription


def time_calls(job: Job, call: Callable[[], object]) -> None:
    times, start = [], time.perf_counter() + WARM_UP_S
    while (before := time.perf_counter()) < start + job.seconds:
        call()
        times += [time.perf_counter() - before] * (before > start)
    say(statistics.median(times) * 1e6)


async def time_awaits(job: Job, call: Callable[[], Awaitable[object]]) -> None:
    times, start = [], time.perf_counter() + WARM_UP_S
    while (before := time.perf_counter()) < start + job.seconds:
        await call()
        times += [time.perf_counter() - before] * (before > start)
    say(statistics.median(times) * 1e6)


async def request(job: Job) -> None:
    client, payload = await connect(job), bytes(job.payload_bytes)
    await time_awaits(job, lambda: client.request(SUBJECT, payload))


async def respond(job: Job) -> None:
    client = await connect(job)
    async for message in await subscribe(job, client):
        await client.publish(message.reply, message.data)


def request_blocking(job: Job) -> None:
    client, payload = connect_blocking(job), bytes(job.payload_bytes)
    time_calls(job, lambda: client.request(SUBJECT, payload))


def respond_blocking(job: Job) -> None:
    subscription = connect_blocking(job).subscribe(SUBJECT, confirm=True)
    say("ready")
    for message in subscription:
        message.respond(message.data)


async def request_bare(job: Job) -> None:
    loop, payload = asyncio.get_running_loop(), bytes(job.payload_bytes)

    class Requester(asyncio.DatagramProtocol):
        def datagram_received(self, data: bytes, _: object) -> None:
            self.reply.set_result(data)

        async def request(self) -> bytes:
            self.reply: asyncio.Future[bytes] = loop.create_future()
            transport.sendto(payload)
            return await self.reply

    transport, requester = await loop.create_datagram_endpoint(
        Requester, remote_addr=(job.host, ECHO_PORT)
    )
    await time_awaits(job, requester.request)


async def respond_bare(job: Job) -> None:
    class Echo(asyncio.DatagramProtocol):
        def datagram_received(self, data: bytes, address: Any) -> None:
            transport.sendto(data, address)

    loop = asyncio.get_running_loop()
    transport, _ = await loop.create_datagram_endpoint(Echo, (job.host, ECHO_PORT))
    say("ready")
    await loop.create_future()


def request_bare_blocking(job: Job) -> None:
    udp, payload = socket.socket(type=socket.SOCK_DGRAM), bytes(job.payload_bytes)
    udp.connect((job.host, ECHO_PORT))
    time_calls(job, lambda: udp.send(payload) and udp.recv(2048))


def respond_bare_blocking(job: Job) -> None:
    udp = socket.socket(type=socket.SOCK_DGRAM)
    udp.bind((job.host, ECHO_PORT))
    say("ready")
    while True:
        udp.sendto(*udp.recvfrom(2048))


async def publish(job: Job) -> None:
    client, payload, count = await connect(job), bytes(job.payload_bytes), 0
    payloads, end = [payload] * 10 * PER_CLOCK_READING, time.monotonic() + job.seconds
    while time.monotonic() < end:
        if job.program == "publish_many":
            await client.publish_many(SUBJECT, payloads)
            count += len(payloads)
            continue
        for _ in range(PER_CLOCK_READING):
            await client.publish(SUBJECT, payload)
        count += PER_CLOCK_READING
    while True:  # The last message differs in its length, and says how many came before it.
        await client.publish(SUBJECT, b"%0999d" % count)
        await asyncio.sleep(REPEAT_LAST_S)


publish_many = publish


def publish_blocking(job: Job) -> None:
    client, payload, count = connect_blocking(job), bytes(job.payload_bytes), 0
    end = time.monotonic() + job.seconds
    while time.monotonic() < end:
        for _ in range(PER_CLOCK_READING):
            client.publish(SUBJECT, payload)
        count += PER_CLOCK_READING
    client.publish(SUBJECT, b"%0999d" % count)
    client.close()


def report_rate(start: float, received: int, last: bytes) -> None:
    say(f"{received / (time.perf_counter() - start)} {int(last) - received}")


async def read(job: Job) -> None:
    messages = aiter(await subscribe(job, await connect(job)))
    await anext(messages)
    start, count = time.perf_counter(), 1
    async for message in messages:
        if len(message.data) != job.payload_bytes:
            report_rate(start, count, message.data)
            return
        count += 1


async def read_batches(job: Job) -> None:
    subscription = await subscribe(job, await connect(job))
    count, start = len(await subscription.next_batch()), time.perf_counter()
    while True:
        batch = await subscription.next_batch()
        if len(batch[-1].data) != job.payload_bytes:
            count += sum(len(message.data) == job.payload_bytes for message in batch)
            report_rate(start, count, batch[-1].data)
            return
        count += len(batch)


def read_blocking(job: Job) -> None:
    subscription = connect_blocking(job).subscribe(SUBJECT, confirm=True)
    say("ready")
    subscription.next()
    start = time.perf_counter()
    for count, message in enumerate(subscription, 1):
        if len(message.data) != job.payload_bytes:
            report_rate(start, count, message.data)
            return


if __name__ == "__main__":
    given = Job(*json.loads(sys.argv[1]))
    if coroutine := globals()[given.program](given):
        asyncio.run(coroutine)
