"""Sends the clients away one by one, so that they do not all land on another node at once."""

import asyncio

from subduct.config.settings import Settings
from subduct.server.clients import Clients
from subduct.server.greeting import Refusal
from subduct.server.logs import log

SHUTDOWN = Refusal("", "Server Shutdown")
LONGEST_GAP_S = 1
LOOK_EVERY_S = 0.1


async def send_away(clients: Clients, settings: Settings) -> None:
    """Returns early once they have all gone."""
    loop = asyncio.get_running_loop()
    due = loop.time() + settings.lame_duck_grace_s
    while clients and loop.time() < due:
        await asyncio.sleep(min(LOOK_EVERY_S, due - loop.time()))
    if not clients:
        return
    log.info("Closing existing clients")
    gap_s = min(LONGEST_GAP_S, (settings.lame_duck_s - settings.lame_duck_grace_s) / len(clients))
    for client in list(clients.by_id.values()):
        if not client.ending:
            await asyncio.sleep(due - loop.time())
            clients.dismiss(client, SHUTDOWN)
            due += gap_s
