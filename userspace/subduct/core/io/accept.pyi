def accept_some(listener: int, limit: int) -> list[tuple[int, str, int]]:
    """Each one's non-blocking descriptor, and its peer's address and port, or "" and 0 for none.

    The listener must not block. An IPv4 address is never given as mapped into IPv6.
    """
