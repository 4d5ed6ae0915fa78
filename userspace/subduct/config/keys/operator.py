"""The keys of operator mode, in which JWTs define the accounts and their users.

``top_level`` loads this module only for a file that has one of ``top_level.OPERATOR_KEYS``.
"""

import functools
import re
import time
from collections.abc import Callable
from dataclasses import replace

from subduct import NATS_VERSION, nkeys
from subduct.config import jwt_accounts
from subduct.config.keys.authorization import has_user_list
from subduct.config.routing import ImportCycle
from subduct.config.settings import Account, OperatorMode, Settings
from subduct.config.syntax import values
from subduct.config.syntax.block import Block
from subduct.config.syntax.node import Node, if_safe
from subduct.errors import cause_of
from subduct.jwt.accounts import AccountClaims, OperatorClaims, read_account, read_operator
from subduct.jwt.fields import JwtError, shown
from subduct.jwt.token import MAX_BYTES, Token, decode
from subduct.jwt.users import UserClaims, read_user
from subduct.nkeys import Kind
from subduct.trusted_paths import trusted

USE_MEMORY = (
    "set resolver: MEMORY, and list the accounts in resolver_preload, as "
    "`nsc generate config --mem-resolver` does. A change then takes a reload, and not `nsc push`"
)
NAMES_A_FILE = (
    "this takes the JWT itself, and not a file: "
    "run `nsc generate config --mem-resolver` with --config-file, and not --dir"
)


def read_operator_mode(top: Block, settings: Settings) -> Settings:
    """Gives the settings their accounts, and the means to check users."""
    has_resolver = top.get("resolver", _memory_resolver, False)
    if node := top.find("resolver_tls"):
        raise node.error(f"Subduct does not support the URL resolver: remove this, {USE_MEMORY}")
    operators = top.get("operator", lambda node: [*map(_operator, values.one_or_more(node))], None)
    listed_keys = top.get("trusted", _keys(Kind.OPERATOR), ())
    if not (operators or listed_keys):
        for name in "resolver", "resolver_preload", "resolver_pinned_accounts", "default_sentinel":
            if (node := top.find(name)) and node.value:
                raise node.error("this needs an operator: add operator, or remove it")
        if node := top.find("operator", "trusted"):
            top.warn(node, "this is empty, so JWTs are not asked for")
        return settings
    if operators and listed_keys:
        raise top.locate("trusted").error("this cannot go with operator: keep one of the two")
    _check_other_logins(top, settings)
    _check_resolver(top, operators or [], has_resolver)
    # For each key that may sign accounts, whether those must in turn use signing keys.
    issuers = dict.fromkeys(listed_keys, False)
    for each in operators or ():
        for key in each.signing_keys + (each.token.subject,) * (not each.is_strict):
            issuers[key] = issuers.get(key, False) or each.is_strict
        if why := each.token.why_not_valid(time.time()):
            top.warn(top.locate("operator"), f"{_label(each.token)} {why}, and is still trusted")
    accounts, mode = _preload(top, issuers, settings.cluster.name if settings.cluster else "")
    system_account = _system_account(top, operators or [], mode)
    pinned = top.get("resolver_pinned_accounts", _keys(Kind.ACCOUNT), None)
    if pinned == ():
        top.warn(top.locate("resolver_pinned_accounts"), "this is empty, so nobody can log in")
    elif pinned and operators and system_account:
        pinned += (system_account,)
    mode = replace(
        mode,
        operators=tuple(each.token for each in operators or ()),
        pinned_accounts=None if pinned is None else frozenset(pinned),
        default_sentinel=top.get("default_sentinel", _sentinel, ""),
    )
    websocket = settings.websocket
    if websocket and websocket.authorization:
        websocket = replace(
            websocket, authorization=replace(websocket.authorization, operator=mode)
        )
    return replace(
        settings,
        authorization=replace(settings.authorization, operator=mode),
        websocket=websocket,
        accounts=accounts,
        system_account=system_account or settings.system_account,
    )


