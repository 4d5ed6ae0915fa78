"""RabbitMQ, through pika: a direct exchange, and a queue for each subscriber or group."""

import secrets
import socket
import time
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

import pika
from pika.adapters.blocking_connection import BlockingChannel

from subduct_experiments.drivers.driver import Driver, find_program
from subduct_experiments.drivers.library import TIMEOUT_S, LibraryTransport, Receive, Send, pop_all
from subduct_experiments.errors import Missing

# Erlang would start an epmd that stays for ever. This one dies with the shell, which becomes the
# server.
LAUNCH = 'cd "$HOME" || exit; "$1" --pdeathsig KILL "$2" -address 127.0.0.1 & exec "$3" -noinput'
HEARTBEAT_EVERY_S = 1.0
UNUSED_QUEUE_MS = 60_000  # The server deletes a queue that never got its consumer after this long.


class Pika(LibraryTransport):
    library = f"pika {version('pika')}"
    settings = "transient messages, auto-ack, no confirms, no prefetch limit, TCP_NODELAY"

    def set_up(self) -> None:
        super().set_up()
        self._exchange = f"subduct-{self.run_token}"
        self._publishers: list[pika.BlockingConnection] = []
        self._heartbeat_s = time.monotonic()

    def subscribe(self, subject: str, queue: str | None) -> Receive:
        connection, channel = self._connect()
        name, waiting = f"{self._exchange}.{queue or secrets.token_hex(4)}", list[bytes]()
        channel.exchange_declare(self._exchange, auto_delete=True)
        # RabbitMQ 4.3 takes only a queue that is exclusive or durable. The messages stay transient.
        channel.queue_declare(
            name,
            durable=bool(queue),
            exclusive=not queue,
            auto_delete=True,
            arguments={"x-expires": UNUSED_QUEUE_MS} if queue else None,
        )
        channel.queue_bind(name, self._exchange, subject)
        channel.basic_consume(name, lambda *parts: waiting.append(parts[-1]), auto_ack=True)

        def receive() -> list[bytes]:
            self._send_heartbeats()
            connection.process_data_events(0)
            return pop_all(waiting)

        return receive

    def publish(self, subject: str) -> Send:
        connection, channel = self._connect()
        self._publishers.append(connection)

        def send(payloads: Sequence[bytes]) -> None:
            for payload in payloads:
                channel.basic_publish(self._exchange, subject, payload)

        return send

    def _connect(self) -> tuple[pika.BlockingConnection, BlockingChannel]:
        settings = pika.URLParameters(self.url)
        settings.socket_timeout = settings.stack_timeout = TIMEOUT_S
        settings.blocked_connection_timeout = TIMEOUT_S
        settings.heartbeat = int(TIMEOUT_S)  # Nothing else ends pika's wait for a silent server.
        connection = self.stack.enter_context(pika.BlockingConnection(settings))
        return connection, connection.channel()

    def _send_heartbeats(self) -> None:
        """pika sends an idle connection's heartbeats only when it is called."""
        if time.monotonic() > self._heartbeat_s + HEARTBEAT_EVERY_S:
            self._heartbeat_s = time.monotonic()
            for connection in self._publishers:
                connection.process_data_events(0)


def _script() -> Path:
    """Returns RabbitMQ's own start script, for the installation that is first on PATH.

    Packages put a wrapper there, beside that script. Debian's changes user, and stays as the
    server's parent.
    """
    found = Path(find_program("rabbitmq-server", "run `make peers`"))
    return found.resolve().with_name(found.name).resolve()


def _programs() -> list[str]:
    script, setpriv = _script(), find_program("setpriv", "run `apt install util-linux`")
    return [setpriv, find_program("epmd", "run `make peers`"), str(script)]


class RabbitMqDriver(Driver):
    transport_class = Pika
    ready_message = b"Server startup complete"
    start_timeout_s = 90.0

    @classmethod
    def version(cls) -> str:
        _programs()
        plugins = _script().parents[1] / "plugins"
        for core in plugins.glob("rabbit-[0-9]*"):
            return core.name.removeprefix("rabbit-").removesuffix(".ez")
        raise Missing(f"RabbitMQ is not in {plugins}: put the folder of its own scripts on PATH")

    def command(self) -> list[str]:
        (self.location.folder / "rabbitmq.conf").write_text(
            f"listeners.tcp.1 = {self.location.host}:{self.location.port}\n"
            "tcp_listen_options.nodelay = true\n"
            "loopback_users = none\n"
            "log.connection.level = warning\n"
        )
        return ["/bin/sh", "-c", LAUNCH, "sh", *_programs()]

    def environment(self) -> dict[str, str]:
        folder = self.location.folder
        with (
            socket.create_server(("127.0.0.1", 0)) as epmd,
            socket.create_server(("127.0.0.1", 0)) as distribution,
        ):
            epmd_port, distribution_port = epmd.getsockname()[1], distribution.getsockname()[1]
        return {
            "HOME": str(folder),
            "ERL_EPMD_PORT": str(epmd_port),
            "ERL_AFLAGS": "-start_epmd false -kernel inet_dist_use_interface {127,0,0,1}",
            "RABBITMQ_ALLOW_INPUT": "1",  # Makes the script exec the server, and not fork it.
            "RABBITMQ_NODENAME": "bench@localhost",
            "RABBITMQ_DIST_PORT": str(distribution_port),
            "RABBITMQ_SCHEDULER_BIND_TYPE": "u",  # The plan does the pinning.
            "RABBITMQ_CONFIG_FILE": str(folder / "rabbitmq.conf"),
            "RABBITMQ_CONFIG_FILES": str(folder / "conf.d"),
            "RABBITMQ_ADVANCED_CONFIG_FILE": str(folder / "advanced.config"),
            "RABBITMQ_CONF_ENV_FILE": str(folder / "rabbitmq-env.conf"),
            "RABBITMQ_ENABLED_PLUGINS_FILE": str(folder / "plugins"),
            "RABBITMQ_MNESIA_BASE": str(folder / "mnesia"),
            "RABBITMQ_LOG_BASE": str(folder),
            "RABBITMQ_LOGS": "-",
        }
