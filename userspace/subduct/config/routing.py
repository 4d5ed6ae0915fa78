"""Checks an account's exports, imports and mappings, and turns them into its ``Routing``.

Nothing here knows where they were written. Each function raises ValueError with the cause.
"""

import collections
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from subduct.config.settings import Account, Export
from subduct.core.policy import Routing, ServiceImport, StreamImport, SubjectMapping
from subduct.core.transforms import (
    check_keeps_rest,
    compile_transform,
    invert,
    is_subject,
    with_references,
)

MAX_CYCLE_SEARCH = 200_000
"""Steps from one import to another. More than this are refused, so that no check takes long."""

Tokens = tuple[str, ...]
AllowedImport = StreamImport | ServiceImport


class Import(NamedTuple):
    """An import as it is asked for."""

    account: str
    subject: str
    """A pattern in that account."""
    is_service: bool = False
    to: str = ""
    """Its name in the importing account, in which `*` or `$1` stands for a wildcard's token."""


class Destination(NamedTuple):
    subject: str
    weight: int = 100
    cluster: str = ""


class ImportCycle(ValueError):
    def __init__(self, cause: str, importer: str, closing: AllowedImport) -> None:
        super().__init__(cause)
        self.importer, self.closing = importer, closing
        """An import that is part of the cycle, and the account that has it."""


def check_pattern(subject: str) -> None:
    if not is_subject(subject):
        raise ValueError("the subject is not valid: it has a space, an empty token or an inner `>`")


def intersection(one: Sequence[str], other: Sequence[str]) -> Tokens | None:
    """The pattern for the subjects that both patterns match, or None if there are none."""
    common: list[str] = []
    for index, (ours, theirs) in enumerate(zip(one, other, strict=False)):
        if ">" in (ours, theirs):
            return (*common, *(other if ours == ">" else one)[index:])
        if ours != theirs and "*" not in (ours, theirs):
            return None
        common.append(theirs if ours == "*" else ours)
    return tuple(common) if len(one) == len(other) else None


def covers(wide: str, narrow: str) -> bool:
    tokens = tuple(narrow.split("."))
    return intersection(wide.split("."), tokens) == tokens


def check_export(export: Export) -> None:
    check_pattern(export.subject)
    position = export.account_token_position
    if position and export.subject.split(".")[position - 1 : position] != ["*"]:
        raise ValueError(f"account_token_position is {position}, and that token is not `*`")


def exports_covering(exporter: Account, wanted: Import) -> list[Export]:
    """Whoever they are open to. An export of just that subject overrides the wider ones."""
    of_kind = [each for each in exporter.exports if each.is_service == wanted.is_service]
    exact = [each for each in of_kind if each.subject == wanted.subject]
    return exact or [each for each in of_kind if covers(each.subject, wanted.subject)]


def _is_open_to(export: Export, importer: str, subject: str) -> bool:
    if position := export.account_token_position:
        return subject.split(".")[position - 1] == importer and importer != "*"
    return export.accounts is None or importer in export.accounts


def allow_import(importer: str, wanted: Import, exporter: Account) -> AllowedImport:
    """Checks an import against the exports of the account that it names."""
    check_pattern(wanted.subject)
    kind = "service" if wanted.is_service else "stream"
    if not (covering := exports_covering(exporter, wanted)):
        raise ValueError(f"account {exporter.name} exports no {kind} that covers this subject")
    for export in covering:
        if _is_open_to(export, importer, wanted.subject):
            return renamed_import(wanted, export)
    if position := covering[0].account_token_position:
        raise ValueError(f"token {position} of the subject must be the importer, {importer}")
    raise ValueError(f"account {exporter.name} does not export this {kind} to {importer}")


def renamed_import(wanted: Import, export: Export) -> AllowedImport:
    """The import of an export that is known to allow it."""
    local = wanted.to or wanted.subject
    try:
        if wanted.is_service and not {"*", ">"} & set(wanted.subject.split(".")):
            check_pattern(local)
            pattern, destination = local, wanted.subject
            compile_transform(pattern, destination)
        else:
            pattern, destination = invert(wanted.subject, with_references(local))
    except ValueError as error:
        raise ValueError(f"the import cannot have this name: {error}") from None
    if wanted.is_service:
        timeout_s = export.response_timeout_s
        return ServiceImport(wanted.account, pattern, destination, export.response, timeout_s)
    return StreamImport(wanted.account, wanted.subject, with_references(local))


