"""/metrics, for Prometheus. No label takes its value from a client."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from prometheus_client import ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from subduct import __version__
from subduct.server.broker import Broker
from subduct.server.monitoring.varz import Totals, count_routes
from subduct_kernel.layout import MODES

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
TRAFFIC = {
    "in_msgs": ("messages_in", "Messages received"),
    "out_msgs": ("messages_out", "Messages delivered, once for each receiver"),
    "in_bytes": ("bytes_in", "Bytes of payloads and headers received"),
    "out_bytes": ("bytes_out", "Bytes of payloads and headers delivered"),
}
WORKERS = {
    "syscalls": "Syscalls made by the workers' loops",
    "reads": "Reads from sockets, of which io_uring makes many in one syscall",
    "writes": "Writes to sockets, of which io_uring makes many in one syscall",
    "frames_in": "Frames that userspace received",
    "frames_out": "Frames that userspace sent",
    "stalls": "Times that a publisher was paused for a subscriber",
    "slow_consumers": "Connections closed for falling behind",
    "violations": "Operations refused with an -ERR that leaves the connection open",
}

Family = type[CounterMetricFamily | GaugeMetricFamily]


def _counter(name: str, about: str, value: int) -> Metric:
    return CounterMetricFamily(f"subduct_{name}", about, value)


def _gauge(name: str, about: str, value: int) -> Metric:
    return GaugeMetricFamily(f"subduct_{name}", about, value)


def _by(kind: Family, name: str, about: str, label: str, values: Mapping[str, int]) -> Metric:
    family = kind(f"subduct_{name}", about, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family


def _state(broker: Broker, status: dict[str, Any]) -> Iterator[Metric]:
    server = broker.server
    labels = {
        "server_id": server.id,
        "server_name": server.name.encode(errors="replace").decode(),
        "version": __version__,
        "io": status["io"],
    }
    info = GaugeMetricFamily("subduct_info", "Which broker this is", labels=list(labels))
    info.add_metric(list(labels.values()), 1)
    yield info
    yield _gauge("workers", "Worker threads", status["workers"])
    yield _gauge("lame_duck", "1 in lame duck mode", int(server.is_lame_duck))
    yield _gauge("connections", "Clients connected", status["connections"])
    yield _gauge("max_connections", "The limit on clients", server.settings.max_connections)
    budget = server.settings.limits.pending_budget
    yield _gauge("max_pending_total_bytes", "The limit on all pending output together", budget)
    yield _counter("accepted_connections", "Clients that have connected", broker.clients.total)
    yield _gauge("subscriptions", "Subscriptions, with other nodes'", status["subscriptions"])
    yield _gauge("routes", "Routes to other nodes", count_routes(broker))


def _traffic(status: dict[str, Any]) -> Iterator[Metric]:
    paths = {"userspace": Totals.of_userspace(status), "kernel": Totals.of_kernel(status)}
    for field, (name, about) in TRAFFIC.items():
        values = {path: getattr(totals, field) for path, totals in paths.items()}
        yield _by(CounterMetricFamily, name, about, "path", values)


def _userspace(own: dict[str, Any]) -> Iterator[Metric]:
    yield from (_counter(name, about, own[name]) for name, about in WORKERS.items() if name in own)
    lookups = {"l1": own["l1_hits"], "l2": own["l2_hits"], "trie": own["trie_walks"]}
    yield _by(CounterMetricFamily, "lookups", "Lookups of a subject", "answered_by", lookups)
    yield _by(CounterMetricFamily, "drops", "Frames that userspace dropped", "reason", own["drops"])


def _kernel(status: dict[str, Any]) -> Iterator[Metric]:
    modes = {mode: int(mode == status["mode"]) for mode in MODES}
    yield _by(GaugeMetricFamily, "offload_mode", "1 for the mode that runs", "mode", modes)
    if not (own := status.get("kernel")):
        return
    yield _gauge("offload_settled", "1 if the kernel is up to date", int(status["settled"]))
    yield _by(GaugeMetricFamily, "kernel_table", "What the table holds", "kind", status["table"])
    frames = {"xdp": own["xdp_frames"], "tc": own["tc_frames"]}
    yield _by(CounterMetricFamily, "kernel_frames", "Frames that the kernel served", "hook", frames)
    yield _counter("kernel_split_frames", "Frames served and also passed up", own["split_frames"])
    yield _counter("kernel_unseen_frames", "Frames the programs never saw", own["unseen_frames"])
    for name, about in ("drops", "Frames dropped"), ("fallbacks", "Frames passed up to userspace"):
        yield _by(CounterMetricFamily, f"kernel_{name}", about, "reason", own[name])
    yield _gauge("cut_through", "1 while cut-through runs", int(status["cut_through"]))
    if early := own.get("cut_through"):
        yield _gauge("cut_through_connections", "That the kernel knows", early["connections"])
        yield _counter("cut_through_deliveries", "Messages sent early", early["deliveries"])
        about = "TCP segments left to userspace"
        yield _by(CounterMetricFamily, "cut_through_fallbacks", about, "reason", early["fallbacks"])


@dataclass(eq=False)
class MetricsSnapshot(Collector):
    """It is taken on the broker's loop, and may be written out on any thread."""

    families: list[Metric]

    @classmethod
    async def take(cls, broker: Broker) -> "MetricsSnapshot":
        status = await broker.status()
        userspace = _userspace(status["userspace"])
        return cls([*_state(broker, status), *_traffic(status), *userspace, *_kernel(status)])

    def collect(self) -> Iterable[Metric]:
        return [*self.families, *ProcessCollector(registry=None).collect()]

    def as_text(self) -> bytes:
        return generate_latest(self)
