import threading
from collections.abc import Callable
from typing import Any

class Waiter:
    result: Any

    def done(self) -> bool: ...
    def set_result(self, result: Any, /) -> None: ...

class Scheduler:
    """An event loop's ``call_soon`` for any thread, which no signal can leave half done."""

    def __init__(self, schedule: Callable[..., object], poller: Poller) -> None: ...
    def call_soon(self, *arguments: Any, context: Any = None) -> Any: ...
    def take_over(self) -> None:
        """Schedules the other threads' calls. The loop's thread calls it when ``turn_fd`` wakes."""

class Poller:
    turns: int
    """Grows whenever one of the application's threads serves the sockets."""
    is_watched: bool
    """Whether the background thread waits for ``fileno`` to become readable."""
    turn_fd: int
    """An eventfd. A turn that finds ``is_watched`` set clears it, and writes to this."""
    on_interrupt: Callable[[BaseException], None] | None
    """Called when an exception has left a callback half done."""

    def __init__(self, lock: threading.RLock, spins: bool) -> None: ...
    @property
    def has_leader(self) -> bool: ...
    def fileno(self) -> int: ...
    def close(self) -> None: ...
    def leave_to_parent(self) -> None:
        """Lets go of the sockets after a fork, and changes nothing that the parent shares."""

    def add_reader(self, fd: int, callback: Callable[[], object], /) -> None: ...
    def add_writer(self, fd: int, callback: Callable[[], object], /) -> None: ...
    def remove_reader(self, fd: int, /) -> None: ...
    def remove_writer(self, fd: int, /) -> None: ...
    def call_soon(self, callback: Callable[..., object], /, *arguments: Any) -> None: ...
    def poll(self) -> bool:
        """Serves what is ready, unless there is a leader. Returns whether anything was."""

    def take_turn(self) -> None:
        """The same, for one of the application's threads."""

    def sleep_on(self, gate: threading.Lock, seconds: float = -1) -> None:
        """Gives up the client's lock until it has acquired ``gate``, or the time is up."""

    def follow(self, seconds: float) -> None:
        """Sleeps until the leader wakes, a waiter is done, or the time is up."""

    def new_waiter(self) -> Waiter: ...
    def wait(self, waiter: Waiter, seconds: float, for_any_input: bool = False) -> bool:
        """Serves the sockets until the waiter is done, and returns whether it is."""
