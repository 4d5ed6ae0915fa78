"""A client for scenarios in which the broker may close it, or speak first."""

import contextlib
import json
import re
import ssl

from harness.wire import Wire

CLOSED = b"<closed>"
# Subduct adds the first two. Only some builds of nats-server send the third, so no client needs it.
UNSHARED_FIELDS = {"subduct_version", "subduct_datagram", "subduct_max_pending_total", "git_commit"}
# These differ from one process to the next, so only their presence and their form are compared.
FORMS = {"client_id": r"[1-9]\d*", "go": r'"[a-z]+\d+\.\d+\S*"', "nonce": r'"[\w-]{15,}"'}


class RawClient(Wire):
    def __init__(self, daemon):
        super().__init__(daemon, greet=False)
        self._daemon = daemon

    def __del__(self):
        with contextlib.suppress(AttributeError):
            self.close()

    def start_tls(self, context):
        self.reader.close()
        self.sock = context.wrap_socket(self.sock, server_hostname=self._daemon.host)
        self.reader = self.sock.makefile("rb")

    def log_in(self, user=None, password=None, **options):
        options = {"verbose": False, "user": user, "pass": password} | options
        return self.say(f"CONNECT {json.dumps(options)}\r\n".encode())

    def line(self):
        try:
            return self.reader.readline() or CLOSED
        except (ConnectionError, ssl.SSLError):
            return CLOSED

    def say(self, text=b""):
        """All but PINGs that comes before the answer to a PING, or before the end."""
        with contextlib.suppress(OSError):
            self.send(text + b"PING\r\n")
        heard = b""
        while not heard.endswith(CLOSED) and (line := self.next_line()) != b"PONG\r\n":
            heard += line
        return heard

    def next_line(self):
        while (line := self.line()) == b"PING\r\n":
            pass
        return line

    def comparable(self, info):
        return comparable(info, self._daemon.port)


def log_in_with_jwt(daemon, user, **options):
    """Returns the client, and what the broker has said to its CONNECT."""
    client = RawClient(daemon)
    return client, client.log_in(**user.login(client.info["nonce"]), **options)


def comparable(info, port):
    """Each field of an INFO as JSON, since Python takes True for 1 and a typed client does not."""
    assert re.fullmatch("N[A-Z2-7]{55}", info["server_id"])
    fields = {key: json.dumps(value) for key, value in info.items() if key not in UNSHARED_FIELDS}
    for key in FORMS.keys() & fields.keys():
        assert re.fullmatch(FORMS[key], fields[key]), (key, fields[key])
        fields[key] = FORMS[key]
    return {
        key: re.sub(rf"\b{port}\b", "PORT", text.replace(info["server_id"], "ID"))
        for key, text in fields.items()
    }
