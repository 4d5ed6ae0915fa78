"""Logs the protocol for `-V`. The lines show no credential and no session's secret."""

import json
import re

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


def log_trace(who: object, event: Traced, max_bytes: int) -> None:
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
        payload = payload[:-2]
        shown = payload[:max_bytes] + b"..." if 0 < max_bytes < len(payload) else payload
        log.log(TRACE, "%s - <<- MSG_PAYLOAD: [%s]", who, quoted(shown))
