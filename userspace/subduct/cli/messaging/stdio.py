"""Standard input and output for the commands: bytes, unbuffered, on any kind of file."""

import asyncio
import fcntl
import os
import select
import sys
import termios
from collections.abc import AsyncIterator

from subduct.errors import SubductError

READ_BYTES = 64 << 10
_STDIN, _STDOUT = 0, 1


async def read_blocks() -> AsyncIterator[bytes]:
    if sys.stdin is None:
        raise SubductError("standard input is closed; give the payload as TEXT")
    while block := await _read():
        yield block


def has_input() -> bool:
    """Whether bytes are waiting in a pipe or a file. None are consumed."""
    try:
        waiting = fcntl.ioctl(_STDIN, termios.FIONREAD, bytes(4))
    except OSError:
        return False
    return any(waiting) and not os.isatty(_STDIN)


async def read_all(max_payload: int) -> bytes:
    data = bytearray()
    async for block in read_blocks():
        data += block
        if len(data) > max_payload:
            raise _too_long("standard input", max_payload)
    return bytes(data)


async def read_lines(max_payload: int, expansion: int = 1) -> AsyncIterator[list[bytes]]:
    """Yields the lines that each read completes, without their line feeds.

    A line may take ``expansion`` bytes to encode each byte of its message.
    """
    partial = b""
    async for block in read_blocks():
        *lines, partial = (partial + block).split(b"\n")
        yield lines
        if len(partial) > max_payload * expansion:
            raise _too_long("a line", max_payload)
    if partial:
        yield [partial]


def _too_long(what: str, max_payload: int) -> SubductError:
    return SubductError(
        f"{what} is over the server's max_payload of {max_payload} bytes; "
        "split it, or raise that limit"
    )


async def _read() -> bytes:
    # O_NONBLOCK would be simpler, but it would also change the shell's own terminal.
    loop = asyncio.get_running_loop()
    readable = asyncio.Event()
    try:
        loop.add_reader(_STDIN, readable.set)
    except PermissionError:
        loop.call_soon(readable.set)  # epoll refuses a regular file, which is always readable.
    try:
        await readable.wait()
        return os.read(_STDIN, READ_BYTES)
    except OSError as error:
        raise SubductError(f"cannot read standard input: {error.strerror}") from None
    finally:
        loop.remove_reader(_STDIN)


def write(data: bytes) -> None:
    """Blocks the event loop while the reader lags, which passes the back-pressure on to TCP."""
    if sys.stdout is None:
        return  # It was closed at the start, so its number now belongs to some other file.
    while data:
        try:
            data = data[os.write(_STDOUT, data) :]
        except BlockingIOError:
            select.select([], [_STDOUT], [])
        except BrokenPipeError:
            raise
        except OSError as error:
            raise SubductError(f"cannot write standard output: {error.strerror}") from None


def discard_output() -> None:
    """For a signal handler: redirects to /dev/null, so that a blocked write can finish."""
    if sys.stdout is not None:
        null = os.open(os.devnull, os.O_WRONLY)
        os.dup2(null, _STDOUT)
        os.close(null)
