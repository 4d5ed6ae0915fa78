"""Logs the protocol for `-V`. The lines show no credential and no session's secret."""

import json
import re

from subduct.config.settings import Logging
from subduct.core.events import Traced
from subduct.server.base.logs import TRACE, log, quoted

SAFE_FIELDS = {
    *("verbose", "pedantic", "echo", "headers", "no_responders", "protocol", "tls_required"),
    *("name", "lang", "version", "user", "nkey", "subduct_datagram"),
}
WITH_PAYLOAD = re.compile(rb"H?PUB|[RH]MSG", re.IGNORECASE)
SECRET = re.compile(r'"secret":"\w+"')


def _redacted(connect: bytes) -> str:
    try:
        fields = dict(json.loads(connect[len("CONNECT") :]))
    except (ValueError, TypeError, RecursionError):
        return "CONNECT [REDACTED]"
    shown = {k: v if str(k).lower() in SAFE_FIELDS else "[REDACTED]" for k, v in fields.items()}
    return f"CONNECT {json.dumps(shown, separators=(',', ':'))}"


def _header_size(line: bytes) -> int:
    """It is the last word but one of an HPUB or an HMSG. A malformed line has none to show."""
    size = b"".join(line.split()[-2:-1])
    return int(size) if size.isdigit() and len(size) < 10 else 0


def log_trace(who: object, event: Traced, settings: Logging) -> None:
    if not event.inbound:
        for line in event.operation.splitlines():
            text = SECRET.sub('"secret":"[REDACTED]"', line.decode(errors="replace"))
            log.log(TRACE, "%s - ->> [%s]", who, text)
        return
    line, _, payload = event.operation.partition(b"\n")
    is_connect = line.upper().startswith(b"CONNECT")
    text = _redacted(line) if is_connect else line.rstrip().decode(errors="replace")
    log.log(TRACE, "%s - <<- [%s]", who, text)
    if WITH_PAYLOAD.match(line):
        payload, max_bytes = payload[:-2], settings.max_traced_bytes
        if settings.trace_headers_only:
            if line[:1] not in b"Hh":
                return
            payload = payload[: _header_size(line)].removesuffix(b"\r\n\r\n")
        shown = payload[:max_bytes] + b"..." if 0 < max_bytes < len(payload) else payload
        log.log(TRACE, "%s - <<- MSG_PAYLOAD: [%s]", who, quoted(shown))
