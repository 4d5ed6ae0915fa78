"""The daemon's end of the control socket: one line of JSON in, one line out.

``subduct.control`` is the other end.
"""

import asyncio
import contextlib
import json
import socket
from collections.abc import AsyncIterator
from typing import Any

from subduct import frame
from subduct.core.policy import GLOBAL_ACCOUNT
from subduct.errors import SubductError
from subduct.server.base.protocol import Refusal
from subduct.server.broker import Broker
from subduct_kernel.layout import MODES

KICKED = Refusal("Kicked", "Kicked")


async def _answer(line: bytes, broker: Broker) -> dict[str, Any]:
    try:
        request = json.loads(line)
    except (ValueError, RecursionError):
        request = None
    if not isinstance(request, dict):
        return {"error": "a request is one line that holds a JSON object"}
    try:
        return await _run_command(broker, request)
    except SubductError as error:
        return {"error": str(error)}


@contextlib.asynccontextmanager
async def serve_control(listener: socket.socket, broker: Broker) -> AsyncIterator[None]:
    async def serve_request(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        # ValueError is for a line over the reader's limit.
        with (
            contextlib.closing(writer),
            contextlib.suppress(ConnectionError, ValueError, asyncio.CancelledError),
        ):
            answer = await _answer(await reader.readline(), broker)
            writer.write(json.dumps(answer).encode() + b"\n")
            await writer.drain()

    # From Python 3.13, start_unix_server looks the path up, which the --run-as user may not do.
    server = await asyncio.start_server(serve_request, sock=listener)
    with contextlib.closing(server):
        yield


def _frame_subject(subject: str) -> bytes:
    text = subject.encode(errors="replace")
    if not 0 < len(text) <= frame.MAX_SUBJECT or min(text) <= 0x20:
        raise SubductError(f"a frame's subject has 1 to {frame.MAX_SUBJECT} bytes, and no blanks")
    if {b"*", b">"} & set(text.split(b".")):
        raise SubductError(f"{subject!r} is a pattern: give a subject that is published to")
    return text


async def _run_command(broker: Broker, request: dict[str, Any]) -> dict[str, Any]:
    match request:
        case {"command": "offload", "mode": str(mode)} if mode in MODES:
            detach = request.get("detach") is True
            if not isinstance(cut_through := request.get("cut_through"), bool | None):
                raise SubductError("cut_through must be true or false, or be left out")
            await broker.switch_offload(mode, detach=detach, cut_through=cut_through)
        case {"command": "offload"}:
            raise SubductError(f"the offload mode must be one of {', '.join(MODES)}")
        case {"command": "explain", "subject": str(subject)}:
            account = broker.accounts.number_of(str(request.get("account", GLOBAL_ACCOUNT)))
            explanation = broker.offloader.explain(_frame_subject(subject), account)
            return await asyncio.wrap_future(explanation)
        case {"command": "kick", "client": int(client)}:
            if client not in broker.clients.by_id:
                raise SubductError(f"no client has the cid {client}: `subduct top` lists them")
            broker.clients.close(broker.clients.by_id[client], KICKED)
            await broker.dispatcher.sync_workers()
            return {}
        case {"command": "page"}:
            from subduct.server.monitoring.pages import answer_page  # Most daemons never need it.

            return await answer_page(broker, request)
        case {"command": "status"}:
            pass
        case _:
            raise SubductError("the command must be status, offload, explain, kick or page")
    return await broker.status()