def _label(token: Token) -> str:
    return shown(token.name) if token.name else token.subject


def _keys(kind: Kind) -> Callable[[Node], tuple[str, ...]]:
    return lambda node: tuple(values.public_key(item, kind) for item in values.one_or_more(node))


def _memory_resolver(node: Node) -> bool:
    entries = node.value if isinstance(node.value, dict) else {"type": node}
    kind = values.text(entries["type"]).strip().lower() if "type" in entries else ""
    if found := re.match(r"url|full$|cache$", kind):
        name = "URL" if found[0] == "url" else found[0]
        raise node.error(f"Subduct does not support the {name} resolver: {USE_MEMORY}")
    if kind not in ("mem", "memory"):
        raise node.error(f"this is no resolver that is known: {USE_MEMORY}")
    for key, entry in entries.items():
        if key != "type" and not entry.is_variable:
            raise entry.error("the memory resolver takes no settings: remove it")
    return True


def _check_resolver(top: Block, operators: list[OperatorClaims], has_resolver: bool) -> None:
    if has_resolver:
        if not ((preload := top.find("resolver_preload")) and preload.value):
            top.warn(
                top.locate("resolver"), "resolver_preload has no account, so nobody can log in"
            )
    elif any(each.account_server_url for each in operators):
        cause = "its account_server_url asks for the URL resolver, which Subduct does not support"
        raise top.locate("operator").error(f"{cause}: {USE_MEMORY}")
    elif operators or top.find("resolver_preload"):
        raise top.locate("operator", "trusted").error(f"this needs a resolver: {USE_MEMORY}")
    else:
        top.warn(top.locate("trusted"), "there is no resolver, so nobody can log in")


def _check_other_logins(top: Block, settings: Settings) -> None:
    for name, what in ("accounts", "accounts"), ("mappings", "mappings"), ("no_auth_user", "users"):
        if (node := top.find(name)) and node.value:
            raise node.error(f"with an operator, the {what} come from JWTs: remove this")
    if settings.authorization.users and has_user_list(top):
        cause = "with an operator, the users come from JWTs: remove the list of users"
        raise top.locate("authorization").error(cause)
    websocket = settings.websocket and settings.websocket.authorization
    if settings.authorization.is_required or (websocket and websocket.is_required):
        cause = "with an operator only a JWT logs in, so the token or password has no effect"
        top.warn(top.find("authorization") or top.locate("operator", "trusted"), cause)


def _inline_jwt(node: Node) -> str:
    return nkeys.find_jwt(values.text(node).encode())


def _operator(node: Node) -> OperatorClaims:
    try:
        operator = read_operator(_inline_jwt(node) or _jwt_in_file(node))
    except JwtError as error:
        raise node.error(f"the JWT is not valid: {error}") from None
    if operator.min_server_version > tuple(map(int, NATS_VERSION.split("."))):
        wanted = ".".join(map(str, operator.min_server_version))
        raise node.error(
            f"the operator asks for nats-server {wanted}, and Subduct answers as {NATS_VERSION}: "
            "remove assert_server_version from its JWT"
        )
    return operator


def _jwt_in_file(node: Node) -> str:
    if not (path := values.path(node)):
        raise node.error("this is empty: give the operator's JWT, or the file that holds it")
    name = "the file" if re.search("[A-Z2-7]{56}", str(path)) else shown(str(path))  # A seed.
    try:
        if path.exists() and not path.is_file():
            raise node.error(f"cannot read {name}: it is not a regular file")  # A pipe would block.
        with trusted(path).open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise node.error(f"cannot read {name}: {cause_of(error)}") from None
    if len(content) > MAX_BYTES:
        raise node.error(f"{name} is over {MAX_BYTES >> 20} MiB, which no JWT may be")
    if not (text := nkeys.find_jwt(content)):
        raise node.error(f"{name} holds no JWT: that is a line that starts with eyJ")
    return text