def routing_of(
    imports: Sequence[AllowedImport], mappings: Iterable[SubjectMapping] = ()
) -> Routing:
    return Routing(
        tuple(each for each in imports if isinstance(each, StreamImport)),
        tuple(each for each in imports if isinstance(each, ServiceImport)),
        tuple(sorted(mappings, key=_generality)),
    )


def _generality(mapping: SubjectMapping) -> list[int]:
    """Of two mappings that match, the one whose wildcard comes later applies."""
    return [{"*": 1, ">": 2}.get(token, 0) for token in mapping.subject.split(".")]


def weighted_mapping(
    subject: str, destinations: Sequence[Destination], cluster: str
) -> SubjectMapping:
    """The mapping for a node of this cluster, whose own destinations replace the general ones.

    What the weights leave of 100 keeps its subject, or is dropped if the subject is itself listed.
    """
    check_pattern(subject)
    by_cluster = collections.defaultdict[str, dict[str, int]](dict)
    for each in destinations:
        try:
            check_keeps_rest(subject, each.subject)
            compile_transform(subject, each.subject)
        except ValueError as error:
            raise ValueError(f"a destination is not valid: {error}") from None
        weights = by_cluster[each.cluster]
        if each.subject in weights:
            raise ValueError("a destination is listed twice")
        weights[each.subject] = each.weight
        if (total := sum(weights.values())) > 100 or each.weight < 0:
            raise ValueError(f"the weights come to {total}%, and must be from 0 to 100%")
    shares = list((by_cluster.get(cluster) or by_cluster[""]).items())
    rest = 100 - sum(weight for _, weight in shares)
    if rest and all(each.subject != subject for each in destinations):
        shares.append((with_references(subject), rest))
    return SubjectMapping(subject, tuple(share for share in shares if share[1]))


class _Hop(NamedTuple):
    """An import, as the way from a pattern in the importer to one in the exporter."""

    importer: str
    allowed: AllowedImport
    local: Tokens
    remote: Tokens
    """With `$1` for the token at the first `*` of ``local``."""

    def follow(self, pattern: Tokens) -> Tokens | None:
        if not (common := intersection(pattern, self.local)):
            return None
        stars = (token for token, own in zip(common, self.local, strict=False) if own == "*")
        made: dict[str, Tokens] = {f"${nth}": (token,) for nth, token in enumerate(stars, 1)}
        made[">"] = common[len(self.local) - 1 :]
        return tuple(token for each in self.remote for token in made.get(each, (each,)))


def _hop(importer: str, allowed: AllowedImport) -> _Hop:
    local, remote = allowed.subject, allowed.destination
    if isinstance(allowed, StreamImport):
        local, remote = invert(local, remote)
    return _Hop(importer, allowed, tuple(local.split(".")), tuple(remote.split(".")))


def check_cycles(accounts: Sequence[Account]) -> None:
    """Raises ImportCycle if a subject can be followed from an import back to the same import."""
    _search({each.name: [_hop(each.name, i) for i in each.routing.streams] for each in accounts})
    _search({each.name: [_hop(each.name, i) for i in each.routing.services] for each in accounts})


def _search(hops: dict[str, list[_Hop]]) -> None:
    def onward(account: str, pattern: Tokens) -> Iterator[tuple[_Hop, Tokens]]:
        return ((hop, led) for hop in hops.get(account, ()) if (led := hop.follow(pattern)))

    cleared: set[tuple[str, Tokens]] = set()
    path: dict[_Hop, Tokens] = {}
    stack: list[Iterator[tuple[_Hop, Tokens]]]
    stack = [(step for account in hops for step in onward(account, (">",)))]
    steps = 0
    while stack:
        if not (step := next(stack[-1], None)):
            stack.pop()
            if path:
                last, pattern = path.popitem()
                cleared.add((last.allowed.account, pattern))
            continue
        hop, pattern = step
        if hop in path:
            names = [each.importer for each in list(path)[list(path).index(hop) :]]
            way = " imports from ".join([*names[:8], *["..."] * (len(names) > 8), hop.importer])
            raise ImportCycle(f"the imports form a cycle: {way}", hop.importer, hop.allowed)
        if (steps := steps + 1) > MAX_CYCLE_SEARCH:
            cause = f"imports lead to one another in over {MAX_CYCLE_SEARCH:,} ways: use fewer"
            raise ImportCycle(cause, hop.importer, hop.allowed)
        if (hop.allowed.account, pattern) not in cleared:
            path[hop] = pattern
            stack.append(onward(hop.allowed.account, pattern))
