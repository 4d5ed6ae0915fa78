"""The caller's side of a service: its subjects, priority routing, and error responses."""

import asyncio
import contextlib
from collections.abc import Mapping, Sequence
from typing import Literal

from subduct.client import Client, InvalidError, Message, NoRespondersError, TimedOutError
from subduct.client.connection.waiting import cancel
from subduct.client.protocol import subjects
from subduct.client.protocol.settings import check_seconds
from subduct.errors import SubductError

# The default of NATS's own service libraries, so that their members share the load with ours.
QUEUE = "q"
# The headers of NATS's own service libraries.
TEXT_HEADER = "Nats-Service-Error"
CODE_HEADER = "Nats-Service-Error-Code"
FAILED = 500
BUSY = 429
MAX_TEXT_CHARACTERS = 500


def service_subject(purpose: Literal["all", "tunnel", "ping", "alive"], name: str | None) -> str:
    if name is None:
        return f"_SVC.{purpose}"
    subjects.encode_literal(name)
    return f"_SVC.{purpose}.{name}"


class ServiceError(SubductError):
    """A service answered with a failure. A handler raises it to send one."""

    def __init__(self, text: str, code: int = FAILED) -> None:
        super().__init__(text)
        self.code = code


def check_response(response: Message) -> Message:
    """Raises ServiceError if the response reports one."""
    if TEXT_HEADER not in response.headers and CODE_HEADER not in response.headers:
        return response
    text, code = response.headers.get(TEXT_HEADER), response.headers.get(CODE_HEADER, "")
    number = int(code) if code.isdecimal() and len(code) < 10 else FAILED
    raise ServiceError(text or f"the service failed with code {number}", number)


async def respond_error(request: Message, error: ServiceError) -> None:
    text = "".join(c if c.isprintable() else " " for c in str(error)[:MAX_TEXT_CHARACTERS])
    # The sender chose the reply subject, and may have given none or a bad one.
    with contextlib.suppress(InvalidError):
        await request.respond(headers={TEXT_HEADER: text, CODE_HEADER: str(error.code)})


async def call(
    client: Client,
    name: str | Sequence[str],
    payload: bytes = b"",
    timeout: float | None = None,
    *,
    headers: Mapping[str, str] | None = None,
    fall_back_after: float | None = None,
) -> Message:
    """Asks one member of a service, and raises ServiceError if it answers with a failure.

    Of several names, the next is asked when one has no members or, with ``fall_back_after``, has
    been silent for that many seconds. Each has ``timeout`` to answer, and the first answer wins.
    """
    names = [name] if isinstance(name, str) else list(name)
    if not names:
        raise InvalidError("the list of services is empty; give at least one name")
    for each in names:
        subjects.encode_literal(each)
    check_seconds("fall_back_after", fall_back_after)
    if len(names) == 1:
        return check_response(await client.request(names[0], payload, timeout, headers=headers))

    untried = names[::-1]
    requests: list[asyncio.Task[Message]] = []
    timeout_error: TimedOutError | None = None
    try:
        while untried or requests:
            if untried:
                request = client.request(untried.pop(), payload, timeout, headers=headers)
                requests.append(asyncio.create_task(request))
            wait_s = fall_back_after if untried else None
            await asyncio.wait(requests, timeout=wait_s, return_when=asyncio.FIRST_COMPLETED)
            for task in [task for task in requests if task.done()]:
                requests.remove(task)
                try:
                    return check_response(task.result())
                except NoRespondersError:
                    continue
                except TimedOutError as error:
                    # The request may have been carried out, so only the caller can allow a retry.
                    if fall_back_after is None:
                        raise
                    timeout_error = error
    finally:
        await cancel(requests)
    raise timeout_error or NoRespondersError(
        f"no responders on any of {', '.join(map(repr, names))}; start one, or check the names"
    )


async def broadcast(
    client: Client, name: str, payload: bytes = b"", *, headers: Mapping[str, str] | None = None
) -> None:
    """Sends a message to every member of a service."""
    await client.publish(service_subject("all", name), payload, headers=headers)
