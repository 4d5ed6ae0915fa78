from subduct.client.datagram.session import Session

class Port:
    """A subclass in Python gives ``send_datagram``. The client's own has a socket instead."""

    due_ns: int
    """When the next tick is due."""

    def __init__(self, session: Session) -> None: ...
