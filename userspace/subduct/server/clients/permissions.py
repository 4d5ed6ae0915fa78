"""Compiles each set of permissions once, and keeps it for as long as a worker may read it."""

import asyncio

from subduct.core.auth.permissions import CompiledPermissions
from subduct.core.policy import Permissions
from subduct.server.auth.authenticator import ANYONE
from subduct.server.clients.client import Client
from subduct.server.workers.dispatcher import EventDispatcher

MAX_UNUSED = 1024


class PermissionCache:
    def __init__(self, dispatcher: EventDispatcher, clients: dict[int, Client]) -> None:
        self._dispatcher, self._clients = dispatcher, clients
        self._compiled: dict[Permissions, CompiledPermissions | None] = {Permissions(): None}
        self._retired: list[list[CompiledPermissions | None]] = []
        """Those that no client has now, but that a worker may still be reading."""
        self._releasing: asyncio.Task[None] | None = None

    def compile(self, permissions: Permissions) -> CompiledPermissions | None:
        """None if they allow everything."""
        if permissions is ANYONE.permissions:
            return None
        if permissions not in self._compiled:
            self._compiled[permissions] = CompiledPermissions(permissions)
            # Each JWT may bring its own, so they would pile up between reloads.
            if len(self._compiled) > 2 * len(self._clients) + MAX_UNUSED and not self._releasing:
                self._releasing = asyncio.create_task(self.release_unused())
        return self._compiled[permissions]

    async def release_unused(self) -> None:
        """Returns once the workers have obeyed all commands."""
        in_use = {client.user.permissions for client in self._clients.values() if client.user}
        unused = self._compiled.keys() - in_use - {Permissions()}
        self._retired.append(retired := list(map(self._compiled.pop, unused)))
        await self._dispatcher.sync_workers()
        self._retired.remove(retired)
        self._releasing = None
