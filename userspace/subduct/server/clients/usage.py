"""What an account's clients take of this node."""

from dataclasses import dataclass

from subduct.core.events import ConnectionStats


@dataclass(slots=True)
class AccountUsage:
    connections: int = 0
    """That have logged in, and are open. The rest is of those that have closed."""
    messages_in: int = 0
    bytes_in: int = 0
    messages_out: int = 0
    bytes_out: int = 0
    slow_consumers: int = 0

    def add_traffic(self, stats: ConnectionStats) -> None:
        self.messages_in += stats.messages_in
        self.bytes_in += stats.bytes_in
        self.messages_out += stats.messages_out
        self.bytes_out += stats.bytes_out
