"""A distinguished name, which may be a user's or a certificate's."""

from subduct.server.auth.distinguished_names import match_keys

SEEDS = [b"CN=ann,OU=a\\,b+O=x, dc = \\c3\\a9 ,", b"ann@example.com", b"2.5.4.3=\\ \\20 "]
WORDS = [b"CN=", b"\\", b"\\2c", b" , ", b"+", b"\xff"]
BETWEEN_PHRASES = rb"[,+]"


def generate(random):
    return (
        random.choice([b"CN", b"ou", b" O "]) + b"=" + random.choice([b"a", b" \\+ ", b""]) + b","
    )


def check(data):
    """Written again with every byte escaped, it is the same name."""
    keys = match_keys(data.decode(errors="surrogateescape"))
    if keys[1:]:
        text = ",".join(
            "+".join(f"{key}=" + "".join(f"\\{byte:02x}" for byte in value) for key, value in part)
            for part in keys[1]
        )
        assert match_keys(text)[1:] == keys[1:]
