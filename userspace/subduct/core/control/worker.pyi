from mmap import mmap
from typing import ClassVar

from subduct.core.auth.permissions import CompiledPermissions
from subduct.core.policy import Binding, Extensions, Handover, Limits, Options
from subduct.core.router.router import Router
from subduct.core.tuning import Tuning

class Worker:
    """Commands return at once, keep their order, and are ignored if the client has gone."""

    max_pool_size: ClassVar[int]

    def __init__(
        self, router: Router, udp_fd: int, limits: Limits, tuning: Tuning, busy_poll: bool = ...
    ) -> None: ...
    def discard(self) -> None:
        """Call it in place of ``run``, to give back what the engine took."""

    def join_pool(self, workers: list[Worker]) -> None:
        """Call it before ``run``, with all the workers of the router, this one among them."""

    def run(self) -> None:
        """Serves, without the GIL, until ``stop``. Each engine has its own."""

    @property
    def counters(self) -> dict[str, int]: ...
    @property
    def drops(self) -> dict[str, int]: ...
    @property
    def connections(self) -> int: ...
    def cork(self) -> None:
        """Until ``uncork``, commands do not wake the worker."""

    def uncork(self) -> None: ...
    def configure(self, limits: Limits, tracing: bool) -> None: ...
    def snapshot(
        self,
        serial: int,
        client: int = ...,
        subscriptions: bool = ...,
        part: int = ...,
        parts: int = ...,
    ) -> None:
        """Answers with a ``Snapshot`` event: of one client, or with 0 of all."""

    def adopt(
        self,
        client: int,
        fd: int,
        info: bytes,
        permissions: CompiledPermissions | None = ...,
        must_log_in: bool = ...,
        handover: Handover = ...,
        binding: Binding | None = ...,
    ) -> None:
        """Takes ownership of a non-blocking socket, and sends ``info`` on it."""

    def adopt_route(self, client: int, fd: int, headers: bool, handover: Handover = ...) -> None:
        """Likewise, for a route whose handshake is done."""

    def admit(
        self,
        client: int,
        options: Options,
        answer: bytes,
        permissions: CompiledPermissions | None = ...,
        extensions: Extensions = ...,
    ) -> None:
        """Answers a client's CONNECT, and reads on."""

    def bind(self, client: int, binding: Binding) -> None:
        """If the account changes, the client's subscriptions end."""

    def review_imports(self) -> None:
        """Applies each account's present stream imports to the subscriptions that are there."""

    def resume(self, client: int) -> None:
        """Reads on after a route's INFO."""

    def set_permissions(self, client: int, permissions: CompiledPermissions | None) -> None:
        """The client then need not log in."""

    def open_session(
        self, client: int, secret: bytes, is_local: bool, info: bytes, features: int, token: int
    ) -> None: ...
    def bind_session(self, client: int, address: bytes, source: bytes, max_frame: int) -> None:
        """Sends READY to the proven ``sockaddr``. Every frame goes with the cmsg ``source``."""

    def watch_ring(self, fd: int, consumer: mmap, producer: mmap) -> None:
        """Takes a BPF ring buffer's first page, and its second with the records behind that."""

    def start_cut_through(self, client: int, slot: int) -> None:
        """The slot is marked as released once the client has gone, even if it has already."""

    def end_spent(self, client: int, sids: list[int]) -> None:
        """Ends these subscriptions, if their UNSUB counts are used up."""

    def end_all_spent(self) -> None: ...
    def send(self, client: int, text: bytes) -> None: ...
    def send_info(self, client: int, info: bytes) -> None:
        """Sends it after the client's first PONG. Until then, a later one takes its place."""

    def ping(self, client: int, max_pings_out: int) -> None:
        """Pings a client that has been quiet, or closes it if so many PINGs are unanswered."""

    def close(self, client: int, text: bytes = ...) -> None:
        """Closes once the output, and then ``text``, has been sent."""

    def abort(self, client: int) -> None: ...
    def close_all(self) -> None: ...
    def stop(self) -> None:
        """Aborts every connection, and makes ``run`` return."""
