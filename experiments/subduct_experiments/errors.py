"""The errors that end or skip one run, but not the plan."""

from subduct.errors import SubductError


class RunError(SubductError):
    """The broker failed, or did something that makes the run's figures meaningless."""


class Overload(RunError):
    """A failure that too high a rate can cause. A search goes on at a lower rate after one."""

    def __init__(self, reason: str, *, by_generator: bool = False) -> None:
        super().__init__(reason)
        self.by_generator = by_generator


class Missing(SubductError):
    """A broker or its client library is not installed. Its runs are skipped."""
