"""Inputs that are too large for one message."""

import random

import pytest

from subduct.cli.messaging import chunking
from subduct.client import Message
from subduct.errors import SubductError


async def split(data, max_payload=100):
    async def blocks():
        for start in range(0, len(data), 7):
            yield data[start : start + 7]

    return [
        Message("a", payload, None, headers, None, None)
        async for payload, headers in chunking.split(blocks(), {}, max_payload)
    ]


async def test_an_input_is_split_only_if_it_does_not_fit_and_joins_up_again():
    for size in range(260):
        data, tracker = random.randbytes(size), chunking.ChunkTracker()
        *first, last = messages = await split(data)
        assert bool(first) == bool(last.headers) == (size > 100)
        assert [tracker.completes(message) for message in messages] == [False] * len(first) + [True]
        assert b"".join(message.data for message in messages) == data


async def test_a_missing_or_foreign_chunk_is_an_error():
    ours, theirs, [plain] = await split(bytes(200)), await split(bytes(200)), await split(b"")
    for (*good, bad), complaint in [
        ([ours[1]], "piece 1 of the input is missing"),
        ([ours[0], ours[2]], "piece 2 of the input is missing"),
        ([ours[0], theirs[1]], "another message"),
        ([ours[0], plain], "another message"),
    ]:
        tracker = chunking.ChunkTracker()
        for message in good:
            tracker.completes(message)
        with pytest.raises(SubductError, match=complaint):
            tracker.completes(bad)
