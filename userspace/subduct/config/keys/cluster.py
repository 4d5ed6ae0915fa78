"""The ``cluster`` block."""

from subduct.config.keys import unsupported
from subduct.config.keys.authorization import LOGIN_KEYS, read_login
from subduct.config.keys.tls import read_tls
from subduct.config.settings import Cluster, User
from subduct.config.syntax import addresses, values
from subduct.config.syntax.block import Block, key_table
from subduct.config.syntax.node import Node

KEYS = key_table(
    *("listen", "host net", "port", "name", "routes", "authorization", "tls"),
    *("advertise cluster_advertise", "no_advertise", "connect_retries"),
    *unsupported.spellings(unsupported.CLUSTER),
)
AUTHORIZATION_KEYS = key_table(
    *(*LOGIN_KEYS, "timeout", "token", "users"),
    *unsupported.spellings(unsupported.CLUSTER_AUTHORIZATION),
)


def read_cluster(top: Block) -> Cluster | None:
    block = top.child("cluster", KEYS)
    unsupported.refuse(block, unsupported.CLUSTER)
    address = addresses.address_of(block)
    tls = read_tls(block, always_verify=True)
    login = block.child("authorization", AUTHORIZATION_KEYS)
    user = _user(login)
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
    )
    if address.port:
        return cluster
    if cluster.routes and block.locate("routes").is_flag:
        raise block.locate("routes").error("routes need a cluster port: give --cluster URL")
    if cluster.routes and not block.locate("port").is_flag:
        block.warn(block.locate("routes"), "the cluster has no port, so these are not dialled")
    return None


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
