"""Redis pub/sub, through redis-py."""

from collections.abc import Sequence
from importlib.metadata import version

import hiredis
import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from subduct_experiments.drivers.driver import Driver, find_program, output_of
from subduct_experiments.drivers.library import (
    MAX_PER_RECEIVE,
    TIMEOUT_S,
    LibraryTransport,
    Receive,
    Send,
)


def _executable() -> str:
    return find_program("redis-server", "run `make peers`")


class RedisPy(LibraryTransport):
    library = f"redis-py {version('redis')} with hiredis {hiredis.__version__}"
    settings = "RESP2, TCP_NODELAY, each write is a pipeline of PUBLISH"

    def subscribe(self, subject: str, queue: str | None) -> Receive:
        pubsub = self.stack.enter_context(redis.client.PubSub(self._pool()))
        pubsub.subscribe(subject)

        def receive() -> list[bytes]:
            received = list[bytes]()
            while len(received) < MAX_PER_RECEIVE and (message := pubsub.get_message(timeout=0)):
                if message["type"] == "message":
                    received.append(message["data"])
            return received

        return receive

    def publish(self, subject: str) -> Send:
        client = redis.Redis(connection_pool=self._pool(), single_connection_client=True)
        connection = self.stack.enter_context(client).connection
        assert connection

        def send(payloads: Sequence[bytes]) -> None:
            commands = [("PUBLISH", subject, payload) for payload in payloads]
            connection.send_packed_command(connection.pack_commands(commands))
            for _ in payloads:
                connection.read_response()

        return send

    def _pool(self) -> redis.ConnectionPool:
        pool = redis.ConnectionPool.from_url(
            self.url,
            protocol=2,
            socket_timeout=TIMEOUT_S,
            socket_connect_timeout=TIMEOUT_S,
            retry=Retry(NoBackoff(), 0),
        )
        self.stack.callback(pool.disconnect)
        return pool


class RedisDriver(Driver):
    transport_class = RedisPy
    ready_message = b"Ready to accept connections"

    @classmethod
    def version(cls) -> str:
        return output_of(_executable(), "-v").partition(" v=")[2].partition(" ")[0]

    def command(self) -> list[str]:
        host, port, folder = self.location.host, self.location.port, self.location.folder
        return [
            _executable(),
            *("--bind", host, "--port", str(port), "--protected-mode", "no"),
            *("--dir", str(folder), "--save", "", "--set-proc-title", "no"),
            # A subscriber may fall as far behind as it may with a NATS server.
            *("--client-output-buffer-limit", "pubsub", "64mb", "0", "0"),
        ]
