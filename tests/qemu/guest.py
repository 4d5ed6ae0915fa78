"""Runs pytest in a qemu guest whose virtio-net devices are joined in pairs: `make test-virtio`.

The guest boots a Debian kernel, and has the host's files as its read-only root.
"""

import argparse
import lzma
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from harness.virtio import VARIABLE

HERE = Path(__file__).resolve().parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "subduct", "kernels")
MODULES = (
    *("virtio_pci", "9pnet_virtio", "9p", "virtio_net"),
    *("8021q", "bonding", "bridge", "veth", "tun", "sch_ingress", "cls_bpf"),
)
PAIRS, FIRST_SLOT, CPUS = 4, 0x10, 2
# With spare queues, which native XDP takes for itself, Linux 6.12 hangs when the driver is unbound
# from a device that still has a program.
QUEUES = CPUS
TIMEOUT_S = 1800


def newest_kernel() -> str:
    names = subprocess.check_output(["apt-cache", "pkgnames", "linux-image-"], text=True).split()
    generic = [n for n in names if re.fullmatch(r"linux-image-\d+\.\d+\.[-+\ddeb]+-amd64", n)]
    if not generic:
        sys.exit("apt knows no Debian kernel for amd64: run `apt-get update`")
    return max(generic, key=lambda name: [*map(int, re.findall(r"\d+", name))])


def unpacked(package: str) -> Path:
    """Downloads the package once. Nothing is installed."""
    if not (folder := CACHE / package).exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as work:
            subprocess.run(["apt-get", "download", "-qq", package], cwd=work, check=True)
            (archive,), files = Path(work).glob("*.deb"), Path(work, "files")
            subprocess.run(["dpkg-deb", "--extract", archive, files], check=True)
            if not any(files.glob("boot/vmlinuz-*")):
                sys.exit(f"{package} holds no kernel: name one with its full version")
            files.rename(folder)
    return folder


def modules_in_order(kernel: Path) -> dict[str, bytes]:
    """Each module comes after those that it needs. One with no file is built in."""
    paths = {path.name.split(".")[0].replace("-", "_"): path for path in kernel.rglob("*.ko*")}
    ordered: dict[str, bytes] = {}

    def add(name: str) -> None:
        if name in paths and name not in ordered:
            code = paths[name].read_bytes()
            code = lzma.decompress(code) if paths[name].suffix == ".xz" else code
            for needed in re.findall(rb"\0depends=([^\0]*)", code)[0].decode().split(","):
                add(needed.replace("-", "_"))
            ordered[name] = code

    for name in MODULES:
        add(name)
    return ordered


def write_initramfs(work: Path, kernel: Path, command: list[str]) -> Path:
    root = work / "root"
    (root / "modules").mkdir(parents=True)
    for number, (name, code) in enumerate(modules_in_order(kernel).items()):
        (root / "modules" / f"{number:02}-{name}.ko").write_bytes(code)
    shutil.copy("/bin/busybox", root)
    shutil.copy(HERE / "init.sh", root / "init")
    (root / "command").write_text(shlex.join(command))
    names = "\n".join(str(path.relative_to(root)) for path in sorted(root.rglob("*")))
    with (work / "initramfs").open("wb") as archive:
        cpio = ["/bin/busybox", "cpio", "-o", "-H", "newc"]
        subprocess.run(cpio, input=names.encode(), stdout=archive, cwd=root, check=True)
    return work / "initramfs"


def pytest_command(arguments: list[str]) -> list[str]:
    addresses = [f"0000:00:{FIRST_SLOT + number:02x}.0" for number in range(2 * PAIRS)]
    return [
        *("/usr/bin/env", "-i", f"--chdir={HERE.parents[1]}", f"PATH={os.environ['PATH']}"),
        *("TMPDIR=/run/tmp", "HOME=/run/tmp", "SUBDUCT_CACHE=/run/cache", "LANG=C.UTF-8"),
        f"{VARIABLE}={' '.join(addresses)}",
        *(sys.executable, "-m", "pytest", "-p", "no:cacheprovider"),
        *("-m", "virtio", "-o", "testpaths=tests/qemu"),
        *("--timeout=900", "--verbose", "--color=no"),
        *arguments,
    ]


def wiring() -> tuple[str, list[str]]:
    """A script for `ip -batch` and qemu's flags. Each pair of TAPs has a bridge to itself.

    Unlike qemu's own hubs, TAPs give a device several queues and checksum offload.
    """
    script, flags = [], []
    for number in range(2 * PAIRS):
        tap, bridge = f"tap{number}", f"bridge{number // 2}"
        if number % 2 == 0:
            script += [f"link add {bridge} up type bridge ageing_time 0 mcast_snooping 0"]
        script += [f"tuntap add {tap} mode tap multi_queue"]
        script += [f"link set {tap} up mtu 9000 master {bridge}"]
        flags += [
            "-netdev",
            f"tap,id={tap},ifname={tap},script=no,downscript=no,queues={QUEUES}",
            "-device",
            f"virtio-net-pci,netdev={tap},addr={FIRST_SLOT + number:x},mq=on,"
            f"vectors={2 * QUEUES + 2},rx_queue_size=1024,romfile=",
        ]
    return "\n".join(script), flags


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kernel", help="a Debian package (default: the newest that apt knows)")
    options, pytest_arguments = parser.parse_known_args()
    kernel = unpacked(options.kernel or newest_kernel())
    script, devices = wiring()
    with tempfile.TemporaryDirectory(prefix="subduct-qemu-") as folder:
        status = Path(folder, "status")
        status.touch()
        qemu = [
            *("qemu-system-x86_64", "-nodefaults", "-no-reboot", "-display", "none"),
            *("-accel", "tcg", "-cpu", "Nehalem", "-smp", str(CPUS), "-m", "2G"),
            *("-kernel", str(next(kernel.glob("boot/vmlinuz-*")))),
            *(
                "-initrd",
                str(write_initramfs(Path(folder), kernel, pytest_command(pytest_arguments))),
            ),
            *("-append", "console=ttyS0 loglevel=3 panic=-1 mitigations=off"),
            *("-serial", "stdio", "-serial", f"file:{status}"),
            "-virtfs",
            "local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap",
            *devices,
        ]
        # qemu runs in a new network namespace, which holds only the TAPs and their bridges.
        prepare = 'sysctl -qw net.ipv6.conf.default.disable_ipv6=1; echo "$0" | ip -batch -'
        subprocess.run(
            ["unshare", "--net", "sh", "-ec", f'{prepare}; exec "$@"', script, *qemu],
            stdin=subprocess.DEVNULL,
            timeout=TIMEOUT_S,
            check=True,
        )
        return int(status.read_text().strip() or sys.exit("the guest ended before its tests did"))


if __name__ == "__main__":
    sys.exit(main())
