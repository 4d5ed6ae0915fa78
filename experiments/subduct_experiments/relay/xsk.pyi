class XdpSocket:
    @property
    def fd(self) -> int: ...
    @property
    def is_zero_copy(self) -> bool: ...
    def bind(self, ifindex: int, queue: int, *, copy: bool) -> None:
        """Without ``copy``, the socket is zero-copy if the driver can do that."""