def _preload(
    top: Block, issuers: dict[str, bool], cluster: str
) -> tuple[tuple[Account, ...], OperatorMode]:
    """As in nats-server, a damaged JWT is an error, and any other fault costs only its account."""
    block, now = top.find("resolver_preload"), time.time()
    nodes = block.value if block else {}
    if not isinstance(nodes, dict):
        raise top.locate("resolver_preload").error("this takes a block of KEY: JWT, in { }")
    claims: dict[str, AccountClaims] = {}
    accounts: dict[str, Account] = {}
    refused: dict[str, str] = {}
    tokens: dict[str, Token] = {}

    def with_names(text: str) -> str:
        """People know their accounts by name, and imports know them by key."""
        words = text.split(" ")
        return " ".join(
            f"{w} ({_label(tokens[w])})" if w in tokens and tokens[w].name else w for w in words
        )

    def warn(key: str, text: str) -> None:
        top.warn(nodes[key], f"account {_label(tokens[key])}: {with_names(text)}")

    for key, node in nodes.items():
        node = Node(node.value, node.where, "resolver_preload") if key.startswith("S") else node
        if nodes[key].is_variable and not re.fullmatch("A[A-Z2-7]{55}", key):
            continue
        try:
            token, fields = decode(_inline_jwt(node), "account")
        except JwtError as error:
            cause = NAMES_A_FILE if values.text(node).endswith(".jwt") else ""
            raise node.error(cause or f"the JWT is not valid: {error}") from None
        try:
            if token.subject != key:
                raise JwtError(f"it is listed under another key than its own, {token.subject}")
            tokens[key] = token
            if token.issuer not in issuers:
                raise JwtError(f"it is signed by {token.issuer}, which is not a trusted key")
            read = read_account(token, fields, is_strict=issuers[token.issuer])
            accounts[key] = jwt_accounts.without_imports(
                read, cluster, functools.partial(warn, key)
            )
            claims[key] = read
        except JwtError as error:
            refused[key] = str(error)
            top.warn(node, f"nobody can log in to account {_label(token)}: {error}")
            continue
        if why := token.why_not_valid(now):
            top.warn(node, f"account {_label(token)} {why}")
        for text in read.without_effect:
            warn(key, text)
    try:
        linked, activated = jwt_accounts.link(accounts, claims, warn)
    except ImportCycle as cycle:
        raise nodes[cycle.importer].error(with_names(str(cycle))) from None
    for importer, allowed, token in activated:
        if why := token.why_not_valid(now):
            warn(importer, f"the activation for {shown(allowed.subject)} {why}")
    return jwt_accounts.accounts_at(now, linked, activated), OperatorMode(
        claims, refused, activated
    )


def _system_account(top: Block, operators: list[OperatorClaims], mode: OperatorMode) -> str:
    named = [each.system_account for each in operators if each.system_account]
    name = top.text("system_account") or (named[0] if named and len(operators) == 1 else "")
    place = top.find("system_account") or top.locate("operator")
    if named and name and name not in named:
        raise place.error(f"the operator's JWT names another system account: {named[0]}")
    if name and name != Settings.system_account and name not in mode.accounts:
        cause = mode.refused.get(name, "add its JWT to resolver_preload")
        which = if_safe(name, "that is named") if name.startswith("A") else "that is named"
        raise place.error(f"the system account {which} is not loaded: {cause}")
    return name


def _sentinel(node: Node) -> str:
    if not values.text(node):
        return ""
    try:
        token, fields = decode(_inline_jwt(node), "user")
        claims = read_user(token, fields)
    except JwtError as error:
        raise node.error(f"the JWT is not valid: {error}") from None
    may_be_scoped = token.issuer_account and claims == UserClaims()
    if not (claims.is_bearer or may_be_scoped):
        raise node.error("the JWT must be a bearer token, since no client has its seed")
    return token.text
