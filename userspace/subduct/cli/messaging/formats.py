"""Messages as the client commands print them, and as `pub --json` reads them back."""

import base64
import json

from subduct.client import Message


def render(message: Message, form: str, title: str) -> bytes:
    match form:
        case "binary":
            return message.data
        case "raw":
            return message.data + b"\n"
        case "json":
            return _to_json(message) + b"\n"
    if message.reply:
        title += f" with reply {message.reply!r}"
    lines = [title, *(f"{name}: {value}" for name, value in message.headers.items())]
    return b"%b\n%b\n\n" % ("\n".join(lines).encode(), message.data)


def _to_json(message: Message) -> bytes:
    fields: dict[str, object] = {"subject": message.subject}
    if message.reply:
        fields["reply"] = message.reply
    if message.headers:
        fields["headers"] = dict(message.headers)
    try:
        fields["data"] = message.data.decode()
    except UnicodeDecodeError:
        fields["data_base64"] = base64.b64encode(message.data).decode()
    return json.dumps(fields, separators=(",", ":")).encode()


def from_json(line: bytes) -> tuple[bytes, str | None, dict[str, str]]:
    """Returns the payload, reply subject and headers. A ValueError says what is wrong."""
    try:
        fields = json.loads(line)
    except (ValueError, RecursionError):
        fields = None
    if not isinstance(fields, dict):
        raise ValueError("it is not a JSON object")
    headers = fields.pop("headers", {})
    if not isinstance(headers, dict) or not all(isinstance(v, str) for v in headers.values()):
        raise ValueError("'headers' is not an object of strings")
    for name, value in fields.items():
        if name not in ("subject", "reply", "data", "data_base64"):
            raise ValueError(f"{name[:40]!r} is no field of a message; put the payload in 'data'")
        if not isinstance(value, str):
            raise ValueError(f"{name!r} is not a string")
    if "data" in fields and "data_base64" in fields:
        raise ValueError("it has both 'data' and 'data_base64'")
    try:
        data = fields.get("data", "").encode() or base64.b64decode(
            fields.get("data_base64", ""), validate=True
        )
    except UnicodeEncodeError:
        raise ValueError("'data' is not valid Unicode; use 'data_base64'") from None
    except ValueError:
        raise ValueError("'data_base64' is not base64") from None
    return data, fields.get("reply"), headers
