"""What `subduct pub`, `sub`, `request` and `reply` do once their arguments are parsed."""

import asyncio
import contextlib
import logging
import signal
import sys
from argparse import Namespace
from collections.abc import Awaitable, Callable
from typing import Any

from subduct.cli.messaging import chunking, formats, stdio
from subduct.client import (
    Client,
    Counts,
    InvalidError,
    LostError,
    Message,
    RefusedError,
    UnconfirmedError,
    connect,
)
from subduct.client.logs import log
from subduct.client.patterns.calls import ServiceError, check_response
from subduct.client.protocol.headers import encode_headers
from subduct.client.protocol.inbox import no_reply
from subduct.errors import SubductError

Command = Callable[[Client, Namespace], Awaitable[None]]

# JSON spells a control character in six bytes, and the fields' names take a few more.
MAX_JSON_EXPANSION = 7
# How long `sub` and `reply` wait for the server after a signal.
DRAIN_TIMEOUT_S = 1.0


def run(command: Command, options: Namespace, connect_arguments: dict[str, Any]) -> int:
    """Connects, runs a command, and returns the exit status.

    A signal is the normal end of `sub` and `reply`. A refused message is a failure at once, except
    that `reply` goes on and fails at its end, since the requester chose the subject.
    """
    until_signal, survives_refusals = command in (sub, reply), command is reply
    signals: list[int] = []
    refusals: list[RefusedError] = []
    losses: list[LostError] = []

    async def work() -> None:
        async with await connect(**connect_arguments) as client:
            try:
                await command(client, options)
            except LostError as error:
                losses.append(error)  # If raised, a signal during the close would replace it.

    # Refusals are taken from the log, as `pub` may be waiting for input and so make no client call.
    def note_refusal(record: logging.LogRecord) -> bool:
        if not (found := [arg for arg in record.args or () if isinstance(arg, RefusedError)]):
            return True
        if not (refusals or survives_refusals):
            task.cancel()
        refusals[:] = refusals or found
        return survives_refusals

    logging.basicConfig(format="%(message)s")
    log.addFilter(note_refusal)
    with asyncio.Runner() as runner:
        loop = runner.get_loop()
        task = loop.create_task(work())

        # loop.add_signal_handler would not fire while a write to a full pipe blocks the loop.
        def interrupt(number: int, _: object) -> None:
            signals.append(number)
            stdio.discard_output()
            if not task.done():
                loop.call_soon_threadsafe(task.cancel)

        for number in signal.SIGINT, signal.SIGTERM:
            signal.signal(number, interrupt)
        with contextlib.suppress(asyncio.CancelledError):
            loop.run_until_complete(task)
    if failures := [*refusals, *losses]:
        raise failures[0]
    return 128 + signals[0] if task.cancelled() and not until_signal else 0


async def pub(client: Client, options: Namespace) -> None:
    subject, headers = options.subject, _headers(options)

    async def send(payloads: list[bytes]) -> None:
        repeated = (payload for payload in payloads for _ in range(options.count))
        if headers:
            for payload in repeated:
                await client.publish(subject, payload, headers=headers)
        else:
            await client.publish_many(subject, repeated)

    await client.publish_many(subject, [])  # Finds a bad subject before any input is typed.
    if options.text is not None:
        await send([options.text])
    elif options.format == "binary":
        async for chunk, chunk_headers in chunking.split(
            stdio.read_blocks(), headers, client.max_payload
        ):
            await client.publish(subject, chunk, headers=chunk_headers)
    elif options.format == "json":
        await _publish_records(client, options, headers)
    else:
        async for lines in stdio.read_lines(client.max_payload):
            await send(lines)
    await client.flush()


async def _publish_records(client: Client, options: Namespace, extra: dict[str, str]) -> None:
    number = 0
    async for lines in stdio.read_lines(client.max_payload, MAX_JSON_EXPANSION):
        for line in lines:
            number += 1
            if not line.strip():
                continue
            try:
                data, reply, headers = formats.from_json(line)
                for _ in range(options.count):
                    await client.publish(options.subject, data, reply, {**headers, **extra})
            except ValueError as error:
                raise SubductError(f"line {number} of standard input: {error}") from None


