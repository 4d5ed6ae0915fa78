"""Reads a request to the system account: what it asks for, with which options, of which nodes."""

import re
from typing import Any, NamedTuple

from subduct.server.base.protocol import Refusal, read_fields
from subduct.server.monitoring.query import Query
from subduct.server.system.connection import Message

MAX_REQUEST_BYTES = 64 << 10
SERVER_PAGES = (
    *("STATSZ", "IDZ", "VARZ", "CONNZ", "SUBSZ", "ROUTEZ", "ACCOUNTZ", "HEALTHZ", "OFFLOADZ"),
    *("GATEWAYZ", "LEAFZ", "JSZ"),
)
ACCOUNT_PAGES = "CONNZ", "SUBSZ", "INFO", "STATZ", "CONNS"
FILTER_TYPES: dict[str, type] = {
    **dict.fromkeys(["server_name", "cluster", "host", "domain"], str),
    "exact_match": bool,
    "tags": list,
}
LIST_TYPES = dict.fromkeys(["subscriptions", "subscriptions_detail"], bool)
WINDOW_TYPES = dict.fromkeys(["offset", "limit"], int)
OPTION_TYPES: dict[str, dict[str, type]] = {
    "CONNZ": {
        **dict.fromkeys(["sort", "user", "acc", "filter_subject", "mqtt_client"], str),
        **dict.fromkeys(["cid", "state"], int),
        **LIST_TYPES,
        **WINDOW_TYPES,
        "auth": bool,
    },
    "SUBSZ": {"subscriptions": bool, "account": str, "test": str, **WINDOW_TYPES},
    "ROUTEZ": {**LIST_TYPES},
    "ACCOUNTZ": {"account": str},
    "STATZ": {"accounts": list, "include_unused": bool},
}
IN_QUERY = {"subscriptions": "subs", "account": "acc"}
STATES = {0: "open", 1: "closed", 2: "any"}


class BadRequest(Exception):
    pass


def request_subjects(server_id: str) -> list[str]:
    return [
        "$SYS.REQ.SERVER.PING",
        *(f"$SYS.REQ.SERVER.{to}.{page}" for to in ("PING", server_id) for page in SERVER_PAGES),
        *(f"$SYS.REQ.ACCOUNT.*.{page}" for page in ACCOUNT_PAGES),
        f"$SYS.REQ.SERVER.{server_id}.USER",
    ]


class Request(NamedTuple):
    page: str
    account: str | None
    """The account that the subject names. The answer must tell of no other."""
    options: dict[str, Any]
    accepts_gzip: bool

    @classmethod
    def read(cls, message: Message) -> "Request":
        """The subject is one of ``request_subjects``. Raises BadRequest."""
        _, _, scope, target, *rest = message.subject.decode(errors="replace").split(".")
        page = rest[0] if rest else "STATSZ"
        if len(message.headers) + len(message.payload) > MAX_REQUEST_BYTES:
            raise BadRequest(f"a request can have at most {MAX_REQUEST_BYTES:,} bytes")
        if page == "USER":
            info = _header(message, b"Nats-Request-Info")
            options = _read_options(info, {"acc": str, "id": int})
        else:
            options = _read_options(message.payload, FILTER_TYPES | OPTION_TYPES.get(page, {}))
        is_of_all = scope == "SERVER" or (target, page) == ("PING", "STATZ")
        accepts_gzip = b"gzip" in _header(message, b"Accept-Encoding").lower()
        return cls(page, None if is_of_all else target, options, accepts_gzip)

    def selects(self, name: str, cluster: str, host: str, tags: tuple[str, ...]) -> bool:
        """Whether the node that has these is to answer. None has a JetStream domain."""
        options = self.options
        for key, own in ("server_name", name), ("cluster", cluster), ("host", host), ("domain", ""):
            wanted = options.get(key)
            if wanted and not (wanted == own if options.get("exact_match") else wanted in own):
                return False
        return all(tag.strip().lower() in tags for tag in options.get("tags", ()))

    @property
    def query(self) -> Query:
        """The options, as the HTTP page takes them."""
        texts = {IN_QUERY.get(key, key): str(value) for key, value in self.options.items()}
        if self.options.get("subscriptions_detail"):
            texts["subs"] = "detail"
        if "state" in texts:
            texts["state"] = STATES.get(self.options["state"], texts["state"])
        if self.account is not None:
            texts |= {"acc": self.account} | ({"subs": "1"} if self.page == "SUBSZ" else {})
        return Query(texts)


def asker(message: Message) -> bytes:
    """Stands for the account whose import the request came through, or is empty if it did not."""
    return _header(message, b"Nats-Request-Info").partition(b'","id":')[0].removesuffix(b'"}')


def _header(message: Message, name: bytes) -> bytes:
    found = re.search(rb"\n%b:[ \t]*([^\r\n]*)" % name, message.headers, re.IGNORECASE)
    return found[1] if found else b""


def _read_options(text: bytes, types: dict[str, type]) -> dict[str, Any]:
    try:
        fields = read_fields("the request", text or b"{}", types)
    except Refusal as refusal:
        raise BadRequest(refusal) from None
    options = {key: fields[key] for key in fields.keys() & types.keys()}
    for key, value in options.items():
        if isinstance(value, list) and not all(isinstance(item, str) for item in value):
            raise BadRequest(f"the request's {key} is not a list of text")
    return options
