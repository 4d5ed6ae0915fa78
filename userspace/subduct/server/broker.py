"""Joins the parts of a running broker, reloads them together, and reports their status."""

import asyncio
import dataclasses
import math
import time
from typing import Any

from subduct.config.checks import check_reload
from subduct.config.settings import Settings
from subduct.errors import SubductError
from subduct.server.auth.accounts import Accounts
from subduct.server.auth.authenticator import PasswordChecker
from subduct.server.base.logs import open_log, use_log
from subduct.server.base.server_info import ServerInfo
from subduct.server.base.threads import OnFailure
from subduct.server.bootstrap import Resources
from subduct.server.clients.lifecycle import Clients
from subduct.server.datagram.sessions import Sessions
from subduct.server.datagram.streams import Streams
from subduct.server.net.listeners import port_of
from subduct.server.net.tls_contexts import CurrentTls, TlsContexts
from subduct.server.workers.dispatcher import EventDispatcher
from subduct.server.workers.pool import WorkerPool


class Broker:
    def __init__(self, settings: Settings, resources: Resources, on_failure: OnFailure) -> None:
        listeners, contexts, self.router, self.offloader = resources
        client_port, self.listeners = listeners.client_port, listeners
        server = self.server = ServerInfo(settings, client_port.port, port_of(listeners.websocket))
        self.tls = CurrentTls(contexts)
        pool = self.pool = WorkerPool(settings, self.router, client_port)
        pool.configure(settings)
        self.dispatcher = EventDispatcher(self.router, pool, self.offloader.lower_fence)
        self._sessions = Sessions(server, pool, client_port.udp[0], self.offloader)
        self._streams = Streams(pool, self.offloader)
        self.accounts = Accounts(self.router, pool.workers, server)
        passwords = PasswordChecker(on_failure)
        self.clients = Clients(
            server, self.dispatcher, self._sessions, self._streams, self.accounts, passwords
        )
        self._switching = asyncio.Lock()
        self._activation_timer: asyncio.TimerHandle | None = None
        self._follow_activations()
        self.cluster = None
        if listeners.cluster:
            from subduct.server.cluster.membership import Membership  # Most daemons never need it.

            port, send_info = port_of(listeners.cluster), self.clients.send_info
            self.cluster = Membership(server, port, self.dispatcher, self.tls, passwords, send_info)

    async def switch_offload(
        self, mode: str, *, detach: bool = False, cut_through: bool | None = None
    ) -> None:
        """With None, cut-through stays as it was last asked for."""
        async with self._switching:
            is_on = await asyncio.wrap_future(self.offloader.switch(mode, detach, cut_through))
            if is_on and self.clients.total:
                await self.dispatcher.sync_workers()  # From now on, each counts its handoffs.
            self.clients.offload.use_cut_through(is_on)

    async def reload(self, settings: Settings) -> None:
        """Every step that can fail comes first, so a failure leaves the old settings in force."""
        old = self.server.settings
        check_reload(old, settings)
        accounts = self.accounts.prepare(settings)
        contexts, handler = TlsContexts.of(settings), open_log(settings.logging)
        cut_through = None if settings.cut_through == old.cut_through else settings.cut_through
        if settings.offload != old.offload or cut_through is not None:
            try:
                await self.switch_offload(settings.offload, cut_through=cut_through)
            except SubductError:
                handler.close()
                raise
        use_log(handler, settings.logging)
        self.server.settings, self.server.config_loaded = settings, time.time()
        self.tls.contexts = contexts
        self.pool.configure(settings)
        self.accounts.apply(accounts)
        self._follow_activations()
        await self.clients.reload()
        if self.cluster:
            await self.cluster.reload()
        if settings.limits.max_payload != old.limits.max_payload:
            self.clients.send_info()
            for client in self.clients.by_id.values():
                if client.session:
                    self._sessions.update(client.session)
        await asyncio.wrap_future(self.offloader.sync())

    def _follow_activations(self) -> None:
        """Adds and removes the imports of operator mode as their activations begin and end."""
        if self._activation_timer:
            self._activation_timer.cancel()
        settings, now = self.server.settings, time.time()
        if not ((mode := settings.authorization.operator) and mode.activated):
            return
        from subduct.config.jwt_accounts import accounts_at, next_change  # Few daemons need it.

        accounts = accounts_at(now, settings.accounts, mode.activated)
        self.server.settings = dataclasses.replace(settings, accounts=accounts)
        self.accounts.apply(self.accounts.prepare(self.server.settings))
        if (left_s := next_change(now, mode.activated) - now) < math.inf:
            loop = asyncio.get_running_loop()
            self._activation_timer = loop.call_later(left_s, self._follow_activations)

    async def status(self) -> dict[str, Any]:
        self.dispatcher.dispatch()
        kernel = await asyncio.wrap_future(self.offloader.status())
        kernel["settled"] &= not self._streams.pending
        settings = self.server.settings
        drops = self.pool.total(lambda worker: worker.drops) | {
            "failed_handshake": self._sessions.failed_handshakes,
            "socket_full": self.listeners.client_port.overflows,
        }
        return kernel | {
            "io": self.pool.engine,
            "workers": settings.workers,
            "tuning": settings.tuning.switches,
            "connections": len(self.clients),
            "subscriptions": self.router.subscriptions,
            "userspace": self.pool.total(lambda worker: worker.counters) | {"drops": drops},
        }
