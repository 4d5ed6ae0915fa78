"""An account's ``exports``, ``imports`` and ``mappings``. ``config/routing.py`` has their rules."""

import contextlib
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import Literal

from subduct.config import routing
from subduct.config.keys import unsupported
from subduct.config.routing import AllowedImport, Destination, Import
from subduct.config.settings import Account, Export
from subduct.config.syntax import values
from subduct.config.syntax.block import Block, KeyTable, key_table
from subduct.config.syntax.node import Node, if_safe, suggestion
from subduct.core.policy import ServiceImport, SubjectMapping

EXPORT_KEYS = key_table(
    *("stream", "service", "accounts", "account_token_position", "response_type response"),
    "response_threshold threshold response_max_time response_time",
    *unsupported.spellings(unsupported.EXPORT),
)
IMPORT_KEYS = key_table(
    "stream", "service", "prefix", "to", *unsupported.spellings(unsupported.IMPORT)
)
SOURCE_KEYS = key_table("account", "subject")
DESTINATION_KEYS = key_table("destination dest", "weight", "cluster")
RESPONSE_TYPES: dict[str, Literal["singleton", "stream", "chunked"]] = {
    "singleton": "singleton",
    "single": "singleton",
    "stream": "stream",
    "chunked": "chunked",
    "chunk": "chunked",
}


@contextlib.contextmanager
def refused_at(node: Node) -> Iterator[None]:
    """Gives a place in the file to a cause from ``routing``."""
    try:
        yield
    except ValueError as error:
        raise node.error(str(error)) from None


def _entries(account: Block, key: str, known: KeyTable) -> Iterator[tuple[Block, str]]:
    """Each with its kind, which is "stream" or "service"."""
    for item in account.get(key, values.items, list[Node]()):
        block = Block(item, known, account.warnings)
        kinds = {name for name, _ in block.entries("stream", "service")}
        if len(kinds) != 1:
            raise item.error(f"each entry of {key} has either a stream or a service")
        yield block, kinds.pop()


def _account_name(node: Node, known: Collection[str]) -> str:
    if (name := values.text(node)) not in known:
        raise node.error(
            f"there is no account {if_safe(name, 'of that name')}{suggestion(name, known)}"
        )
    return name


def read_exports(account: Block, known: Collection[str]) -> tuple[Export, ...]:
    """As in nats-server, the lists of accounts for one subject add up."""
    exports: dict[tuple[str, bool], Export] = {}
    for block, kind in _entries(account, "exports", EXPORT_KEYS):
        export = _export(block, kind, known)
        key = export.subject, export.is_service
        if (earlier := exports.get(key)) and earlier.accounts:
            export = replace(export, accounts=earlier.accounts.union(export.accounts or ()))
        exports[key] = export
    return tuple(exports.values())


def _export(block: Block, kind: str, known: Collection[str]) -> Export:
    unsupported.refuse(block, unsupported.EXPORT)
    if kind == "stream" and (misplaced := block.find("response_type", "response_threshold")):
        raise misplaced.error("only a service has responses")
    listed = block.get("accounts", values.items, list[Node]())
    position = block.get("account_token_position", values.whole(0, 255), 0)
    if block.find("accounts") and not listed and not position:
        block.warn(block.locate("accounts"), "an empty list lets every account import this")
    if listed and position:
        block.warn(block.locate("accounts"), "account_token_position overrides this list")
    timeout_s = block.get("response_threshold", values.with_unit(values.seconds), 0)
    export = Export(
        block.text(kind),
        is_service=kind == "service",
        accounts=frozenset(_account_name(item, known) for item in listed) or None,
        response=RESPONSE_TYPES[
            block.get("response_type", values.choice(RESPONSE_TYPES), "singleton")
        ],
        response_timeout_s=timeout_s or Export.response_timeout_s,
        account_token_position=position,
    )
    with refused_at(block.locate(kind)):
        routing.check_export(export)
    return export


def read_imports(
    account: Block, importer: Account, accounts: Mapping[str, Account]
) -> dict[AllowedImport, Node]:
    """Each with its place in the file."""
    imports: dict[AllowedImport, Node] = {}
    seen = set()
    for block, kind in _entries(account, "imports", IMPORT_KEYS):
        wanted, place = _import(block, kind, accounts), block.locate(kind)
        with refused_at(place):
            allowed = routing.allow_import(importer.name, wanted, accounts[wanted.account])
        identity = isinstance(allowed, ServiceImport), allowed.account, allowed.subject
        if identity in seen:
            raise place.error("an earlier import has the same account and subject")
        seen.add(identity)
        imports[allowed] = place
    return imports


def _import(block: Block, kind: str, known: Collection[str]) -> Import:
    unsupported.refuse(block, unsupported.IMPORT)
    source = block.child(kind, SOURCE_KEYS)
    if not (source.text("account") and (subject := source.text("subject"))):
        raise source.node.error("this needs an account and a subject")
    to = block.text("to")
    if prefix := block.text("prefix").removesuffix("."):
        if to or kind == "service":
            raise block.locate("prefix").error("only a stream that has no `to` takes a prefix")
        if {"*", ">"} & set(prefix.split(".")):
            raise block.locate("prefix").error("a prefix cannot have a wildcard")
        to = f"{prefix}.{subject}"
    return Import(_account_name(source.locate("account"), known), subject, kind == "service", to)


def read_mappings(parent: Block, cluster: str) -> tuple[SubjectMapping, ...]:
    listed = parent.find("mappings") or Node({}, "")
    if not isinstance(listed.value, dict):
        raise listed.error("this takes a block: put the mappings in { }")
    mappings = []
    for subject, node in listed.value.items():
        if isinstance(node.value, str):
            destinations = [Destination(node.value)]
        else:
            destinations = [_destination(parent, item) for item in values.one_or_more(node)]
        with refused_at(node):
            mappings.append(routing.weighted_mapping(subject, destinations, cluster))
    return tuple(mappings)


def _destination(parent: Block, node: Node) -> Destination:
    block = Block(node, DESTINATION_KEYS, parent.warnings)
    if not (block.text("destination") and (weight := block.find("weight"))):
        raise node.error("each entry needs a destination and a weight")
    found = re.fullmatch(r"([0-9]{1,3})(\.0+)?%?", values.text(weight))
    if not found or int(found[1]) > 100:
        raise weight.is_not("a whole percentage from 0 to 100")
    return Destination(block.text("destination"), int(found[1]), block.text("cluster"))
