"""Gives the core the accounts of the settings, and says how a user is bound to its own."""

from dataclasses import replace

from subduct.config.settings import Account, Settings, User
from subduct.core.control.worker import Worker
from subduct.core.policy import GLOBAL_ACCOUNT, Binding, Routing
from subduct.core.router.router import Router
from subduct.errors import SubductError
from subduct.server.auth.system_imports import serves_system_account, system_imports
from subduct.server.base.server_info import ServerInfo

UNBOUND = Binding()


def _lower(one: int | None, other: int | None) -> int | None:
    return min((each for each in (one, other) if each is not None), default=None)


class Accounts:
    def __init__(self, router: Router, workers: list[Worker], server: ServerInfo) -> None:
        self._router, self._workers, self._server_id = router, workers, server.id
        self.by_name: dict[str, Account] = {}
        self._numbers: dict[str, int] = {}
        self.apply(self.prepare(server.settings))

    def prepare(self, settings: Settings) -> dict[str, Account]:
        """The step of a reload that can fail. It changes nothing that a client could notice."""
        implied = filter(None, [GLOBAL_ACCOUNT, settings.system_account])
        accounts = {name: Account(name) for name in implied}
        accounts |= {account.name: account for account in settings.accounts}
        if (system := settings.system_account) and serves_system_account(settings):
            accounts = {name: self._with_system(each, system) for name, each in accounts.items()}
        try:
            self._numbers |= {name: self._router.account_number(name) for name in accounts}
        except ValueError as error:
            raise SubductError(f"cannot add an account: {error}") from None
        return accounts

    def _with_system(self, account: Account, system: str) -> Account:
        """An import of its own, from the system account, takes the place of the usual one."""
        own = account.routing.services
        taken = {each.subject for each in own if each.account == system}
        usual = system_imports(account.name, system, self._server_id)
        services = *own, *(each for each in usual if each.subject not in taken)
        return replace(account, routing=replace(account.routing, services=services))

    def apply(self, accounts: dict[str, Account]) -> None:
        before, after = (
            {name: account.routing for name, account in each.items()}
            for each in (self.by_name, accounts)
        )
        self.by_name, none, has_changed = accounts, Routing(), False
        for name in before | after:
            if before.get(name, none) != after.get(name, none):
                self._router.set_routing(name, after.get(name, none))
                has_changed = True
        for worker in self._workers if has_changed else ():
            worker.review_imports()

    def number_of(self, name: str) -> int:
        if name not in self.by_name:
            raise SubductError(f"there is no account {name!r}")
        return self._numbers[name]

    def max_connections(self, name: str) -> int | None:
        return account.max_connections if (account := self.by_name.get(name)) else None

    def binding_of(self, user: User) -> Binding:
        """Also for a user whose account a reload is just taking away."""
        account = self.by_name.get(user.account) or Account(user.account)
        return Binding(
            self._numbers[user.account],
            _lower(account.max_payload, user.max_payload),
            _lower(account.max_subscriptions, user.max_subscriptions),
        )
