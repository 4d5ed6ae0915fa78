"""The ``authorization`` block, which says who may connect."""

from dataclasses import replace

from subduct.config.keys import unsupported
from subduct.config.keys.permissions import read_permissions
from subduct.config.settings import Authorization, User
from subduct.config.syntax import values
from subduct.config.syntax.block import Block, key_table
from subduct.config.syntax.node import Node, if_safe
from subduct.core.policy import GLOBAL_ACCOUNT, Permissions
from subduct.nkeys import Kind

Listed = list[tuple[Node, User]]
"""Users, each with its entry in the file."""

LOGIN_KEYS = ("user username", "password pass")
KEYS = key_table(
    *(*LOGIN_KEYS, "token", "timeout", "users"),
    "default_permissions default_permission permissions",
    *unsupported.spellings(unsupported.AUTHORIZATION),
    newer="proxy_required auth_callout auth_hook",
)
USER_KEYS = key_table(
    *LOGIN_KEYS,
    "nkey",
    "permissions permission authorization",
    "allowed_connection_types connection_types clients",
    *unsupported.spellings(unsupported.USER),
    newer="proxy_required",
)
_CONNECTION_TYPES = ("STANDARD", "WEBSOCKET")
_UNSUPPORTED_CONNECTION_TYPES = ("LEAFNODE", "LEAFNODE_WS", "MQTT", "MQTT_WS", "IN_PROCESS")


def read_authorization(top: Block, of_accounts: Listed) -> Authorization:
    block = top.child("authorization", KEYS)
    unsupported.refuse(block, unsupported.AUTHORIZATION)
    token, single = read_login(block)
    permissions = block.get(
        "default_permissions", lambda node: read_permissions(node, block.warnings), Permissions()
    )
    own = read_users(block, permissions, GLOBAL_ACCOUNT)
    users = _distinct(own + of_accounts)
    if (of_accounts or block.find("users")) and (token or single):
        place = block.locate("token" if token else "user")
        raise place.error("this cannot go with a list of users: keep one of the two")
    if not own and (unused := block.find("default_permissions")):
        block.warn(unused, "these apply only to a list of users, and there is none")
    if not (token or single or users) and (empty := block.find("token", "user", "users")):
        block.warn(empty, "this is empty, so anyone may connect")
    if single and not single[0].password:
        block.warn(block.locate("user"), "there is no password, so the name alone logs in")
    timeout_s = block.get("timeout", values.seconds, 0) or None
    return Authorization(token, users or single, read_no_auth_user(top, users), timeout_s)


def has_operator(top: Block) -> bool:
    return any((node := top.find(name)) and node.value for name in ("operator", "trusted"))


def has_user_list(top: Block) -> bool:
    """Whether the users are those of lists, and not the one that `user` and `password` give."""
    return not read_login(top.child("authorization", KEYS))[1]


def read_login(block: Block) -> tuple[str, tuple[User, ...]]:
    """Returns a token and a tuple of at most one user, of which one or both are empty."""
    _drop_login_variables(block)
    token, name, password = block.text("token"), block.text("user"), block.text("password")
    token_is_flag = block.locate("token").is_flag
    if token and (name or password):
        if token_is_flag == block.locate("user", "password").is_flag:
            raise block.locate("token").error("a token cannot go with a user and a password")
        token, name, password = (token, "", "") if token_is_flag else ("", name, password)
    if password and not name:
        raise block.locate("password").error("a password needs a user")
    return token, (User(name, password),) if name else ()


def _drop_login_variables(block: Block) -> None:
    """As in nats-server, a variable such as PASS is also the key of that name. Where that key
    could not go with the rest of the block, it was meant only as a variable."""
    stated = {name for name, node in block.entries("token", "user") if not node.is_variable}
    if "user" in stated or block.find("users"):
        block.drop_variables("token")
    if "token" in stated or block.find("users"):
        block.drop_variables("user")
    if not block.find("user"):
        block.drop_variables("password")


def read_no_auth_user(block: Block, users: tuple[User, ...]) -> str:
    name = block.text("no_auth_user")
    if name and not any(user.name == name for user in users):
        raise block.locate("no_auth_user").is_not(
            "in a list of users, under authorization or an account"
        )
    return name


def read_users(parent: Block, default: Permissions, account: str) -> Listed:
    def read(node: Node) -> Listed:
        blocks = (Block(item, USER_KEYS, parent.warnings) for item in values.items(node))
        return [(each.node, replace(_user(each, default), account=account)) for each in blocks]

    return parent.get("users", read, Listed())


def _distinct(listed: Listed) -> tuple[User, ...]:
    """A login names no account, so a user's name must be unique among them all."""
    users: dict[str, User] = {}
    for item, user in listed:
        identity = user.name or user.nkey
        if identity in users:
            raise item.error(f"duplicate user: {if_safe(identity, 'the name')} is listed twice")
        users[identity] = user
    return tuple(users.values())


def _user(block: Block, default: Permissions) -> User:
    unsupported.refuse(block, unsupported.USER)
    name, password, nkey = block.text("user"), block.text("password"), block.get("nkey", _nkey, "")
    if not name and not nkey:
        raise block.node.error("each entry needs a user or an nkey")
    if nkey and (name or password):
        raise block.locate("nkey").error("an entry with an nkey takes no user and no password")
    return User(
        name,
        password,
        nkey,
        block.get("permissions", lambda node: read_permissions(node, block.warnings), default),
        block.get("allowed_connection_types", _connection_types, frozenset()),
    )


def _nkey(node: Node) -> str:
    return values.text(node) and values.public_key(node, Kind.USER)


def _connection_types(node: Node) -> frozenset[str]:
    read = values.choice(_CONNECTION_TYPES + _UNSUPPORTED_CONNECTION_TYPES)
    listed = frozenset(map(read, values.one_or_more(node)))
    usable = listed.intersection(_CONNECTION_TYPES)
    if listed and not usable:  # An empty set would let this user in everywhere.
        raise node.error(f"Subduct does not support {' or '.join(sorted(listed))}: remove the user")
    return usable
