"""The brokers that a plan can name, ours and those of plug-ins, and what each can do."""

import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from importlib.metadata import EntryPoint, EntryPoints, entry_points

from subduct.errors import SubductError

ENTRY_POINT_GROUP = "subduct.brokers"


@dataclass(frozen=True)
class Broker:
    """A broker that a plan can name, and what it can do."""

    driver: str
    """``module:Class``, imported only if a plan needs it. A leading dot stands for ``drivers``."""
    transports: tuple[str, ...] = ("tcp",)
    clients: tuple[str, ...] = ("python",)
    scheme: str | None = None
    """The scheme of the URL by which a plan can name a running server."""
    has_server: bool = True
    has_queue_groups: bool = True
    has_subjects: bool = True
    """False for a relay, which copies every message to every subscriber."""
    has_busy_poll: bool = False


NATS_CLIENTS = ("compiled", "python", "asyncio", "blocking")
BUILT_IN = {
    "subduct": Broker(
        ".subduct:SubductDriver", ("tcp", "datagram"), NATS_CLIENTS, "nats", has_busy_poll=True
    ),
    "nats-server": Broker(".nats_server:NatsServerDriver", clients=NATS_CLIENTS, scheme="nats"),
    "relay": Broker(
        ".baselines:RelayDriver",
        ("datagram", "tcp"),
        ("compiled",),
        has_queue_groups=False,
        has_subjects=False,
    ),
    "af-xdp-relay": Broker(
        ".baselines:AfXdpRelayDriver",
        ("datagram",),
        ("compiled",),
        has_queue_groups=False,
        has_subjects=False,
        has_busy_poll=True,
    ),
    "none": Broker(
        ".baselines:NoBrokerDriver",
        ("tcp", "memory"),
        ("compiled", "python"),
        has_server=False,
        has_queue_groups=False,
    ),
    "redis": Broker(".peers.redis:RedisDriver", scheme="redis", has_queue_groups=False),
    "rabbitmq": Broker(".peers.rabbitmq:RabbitMqDriver", scheme="amqp"),
    "activemq": Broker(".peers.activemq:ActiveMqDriver", scheme="stomp", has_queue_groups=False),
    "zeromq": Broker(".peers.zeromq:ZeroMqDriver", has_server=False, has_queue_groups=False),
    "nng": Broker(".peers.nng:NngDriver", has_server=False, has_queue_groups=False),
    "zenoh": Broker(".peers.zenoh:ZenohDriver", scheme="zenoh", has_queue_groups=False),
    "nsq": Broker(".peers.nsq:NsqDriver", scheme="nsq"),
    "kafka": Broker(".peers.kafka:KafkaDriver", scheme="kafka", has_queue_groups=False),
}


def _package(entry: EntryPoint) -> str:
    return f"the package {entry.dist.name}" if entry.dist else entry.value


class Brokers(Mapping[str, Broker]):
    """A plug-in is imported when its broker is looked up, so a broken one harms no other plan."""

    def __init__(self) -> None:
        self._loaded: dict[str, Broker] = {}

    def __getitem__(self, name: str) -> Broker:
        if name not in self._loaded:
            self._loaded[name] = self._load(name)
        return self._loaded[name]

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def origins(self, name: str) -> list[str]:
        """Returns who defines the broker, in the words of an error."""
        plugins = sorted(map(_package, self._plugins.select(name=name)))
        return ["Subduct", *plugins] if name in BUILT_IN else plugins

    def broken(self, name: str, problem: str | Exception) -> SubductError:
        if isinstance(problem, Exception):
            problem = f"{type(problem).__name__}: {problem}"
        return SubductError(f"the broker {name!r} of {self.origins(name)[0]} is broken: {problem}")

    @functools.cached_property
    def _plugins(self) -> EntryPoints:
        return entry_points(group=ENTRY_POINT_GROUP)

    @functools.cached_property
    def _names(self) -> list[str]:
        return [*BUILT_IN, *sorted(self._plugins.names - BUILT_IN.keys())]

    def _load(self, name: str) -> Broker:
        if len(origins := self.origins(name)) > 1:
            raise SubductError(
                f"the broker {name!r} is defined by {' and by '.join(origins)}: "
                f"uninstall a plug-in, or rename its entry point in {ENTRY_POINT_GROUP}"
            )
        if name in BUILT_IN:
            return BUILT_IN[name]
        entry = self._plugins[name]
        try:
            broker = entry.load()
        except Exception as error:
            raise self.broken(name, error) from error
        if not isinstance(broker, Broker):
            raise self.broken(name, f"its entry point {entry.value} is not a Broker")
        return broker


BROKERS = Brokers()
