from collections.abc import Mapping

NO_RESPONDERS: int

def encode_headers(headers: Mapping[str, str]) -> bytes: ...
def decode_headers(block: bytes) -> tuple[int | None, dict[str, str]]:
    """Returns the status and the headers. Never fails, as servers relay any block unchecked."""
