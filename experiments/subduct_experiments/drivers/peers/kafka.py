"""Kafka by URL, through confluent-kafka: one partition, which subscribers read from its end."""

import time
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any
from urllib.parse import unquote, urlsplit

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer, TopicPartition

from subduct_experiments.drivers.driver import Driver
from subduct_experiments.drivers.library import (
    MAX_PER_RECEIVE,
    TIMEOUT_S,
    LibraryTransport,
    Receive,
    Send,
)
from subduct_experiments.errors import Missing

PREFIX = "subduct."
PAUSE_S = 0.01
SHARED = {"socket.nagle.disable": True, "message.max.bytes": 32 << 20}
PRODUCER = {"linger.ms": 0, "acks": 1, "retries": 0}
CONSUMER = {"fetch.wait.max.ms": 10, "fetch.queue.backoff.ms": 1, "enable.auto.commit": False}
SETTINGS = SHARED | PRODUCER | CONSUMER


class ConfluentKafka(LibraryTransport):
    library = f"confluent-kafka {version('confluent-kafka')}"
    settings = ", ".join(f"{key}={value}".lower() for key, value in SETTINGS.items())
    has_threads = True

    def set_up(self) -> None:
        super().set_up()
        self._errors: list[KafkaError] = []

    def subscribe(self, subject: str, queue: str | None) -> Receive:
        # The library demands a group. A consumer that is assigned its partition never joins it.
        own = {"group.id": "subduct", "allow.auto.create.topics": True}
        consumer = Consumer(self._settings() | CONSUMER | own)
        self.stack.callback(consumer.close)
        topic = PREFIX + subject
        consumer.assign([TopicPartition(topic, 0, _end_of(consumer, topic))])

        def receive() -> list[bytes]:
            messages = consumer.consume(MAX_PER_RECEIVE, 0)
            self._errors += filter(None, (message.error() for message in messages))
            self._check()
            return [message.value() or b"" for message in messages]

        return receive

    def publish(self, subject: str) -> Send:
        own = {
            "message.timeout.ms": int(TIMEOUT_S * 1000),
            "delivery.report.only.error": True,
            "on_delivery": lambda error, _: self._errors.append(error),
        }
        producer, topic = Producer(self._settings() | PRODUCER | own), PREFIX + subject
        # The next run starts at the partition's end, so nothing may land after this one.
        self.stack.callback(producer.flush, TIMEOUT_S)
        producer.list_topics(topic, TIMEOUT_S)

        def send(payloads: Sequence[bytes]) -> None:
            for payload in payloads:
                while not _queued(producer, topic, payload):
                    producer.poll(PAUSE_S)
                    self._check()  # A message that times out ends the wait.
            producer.poll(0)
            self._check()

        return send

    def _settings(self) -> dict[str, Any]:
        url = urlsplit(self.run.variant.url or "")
        settings: dict[str, Any] = {
            **SHARED,
            "bootstrap.servers": url.netloc.rpartition("@")[2],
            "error_cb": self._note,
            "log_level": 0,
        }
        if url.username:
            settings |= {
                "security.protocol": "sasl_plaintext",
                "sasl.mechanism": "PLAIN",
                "sasl.username": unquote(url.username),
                "sasl.password": unquote(url.password or ""),
            }
        return settings

    def _note(self, error: KafkaError) -> None:
        if error.fatal() or error.code() == KafkaError._ALL_BROKERS_DOWN:
            self._errors.append(error)

    def _check(self) -> None:
        if self._errors:
            raise KafkaException(self._errors[0])


def _queued(producer: Producer, topic: str, payload: bytes) -> bool:
    try:
        producer.produce(topic, payload, partition=0)
    except BufferError:
        return False
    return True


def _end_of(consumer: Consumer, topic: str) -> int:
    """Returns the topic's end offset. Asking creates the topic, which has no leader at first."""
    deadline = time.monotonic() + TIMEOUT_S
    while True:
        try:
            if error := consumer.list_topics(topic, TIMEOUT_S).topics[topic].error:
                raise KafkaException(error)
            return consumer.get_watermark_offsets(TopicPartition(topic, 0), TIMEOUT_S)[1]
        except KafkaException:
            if time.monotonic() > deadline:
                raise
            time.sleep(PAUSE_S)


class KafkaDriver(Driver):
    transport_class = ConfluentKafka

    @classmethod
    def version(cls) -> str:
        raise Missing('the bench starts no Kafka server: set url = "kafka://HOST:PORT"')