async def sub(client: Client, options: Namespace) -> None:
    async def show(message: Message, title: str) -> None:
        stdio.write(formats.render(message, options.format, title))

    await _listen(client, options, show)


async def request(client: Client, options: Namespace) -> None:
    subject, payload, wanted = options.subject, options.text, options.replies
    if payload is None and options.format == "binary":
        payload = await stdio.read_all(client.max_payload)
    elif payload is None:
        payload = b""
        if stdio.has_input():
            log.warning("the request is empty; to send standard input, give --binary")
    responses = await client.survey(
        subject, payload, options.timeout, max_messages=wanted or None, headers=_headers(options)
    )
    count, failure = 0, None
    async for response in responses:
        count += 1
        stdio.write(formats.render(response, options.format, f"Reply to {subject!r}"))
        try:
            check_response(response)
        except ServiceError as error:
            failure = SubductError(f"the service failed with code {error.code}: {str(error)!r}")
    responses.check(so_far=0 < wanted == count)
    if not count:
        raise no_reply(subject, options.timeout)
    if count < wanted:
        print(f"Only {count} of {wanted} replies came in {options.timeout:g} s", file=sys.stderr)
    if failure:
        raise failure


async def reply(client: Client, options: Namespace) -> None:
    headers = _headers(options)

    async def answer(message: Message, title: str) -> None:
        try:
            payload = message.data if options.text is None else options.text
            await message.respond(payload, headers=headers)
        except InvalidError as error:
            # Whoever sent the message chose its reply subject, and must not end the service.
            print(f"Not answered: {error}", file=sys.stderr)
        stdio.write(formats.render(message, options.format, title))

    await _listen(client, options, answer)
    # Any reconnection was already reported when it happened, and is no failure now.
    with contextlib.suppress(UnconfirmedError):
        await client.flush()


def _headers(options: Namespace) -> dict[str, str]:
    headers: dict[str, str] = {}
    for name, value in options.header:
        headers[name] = f"{headers[name]}, {value}" if name in headers else value
    encode_headers(headers)  # Finds a bad one now, not with the first message.
    return headers


async def _listen(
    client: Client, options: Namespace, handle: Callable[[Message, str], Awaitable[None]]
) -> None:
    """Gives ``handle`` each message and its title. After a drop, it ends with LostError."""
    # A queue member has the broker count, or messages beyond the count would be lost to its group.
    # Others count here: the kernel cannot serve a subscription that has a limit, and a lost frame
    # would leave it short.
    limit = None if options.queue is None else options.count
    subscription = await client.subscribe(options.subject, options.queue, limit, confirm=True)
    group = "" if options.queue is None else f" in queue group {options.queue}"
    print(f"Subscribing on {options.subject}{group}", file=sys.stderr, flush=True)
    number, chunks = 0, chunking.ChunkTracker()
    try:
        async for message in subscription:
            number += options.format != "binary" or chunks.completes(message)
            await handle(message, f"[#{number}] Received on {message.subject!r}")
            if number == options.count:
                break
        subscription.check(so_far=number == options.count)
        if chunks.unfinished:
            raise SubductError("a queue member cannot join an input's pieces; leave out --queue")
    except asyncio.CancelledError:
        # An -ERR that says the server has cut this client off may wait behind unread messages.
        with contextlib.suppress(TimeoutError, asyncio.CancelledError):
            async with asyncio.timeout(DRAIN_TIMEOUT_S):
                await subscription.drain()
        subscription.check()
        raise
    finally:
        if chunks.unfinished:
            print("The last input is incomplete", file=sys.stderr)
        if (counts := subscription.counts) != Counts():
            print(
                f"Messages lost: {counts.lost}, duplicated: {counts.duplicated}, "
                f"reordered: {counts.reordered}",
                file=sys.stderr,
            )
