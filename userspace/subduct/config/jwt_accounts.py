"""Turns the claims of accounts into the ``Account`` values that the broker serves."""

import bisect
import collections
import contextlib
import itertools
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

from subduct.config import routing
from subduct.config.routing import AllowedImport, Destination, Import
from subduct.config.settings import Account, ActivatedImport, Export
from subduct.core.transforms import is_subject
from subduct.jwt.accounts import AccountClaims, ExportClaims, ImportClaims
from subduct.jwt.fields import JwtError, shown
from subduct.jwt.token import Token


def without_imports(claims: AccountClaims, cluster: str, warn: Callable[[str], None]) -> Account:
    """Raises JwtError. ``cluster`` is this node's, which may have mappings of its own.

    `nsc` signs some subjects that cannot work. As in nats-server, those do not cost the account.
    """
    exports = []
    for claimed in claims.exports:
        if is_subject(claimed.subject):
            exports.append(_export(claimed))
        else:
            warn(f"the export {shown(claimed.subject)} is left out: it is not a valid subject")
    for is_service in False, True:
        _refuse_overlap("exports", [e.subject for e in exports if e.is_service == is_service])
    services = collections.defaultdict(list)
    for each in claims.imports:
        if each.activation and not routing.covers(each.activation.subject, each.subject):
            raise JwtError(f"the activation for {shown(each.subject)} is for another subject")
        if each.is_service and is_subject(each.subject):
            with contextlib.suppress(ValueError):  # `link` warns of it, and leaves it out.
                renamed = routing.renamed_import(_wanted(each), Export(each.subject))
                services[each.account].append(renamed.subject)
    for subjects in services.values():
        _refuse_overlap("imports", subjects)
    mappings = []
    for source, listed in claims.mappings.items():
        destinations = list(itertools.starmap(Destination, listed))
        try:
            mappings.append(routing.weighted_mapping(source, destinations, cluster))
        except ValueError as error:
            warn(f"the mapping of {shown(source)} is left out: {_printable(error)}")
    return Account(
        claims.token.subject,
        tuple(exports),
        routing.routing_of((), mappings),
        claims.max_connections,
        claims.max_payload,
        claims.max_subscriptions,
    )


def _printable(error: ValueError) -> str:
    return str(error)[:200].encode("unicode_escape").decode()


def _export(claims: ExportClaims) -> Export:
    export = Export(
        claims.subject,
        claims.is_service,
        frozenset() if claims.needs_activation else None,
        claims.response,
        claims.response_timeout_s or Export.response_timeout_s,
        claims.account_token_position,
    )
    try:
        routing.check_export(export)
    except ValueError as error:
        raise JwtError(f"the export {shown(export.subject)}: {error}") from None
    return export


def _refuse_overlap(what: str, subjects: list[str]) -> None:
    """A pattern covers only subjects that start with its literal prefix, which sort together."""
    subjects = sorted(subjects)
    for index, wide in enumerate(subjects):
        prefix = re.split(r"(?<![^.])[*>](?![^.])", wide)[0]
        start = bisect.bisect_left(subjects, prefix)
        end = index + 1 if prefix == wide else bisect.bisect(subjects, f"{prefix}\U0010ffff")
        for narrow in subjects[start:index] + subjects[index + 1 : end]:
            if routing.covers(wide, narrow):
                raise JwtError(f"its {what} {shown(wide)} and {shown(narrow)} overlap")


def _wanted(claims: ImportClaims) -> Import:
    return Import(claims.account, claims.subject, claims.is_service, claims.local_subject)


def link(
    accounts: Mapping[str, Account],
    claims: Mapping[str, AccountClaims],
    warn: Callable[[str, str], None],
) -> tuple[tuple[Account, ...], tuple[ActivatedImport, ...]]:
    """Gives the accounts their imports, whatever the time. Raises ImportCycle.

    As in nats-server, an import that is not allowed is left out, and the account works without it.
    ``warn`` gets the account's key and the cause.
    """
    linked, activated = [], []
    for name, account in accounts.items():
        allowed: dict[tuple[str, str, bool], AllowedImport] = {}
        for each in claims[name].imports:
            try:
                if each.account not in accounts:
                    raise ValueError(f"account {each.account} is not loaded")
                made, token = _allow(name, each, accounts[each.account], claims[each.account])
                if (
                    allowed.setdefault((each.account, made.subject, each.is_service), made)
                    is not made
                ):
                    raise ValueError("it is listed twice")
            except ValueError as error:
                warn(name, f"the import of {shown(each.subject)} is left out: {_printable(error)}")
                continue
            if token and (token.expires or token.not_before):
                activated.append(ActivatedImport(name, made, token))
        linked.append(_with_imports(account, list(allowed.values())))
    routing.check_cycles(linked)
    return tuple(linked), tuple(activated)


def _allow(
    importer: str, wanted: ImportClaims, exporter: Account, claims: AccountClaims
) -> tuple[AllowedImport, Token | None]:
    """Also returns the activation that the import depends on. Raises ValueError."""
    covering = routing.exports_covering(exporter, _wanted(wanted))
    if not covering or (export := covering[0]).accounts is None:
        public = replace(exporter, exports=tuple(covering[:1]))
        return routing.allow_import(importer, _wanted(wanted), public), None
    if not wanted.activation:
        raise ValueError("the export is private, and the import has no activation")
    token = wanted.activation.token
    if token.issuer_account and token.issuer not in claims.signers:
        raise ValueError("its activation is not signed by a signing key of the exporter")
    if claims.signers.get(token.issuer):
        raise ValueError("its activation is signed by a scoped key, which may sign only users")
    same = (e for e in claims.exports if e.subject == export.subject)
    if any(token.is_revoked_by(e.revocations) for e in same if e.is_service == export.is_service):
        raise ValueError("its activation is revoked")
    opened = replace(exporter, exports=(replace(export, accounts=None),))
    return routing.allow_import(importer, _wanted(wanted), opened), token


def _with_imports(account: Account, imports: Sequence[AllowedImport]) -> Account:
    return replace(account, routing=routing.routing_of(imports, account.routing.mappings))


def accounts_at(
    now: float, accounts: Iterable[Account], activated: Iterable[ActivatedImport]
) -> tuple[Account, ...]:
    """The accounts, with just those of the activated imports that are valid at this time."""
    validity = collections.defaultdict[str, dict[AllowedImport, bool]](dict)
    for importer, allowed, token in activated:
        validity[importer][allowed] = not token.why_not_valid(now)

    def update(account: Account) -> Account:
        if not (timed := validity.get(account.name)):
            return account
        imports: list[AllowedImport] = [*account.routing.streams, *account.routing.services]
        lasting = [each for each in imports if each not in timed]
        return _with_imports(account, lasting + [each for each in timed if timed[each]])

    return tuple(map(update, accounts))


def next_change(after: float, activated: Iterable[ActivatedImport]) -> float:
    """When ``accounts_at`` next gives something else, or infinity."""
    times = (at for each in activated for at in (each.token.not_before, each.token.expires + 1))
    return min((at for at in times if at > after), default=math.inf)
