"""The ``accounts`` block, the global account's ``mappings``, and the system account."""

import re
from dataclasses import replace
from typing import NamedTuple

from subduct.config import routing
from subduct.config.keys import unsupported
from subduct.config.keys.account_routing import (
    read_exports,
    read_imports,
    read_mappings,
    refused_at,
)
from subduct.config.keys.authorization import Listed, has_operator, read_users
from subduct.config.keys.permissions import read_permissions
from subduct.config.settings import Account, Settings
from subduct.config.syntax import values
from subduct.config.syntax.block import Block, key_table
from subduct.config.syntax.node import Node, if_safe, suggestion
from subduct.core.policy import GLOBAL_ACCOUNT, Permissions, Routing

TOP_KEYS = "accounts", "mappings maps", "system_account system"
KEYS = key_table(
    *("users", "default_permissions", "exports", "imports", "mappings maps", "limits", "nkey"),
    *unsupported.spellings(unsupported.ACCOUNT),
)
LIMIT_KEYS = key_table(
    *("max_connections max_conn", "max_subscriptions max_subs", "max_payload max_pay"),
    "max_leafnodes max_leafs",
)
MAX_ACCOUNTS = 60_000
MAX_NAME_BYTES = 255


class Accounts(NamedTuple):
    accounts: tuple[Account, ...]
    users: Listed
    system_account: str | None

    @property
    def is_only_system(self) -> bool:
        return {each.name for each in self.accounts} - {GLOBAL_ACCOUNT} == {self.system_account}


def read_accounts(top: Block, cluster: str) -> Accounts:
    blocks = _blocks(top)
    accounts = {name: _account(name, block, blocks, cluster) for name, block in blocks.items()}
    places: dict[tuple[str, routing.AllowedImport], Node] = {}
    for name, block in blocks.items():
        imports = read_imports(block, accounts[name], accounts)
        places |= {(name, allowed): node for allowed, node in imports.items()}
        own = routing.routing_of(list(imports), accounts[name].routing.mappings)
        accounts[name] = replace(accounts[name], routing=own)
    try:
        routing.check_cycles(list(accounts.values()))
    except routing.ImportCycle as cycle:
        with refused_at(places[cycle.importer, cycle.closing]):
            raise
    if mappings := read_mappings(top, cluster):
        accounts[GLOBAL_ACCOUNT] = Account(GLOBAL_ACCOUNT, routing=routing.routing_of((), mappings))
    users = [entry for name, block in blocks.items() for entry in _users(name, block)]
    return Accounts(tuple(accounts.values()), users, _system_account(top, blocks))


def _blocks(top: Block) -> dict[str, Block]:
    listed = top.find("accounts") or Node({}, "")
    if isinstance(listed.value, list):  # Names alone.
        entries = [(values.text(item), Node({}, item.where)) for item in listed.value]
    elif isinstance(listed.value, dict):
        entries = [(name, node) for name, node in listed.value.items() if not node.is_variable]
    else:
        raise listed.error("this takes a block: put the accounts in { }")
    if len(entries) > MAX_ACCOUNTS:
        raise listed.error(f"there can be at most {MAX_ACCOUNTS:,} accounts")
    blocks: dict[str, Block] = {}
    for name, node in entries:
        if name == GLOBAL_ACCOUNT:
            raise node.error(f"{name} is reserved: list its users under authorization")
        if not (re.fullmatch(r"\S+", name) and name.isprintable()):
            raise node.error("an account's name cannot be empty, or have spaces or control codes")
        if len(name.encode()) > MAX_NAME_BYTES:
            raise node.error(f"an account's name can have at most {MAX_NAME_BYTES} bytes")
        if name in blocks:
            raise node.error(f"the account {if_safe(name, 'here')} is listed twice")
        blocks[name] = Block(node, KEYS, top.warnings)
    return blocks


def _account(name: str, block: Block, known: dict[str, Block], cluster: str) -> Account:
    """All but its imports, which need the other accounts' exports."""
    unsupported.refuse(block, unsupported.ACCOUNT)
    if not re.fullmatch("(A[A-D][A-Z2-7]{54})?", block.text("nkey")):
        raise block.locate("nkey").error("an account's public NKey has 56 characters, from an A")
    limits = block.child("limits", LIMIT_KEYS)

    def limit(key: str) -> int | None:
        found = limits.get(key, values.limit(), -1)
        if found == 0 and key != "max_leafnodes":
            block.warn(limits.locate(key), "0 allows none: for no limit, write -1")
        return None if found < 0 else found

    limit("max_leafnodes")  # With no leaf nodes, any limit holds.
    return Account(
        name,
        exports=read_exports(block, known),
        routing=Routing(mappings=read_mappings(block, cluster)),
        max_connections=limit("max_connections"),
        max_payload=limit("max_payload"),
        max_subscriptions=limit("max_subscriptions"),
    )


def _users(account: str, block: Block) -> Listed:
    default = block.get(
        "default_permissions", lambda node: read_permissions(node, block.warnings), Permissions()
    )
    return read_users(block, default, account)


def _system_account(top: Block, known: dict[str, Block]) -> str | None:
    is_off, default = top.is_on("no_system_account"), Settings.system_account
    name = top.text("system_account")
    if name and name != default and name not in known and not has_operator(top):
        cure = suggestion(name, known) or ": add it under accounts"
        cause = f"there is no account {if_safe(name, 'of that name')}{cure}"
        raise top.locate("system_account").error(cause)
    return name or (None if is_off and default not in known else default)
