class Layout:
    publishers: int
    clients: int
    """How many there are on all hosts. The publishers have the first numbers."""
    host: int

    def __init__(
        self,
        publishers: int,
        prefixes: int,
        fanout: int,
        members: int = 1,
        is_mesh: bool = False,
        host: int = 0,
        hosts: int = 1,
    ) -> None:
        """In a mesh, the publishers are the subscribers too. ``host`` is this generator's."""

    def subscribers(self, interest: int) -> list[tuple[int, int, int]]:
        """Returns the client, group and sid of each subscription to it on this host."""
