"""The brokers that a plan can name, and what each can do."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Broker:
    """A broker that a plan can name, and what it can do."""

    driver: str
    """The module under ``drivers``, and the class. It is imported only if a plan needs it."""
    transports: tuple[str, ...] = ("tcp",)
    clients: tuple[str, ...] = ("python",)
    scheme: str | None = None
    """The scheme of the URL by which a plan can name a running server."""
    has_server: bool = True
    has_queue_groups: bool = True
    has_subjects: bool = True
    """False for a relay, which copies every message to every subscriber."""
    has_busy_poll: bool = False


NATS_CLIENTS = ("compiled", "python")
BROKERS = {
    "subduct": Broker(
        "subduct.SubductDriver", ("tcp", "datagram"), NATS_CLIENTS, "nats", has_busy_poll=True
    ),
    "nats-server": Broker("nats_server.NatsServerDriver", clients=NATS_CLIENTS, scheme="nats"),
    "relay": Broker(
        "baselines.RelayDriver",
        ("datagram", "tcp"),
        ("compiled",),
        has_queue_groups=False,
        has_subjects=False,
    ),
    "none": Broker(
        "baselines.NoBrokerDriver",
        ("tcp", "memory"),
        NATS_CLIENTS,
        has_server=False,
        has_queue_groups=False,
    ),
    "redis": Broker("peers.redis.RedisDriver", scheme="redis", has_queue_groups=False),
    "rabbitmq": Broker("peers.rabbitmq.RabbitMqDriver", scheme="amqp"),
    "activemq": Broker("peers.activemq.ActiveMqDriver", scheme="stomp", has_queue_groups=False),
    "zeromq": Broker("peers.zeromq.ZeroMqDriver", has_server=False, has_queue_groups=False),
    "nng": Broker("peers.nng.NngDriver", has_server=False, has_queue_groups=False),
    "nsq": Broker("peers.nsq.NsqDriver", scheme="nsq"),
    "kafka": Broker("peers.kafka.KafkaDriver", scheme="kafka", has_queue_groups=False),
}
