from subduct.core.control.worker import Worker

class ReplayWorker(Worker):
    """Give it -1 for every descriptor. ``run`` carries out the commands that wait, and returns."""

    def replay(self, client: int, data: bytes, times: int = 1) -> int:
        """Takes ``data`` as a read from the client, so many times, without the GIL.

        Returns the size of all the output, which is dropped after each read.
        """

class SteppedWorker(Worker):
    """For tests, which choose each read, each turn and the time. A pool shares one thread."""

    sent: list[tuple[int, bytes]]
    """Each piece of output, with its client. The caller empties it."""
    frames: list[tuple[bytes, bytes]]
    """Likewise each frame, behind its address."""
    random_state: int
    """It changes whenever chance picks a queue member."""

    @property
    def output_bytes(self) -> int:
        """The sum over a pool is the memory that its pending output takes."""

    def is_reading(self, client: int) -> bool:
        """Whether an engine would read from the client's socket."""

    def limit_route(self, client: int, max_line: int, max_payload: int) -> None:
        """Lowers the limits that are otherwise fixed."""

    def receive(self, client: int, data: bytes, beyond: bytes, cuts: bytes) -> None:
        """As one read, or as reads of each cut plus one in turn, which grow after every 128.

        In memory a read is followed by SLACK bytes of the rest of ``data``, and then of ``beyond``.
        """

    def receive_frame(self, source: bytes, frame: bytes) -> None: ...
    def hang_up(self, client: int) -> None: ...
    def turn(self, elapsed_ms: int, room: dict[int, int]) -> None:
        """Runs commands and timers, and sends. A client in ``room`` takes only so many bytes."""
