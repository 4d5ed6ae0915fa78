"""The AF_XDP relay, which serves the datagram relay's clients."""

import argparse
import ctypes
import errno
import ipaddress
import json
import os
import signal
import socket
import sys
import time
from importlib import resources
from pathlib import Path
from typing import Any, NoReturn

from pyroute2 import IPRoute

from subduct.errors import SubductError
from subduct_experiments.relay.packets import PacketRelay
from subduct_experiments.relay.xsk import XdpSocket
from subduct_kernel.errors import KernelError
from subduct_kernel.loader.hooks import ATTACH_XDP, XDP_FLAGS, create_link
from subduct_kernel.loader.interfaces import Interface, find_interface, why_not_native_xdp
from subduct_kernel.loader.libbpf import BPF_F_XDP_HAS_FRAGS, PROGRAM_TYPE_XDP, load_program
from subduct_kernel.loader.toolchain import compile_program

MAX_QUEUES = 1024
BUSY_TIMEOUT_S = 5.0
RETRY_EVERY_S = 0.01


def _compile(host: ipaddress.IPv4Address, port: int) -> Any:
    source = resources.files("subduct_experiments.relay").joinpath("redirect.c").read_text()
    macros = {"ADDRESS": f"{int(host)}u", "PORT": port, "QUEUES": MAX_QUEUES}
    return compile_program(source, [f"-D{name}={value}" for name, value in macros.items()])


def _link(program: Any, interface: Interface, method: str) -> str | None:
    """Returns the cause of a failure. The link is never closed, and so ends with the process."""
    if method == "native" and (cause := why_not_native_xdp(interface)):
        return cause
    flags = BPF_F_XDP_HAS_FRAGS if method == "native" else 0
    loaded = load_program(
        "subduct_relay", program.dump_func(b"subduct_relay"), PROGRAM_TYPE_XDP, flags
    )
    try:
        create_link(method, loaded, interface, ATTACH_XDP, XDP_FLAGS[method])
    except OSError as error:
        is_taken = error.errno in (errno.EBUSY, errno.EEXIST)
        return "it has another XDP program" if is_taken else error.strerror
    finally:
        os.close(loaded)
    return None


def _attach(program: Any, interface: Interface, requested: str) -> str:
    """Returns whether the program is native or generic."""
    for method in ("native", "generic") if requested == "auto" else (requested,):
        if not (cause := _link(program, interface, method)):
            return method
    raise SubductError(f"cannot attach XDP ({requested}) to {interface.name}: {cause}")


def _bound(interface: Interface, queue: int, method: str) -> XdpSocket:
    """The kernel frees a queue a moment after its last socket has closed."""
    deadline = time.monotonic() + BUSY_TIMEOUT_S
    while True:
        try:
            (xsk := XdpSocket()).bind(interface.ifindex, queue, copy=method == "generic")
        except OSError as error:
            if error.errno != errno.EBUSY or time.monotonic() > deadline:
                raise
            time.sleep(RETRY_EVERY_S)
        else:
            return xsk


def _sockets(interface: Interface, method: str) -> list[XdpSocket]:
    """One for each queue. Not every device tells how many it has, but each refuses one more."""
    sockets: list[XdpSocket] = []
    for queue in range(MAX_QUEUES):
        try:
            sockets.append(_bound(interface, queue, method))
        except OSError as error:
            if sockets and error.errno == errno.EINVAL:
                break
            raise SubductError(
                f"cannot open an AF_XDP socket on queue {queue} of {interface.name}: "
                f"{error.strerror}"
            ) from None
    return sockets


def relay_packets(options: argparse.Namespace) -> NoReturn:
    # Nothing is read from this socket. It keeps the relay from taking another program's packets.
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as reservation:
        try:
            reservation.bind((str(options.host), options.port))
        except (OSError, OverflowError) as error:
            raise SubductError(f"cannot listen on {options.host}:{options.port}: {error}") from None
        with IPRoute() as netlink:
            interface = find_interface(netlink, options.interface)
        program = _compile(options.host, port := reservation.getsockname()[1])
        method = _attach(program, interface, options.xdp)
        sockets = _sockets(interface, method)
        for queue, xsk in enumerate(sockets):
            program[b"sockets"][ctypes.c_int(queue)] = ctypes.c_int(xsk.fd)
        mode = "zero-copy" if sockets[0].is_zero_copy else "copy"
        details = {"xdp": method, "af_xdp": mode, "queues": str(len(sockets))}
        if options.details:
            options.details.write_text(json.dumps(details))
        relay = PacketRelay(sockets)
        print(f"Listening for client connections on {options.host}:{port}", file=sys.stderr)
        print("Server is ready", file=sys.stderr)
        relay.run(busy_poll=options.busy_poll)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("host", type=ipaddress.IPv4Address)
    parser.add_argument("port", type=int)
    parser.add_argument("interface")
    parser.add_argument("--xdp", choices=("auto", *XDP_FLAGS), default="auto")
    parser.add_argument("--busy-poll", action="store_true", help="spin, and never sleep")
    parser.add_argument("--details", type=Path, help="a file for how it is attached, as JSON")
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # The loop never runs Python's handler.
    try:
        relay_packets(parser.parse_args())
    except (SubductError, KernelError, OSError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
