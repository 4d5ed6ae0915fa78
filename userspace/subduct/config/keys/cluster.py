"""The ``cluster`` block."""

from subduct.config.keys import unsupported
from subduct.config.keys.authorization import LOGIN_KEYS, read_login
from subduct.config.keys.tls import Peers, read_tls
from subduct.config.settings import Cluster, User
from subduct.config.syntax import addresses, values
from subduct.config.syntax.block import Block, key_table
from subduct.config.syntax.node import Node

KEYS = key_table(
    *("listen", "host net", "port", "name", "routes", "authorization", "tls"),
    *("advertise cluster_advertise", "no_advertise", "connect_retries", "connect_backoff"),
    *("ping_interval", "ping_max", "write_deadline", "write_timeout"),
    *unsupported.spellings(unsupported.CLUSTER),
    newer="connect_backoff ping_interval ping_max write_deadline write_timeout pool_size "
    "accounts compression",
)
AUTHORIZATION_KEYS = key_table(
    *(*LOGIN_KEYS, "timeout", "token", "users"),
    *unsupported.spellings(unsupported.CLUSTER_AUTHORIZATION),
    newer="proxy_required auth_callout auth_hook",
)
MAX_PING_INTERVAL_S = 30


def read_cluster(top: Block) -> Cluster | None:
    block = top.child("cluster", KEYS)
    unsupported.refuse(block, unsupported.CLUSTER)
    address = addresses.address_of(block)
    tls = read_tls(block, Peers.ROUTES)
    login = block.child("authorization", AUTHORIZATION_KEYS)
    user = _user(login)
    if tls and tls.map_users and not user.name and not tls.known_hosts_only:
        why = "verify_and_map has no effect, since the cluster's authorization names no user"
        block.warn(block.locate("tls"), why)
    cluster = Cluster(
        address.port_to_bind,
        address.host or addresses.ANY_HOST,
        name=block.text("name"),
        advertise=block.get("advertise", addresses.advertised, ""),
        routes=block.get("routes", lambda node: _routes(block, node), ()),
        user=user.name,
        password=user.password,
        auth_timeout_s=login.get("timeout", values.seconds, 0)
        or (tls.timeout_s + 1 if tls else Cluster.auth_timeout_s),
        tls=tls,
        no_advertise=block.is_on("no_advertise"),
        connect_retries=max(block.get("connect_retries", values.limit(), 0), 0),
        long_backoff=block.is_on("connect_backoff"),
        ping_interval_s=block.duration("ping_interval"),
        max_pings_out=block.get("ping_max", values.whole(0), 0),
        connect_error_reports=max(top.get("connect_error_reports", values.limit(), 0), 0),
        reconnect_error_reports=max(top.get("reconnect_error_reports", values.limit(), 0), 0),
    )
    if cluster.ping_interval_s > MAX_PING_INTERVAL_S:
        why = f"routes are pinged at least every {MAX_PING_INTERVAL_S}s"
        block.warn(block.locate("ping_interval"), why, fails_check=True)
    if address.port:
        return cluster
    if cluster.routes and block.locate("routes").is_flag:
        raise block.locate("routes").error("routes need a cluster port: give --cluster URL")
    if cluster.routes and not block.locate("port").is_flag:
        block.warn(block.locate("routes"), "the cluster has no port, so these are not dialled")
    return None


def read_route_write_deadline(top: Block) -> float:
    """0 if the cluster block has none."""
    block = top.child("cluster", KEYS)
    if block.get("write_timeout", values.choice(("default", "retry", "close")), "") == "close":
        raise block.locate("write_timeout").error(
            "Subduct does not support closing a route that is still read: remove this setting. "
            "A route is then closed once it has read nothing for write_deadline"
        )
    return block.duration("write_deadline")


def _user(login: Block) -> User:
    unsupported.refuse(login, unsupported.CLUSTER_AUTHORIZATION)
    if login.text("token") or login.find("users"):
        raise login.locate("token", "users").error("routes log in with one user and password")
    _, users = read_login(login)
    return users[0] if users else User()


def _routes(block: Block, node: Node) -> tuple[str, ...]:
    written: set[str] = set()
    for item in values.items(node):
        if values.text(item) in written:
            block.warn(item, "this route is listed twice", fails_check=not item.is_flag)
        written.add(values.text(item))
    return tuple(dict.fromkeys(map(addresses.route, values.items(node))))
