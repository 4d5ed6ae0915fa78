"""The checks of ``subduct doctor``. They try what each part needs, and change nothing."""

import os
import shutil
import socket
import tempfile
from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Literal, NamedTuple

from pyroute2 import IPRoute

from subduct.core.engines import load_engine, uring_obstacle
from subduct.core.policy import Limits
from subduct.core.router.router import Router
from subduct.core.tuning import Tuning
from subduct.frame import new_secret
from subduct.server.net.listeners import UDP_BUFFER_BYTES
from subduct.trusted_paths import trusted
from subduct_kernel.cut_through.programs import NEEDS_TCX, CutThroughPrograms
from subduct_kernel.errors import KernelError
from subduct_kernel.layout import Capacity
from subduct_kernel.loader.cache import cache_folder
from subduct_kernel.loader.hooks import has_tcx
from subduct_kernel.loader.interfaces import find_interface, why_not_native_xdp
from subduct_kernel.loader.programs import Programs
from subduct_kernel.loader.toolchain import import_bcc, require_privilege

BACKLOG_FRAMES = 4  # The kernel's backlog should hold the clones of this many frames at once.


class Finding(NamedTuple):
    topic: str
    state: Literal["ok", "warning", "missing"]
    text: str
    """What was found, and unless all is well, the cure."""


def _at_least(setting: str, enough: int, purpose: str) -> Finding:
    try:
        value = int(Path("/proc/sys/net/core", setting).read_text())
    except OSError:
        return Finding(setting, "warning", "not visible here: look outside the network namespace")
    if value >= enough:
        return Finding(setting, "ok", f"{value:,}")
    cure = f"`sysctl -w net.core.{setting}={enough}`"
    return Finding(setting, "warning", f"{value:,} is too low {purpose}: run {cure}")


def backlog(max_fanout: int) -> Finding:
    purpose = f"for clones to {max_fanout:,} receivers on a veth"
    return _at_least("netdev_max_backlog", BACKLOG_FRAMES * max_fanout, purpose)


def broker() -> Iterator[Finding]:
    yield Finding("kernel", "ok", f"Linux {os.uname().release} on {os.uname().machine}")
    try:
        with socket.socket(type=socket.SOCK_DGRAM) as udp:
            worker = load_engine("uring")(Router(), udp.fileno(), Limits(), Tuning())
            worker.stop()
            worker.run()
        yield Finding("io_uring", "ok", "a worker ran on it")
    except OSError as error:
        yield Finding("io_uring", "warning", f"{uring_obstacle(error)}; the broker will use epoll")
    yield _at_least("rmem_max", UDP_BUFFER_BYTES, "for bursts of datagrams without root")


def offload(interfaces: Sequence[str]) -> Iterator[Finding]:
    usable = True
    for topic, need in ("privilege", require_privilege), ("bcc", import_bcc):
        try:
            need()
            yield Finding(topic, "ok", "present")
        except KernelError as error:
            usable = False
            yield Finding(topic, "missing", str(error))
    if usable:
        yield from _programs()
        yield cache()
    with IPRoute() as netlink:
        yield from (_interface(netlink, name) for name in interfaces)


def cache() -> Finding:
    folder = cache_folder()
    try:
        resolved = trusted(folder, may_be_new=True)
        existing = resolved if resolved.exists() else resolved.parent
        if existing.is_dir() and os.access(existing, os.W_OK):
            return Finding("cache", "ok", f"compiled programs are kept in {folder}")
        cause = "it is not a folder that can be written"
    except OSError as error:
        cause = str(error.strerror)
    cure = "Each start will compile the programs, unless SUBDUCT_CACHE names another folder"
    return Finding("cache", "warning", f"{folder}: {cause}. {cure}")


def _programs() -> Iterator[Finding]:
    try:
        trusted(Path(tempfile.gettempdir()))  # The compiler's headers go there.
    except OSError as error:
        yield Finding("TMPDIR", "missing", str(error.strerror))
        return
    try:
        programs = Programs(0, new_secret(), Capacity().fanout)
        programs.load_all()
        yield Finding("programs", "ok", "they compile, and pass the verifier")
        tcx = has_tcx(programs)
        yield Finding("TC hook", "ok", "TCX" if tcx else "clsact, since TCX needs Linux 6.6")
    except KernelError as error:
        yield Finding("programs", "missing", str(error))
    else:
        yield _cut_through(programs) if tcx else Finding("cut-through", "warning", NEEDS_TCX)


def _cut_through(programs: Programs) -> Finding:
    try:
        CutThroughPrograms(programs, 1)
    except KernelError as error:
        return Finding("cut-through", "warning", str(error))
    return Finding("cut-through", "ok", "its programs compile, and pass the verifier")


def _interface(netlink: IPRoute, name: str) -> Finding:
    try:
        interface = find_interface(netlink, name)
    except KernelError as error:
        return Finding(name, "missing", str(error))
    (link,) = netlink.link("get", index=interface.ifindex)
    port = f"is a port of {interface.name}, which " if interface.name != name else ""
    if link.get(("xdp", "xdp_prog_id")):
        return Finding(
            name, "warning", f"{port}has an XDP program: unless that is ours, use mode tc"
        )
    if link["state"] != "up":
        return Finding(name, "warning", f"{port}is down: run `ip link set {interface.name} up`")
    if port:
        return Finding(name, "ok", f"{port}will get the programs")
    if obstacle := why_not_native_xdp(interface):
        return Finding(name, "ok", f"XDP will be generic, since {obstacle}")
    return Finding(name, "ok", "XDP will be native, if the driver has it")


def laboratory() -> Iterator[Finding]:
    def need(topic: str, found: object, cure: str) -> Finding:
        return Finding(topic, "ok", "present") if found else Finding(topic, "missing", cure)

    nats_server = shutil.which("nats-server") or shutil.which("/usr/sbin/nats-server")
    java = shutil.which("java") or os.environ.get("JAVA_HOME")
    yield need("two CPUs", len(os.sched_getaffinity(0)) > 1, "`subduct bench` needs a second")
    yield need("lab extra", find_spec("hdrh") and find_spec("pyarrow"), "run `make setup`")
    yield need("nats-server", nats_server, "run `apt install nats-server`")
    yield need("spark extra", find_spec("pyspark"), "run `make setup`")
    yield need("Java", java, "run `apt install default-jre-headless`")
