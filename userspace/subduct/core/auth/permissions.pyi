from subduct.core.policy import Permissions

class CompiledPermissions:
    """Keep it for as long as a worker may read it."""

    def __init__(self, permissions: Permissions) -> None: ...
    def may_publish(self, subject: bytes) -> bool: ...
    def shares_verdict(self, subject: bytes, precedent: bytes) -> bool:
        """Whether the core would skip the subject's check, after it had allowed the precedent."""

    def may_subscribe(self, pattern: bytes, queue: bytes = ...) -> bool: ...
    def may_read(self, pattern: bytes, subject: bytes, queue: bytes = ...) -> bool:
        """Whether a subscription that was allowed gets a message that it matches."""
