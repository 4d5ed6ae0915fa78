"""The patterns' tests share their servers, and must leave no task behind."""

import asyncio
import gc

import nats
import pytest


@pytest.fixture
def endpoint(shared_endpoint):
    return shared_endpoint


@pytest.fixture
def broker(shared_server):
    return shared_server("subduct")


@pytest.fixture(autouse=True)
async def no_leaks():
    loop, loop_errors = asyncio.get_running_loop(), []
    loop.set_exception_handler(lambda _, context: loop_errors.append(context))
    yield
    if others := asyncio.all_tasks() - {asyncio.current_task()}:
        _, left = await asyncio.wait(others, timeout=10)
        assert not left
    gc.collect(1)
    assert not loop_errors


@pytest.fixture
async def stock(endpoint):
    """A nats-py client."""
    client = await nats.connect(endpoint.url)
    yield client
    await client.close()
