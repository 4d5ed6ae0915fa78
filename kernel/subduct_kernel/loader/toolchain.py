"""Finds bcc, and compiles BPF programs with it on hosts that have no kernel headers."""

import contextlib
import ctypes
import functools
import glob
import importlib
import importlib.machinery
import importlib.util
import mmap
import os
import sys
import sysconfig
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from subduct_kernel.errors import KernelError
from subduct_kernel.loader.libbpf import MAX_LOG_LINES, verifier_error

DEBIAN_PACKAGES = "/usr/lib/python3/dist-packages"
# Where other distributions and builds from source put bcc, whose Python fits any interpreter.
OTHER_PACKAGES = "/usr/lib*/python3*/site-packages", "/usr/local/lib*/python3*/*-packages"
INSTALL_BCC = "run `apt install python3-bpfcc`, or install your distribution's bcc for Python"
CAP_NET_ADMIN, CAP_SYS_ADMIN = 12, 21
CLONE_FS = 0x200
UAPI_HEADERS = Path("/usr/include/linux")

# bcc includes these files in every program. Ours need only the UAPI headers, so a handful of
# shims takes the place of the kernel's own tree.
KCONFIG = """\
#include <linux/types.h>
typedef __u8 u8; typedef __u16 u16; typedef __u32 u32; typedef __u64 u64;
typedef __s32 s32; typedef __s64 s64;
typedef unsigned long size_t; typedef unsigned long uintptr_t; typedef _Bool bool;
#define true 1
#define false 0
#define CONFIG_BPF_SYSCALL 1
#undef __always_inline
#define __always_inline inline __attribute__((always_inline))
"""
SHIM_HEADERS = {
    "linux/kconfig.h": KCONFIG,
    "linux/log2.h": "",
    "asm/page.h": f"#define PAGE_SIZE {mmap.PAGESIZE}\n",
    "uapi/linux/bpf.h": "",
} | {
    # These need the full path: with the short name, each shim would include itself.
    f"uapi/linux/{name}": f'#include "/usr/include/linux/{name}"\n'
    for name in ("if_packet.h", "if_ether.h", "ptrace.h")
}


def require_privilege() -> None:
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    wanted = 1 << CAP_NET_ADMIN | 1 << CAP_SYS_ADMIN
    if int(status["CapEff"], 16) & wanted != wanted:
        raise KernelError("loading BPF programs needs CAP_SYS_ADMIN and CAP_NET_ADMIN: run as root")


def _folders_with_bcc() -> list[str]:
    """PyPI has an unrelated package of the same name, which lacks the bindings."""
    others = [each for pattern in OTHER_PACKAGES for each in sorted(glob.glob(pattern))]  # noqa: PTH207
    folders = DEBIAN_PACKAGES, *sys.path, *others
    return [folder for folder in folders if os.access(Path(folder, "bcc", "libbcc.py"), os.R_OK)]


def find_bcc() -> importlib.machinery.ModuleSpec:
    spec = importlib.machinery.PathFinder.find_spec("bcc", _folders_with_bcc())
    if spec is None:
        raise KernelError(f"bcc is not installed: {INSTALL_BCC} (not pip's bcc)")
    return spec


@functools.cache
def import_bcc() -> ModuleType:
    """Loads bcc alone from the system's folders, whose other packages would shadow ours."""
    spec = find_bcc()
    assert spec.loader
    module = sys.modules["bcc"] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except (ImportError, OSError, AttributeError) as error:
        del sys.modules["bcc"]
        raise KernelError(f"bcc does not load ({error}): {INSTALL_BCC}") from None
    return module


@contextlib.contextmanager
def _chdir(folder: str) -> Iterator[None]:
    before = os.open(".", os.O_PATH)  # Unlike contextlib.chdir, this works if it was deleted.
    try:
        os.chdir(folder)
        yield
    finally:
        os.fchdir(before)
        os.close(before)


@contextlib.contextmanager
def _shim_kernel_headers() -> Iterator[None]:
    """bcc also takes headers from the working folder, where anybody may have put some, so leave it.

    The thread first gets a working folder of its own, so that other threads' relative paths hold.
    """
    before = os.environ.get("BCC_KERNEL_SOURCE")
    ctypes.CDLL(None).unshare(CLONE_FS)
    with tempfile.TemporaryDirectory(prefix="subduct-headers-") as root, _chdir(root):
        for name, text in SHIM_HEADERS.items():
            path = Path(root, "include", name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
        os.environ["BCC_KERNEL_SOURCE"] = root
        try:
            yield
        finally:
            del os.environ["BCC_KERNEL_SOURCE"]
            if before is not None:
                os.environ["BCC_KERNEL_SOURCE"] = before


def _compiler_error(cause: object, log: str) -> KernelError:
    """The compiler's first complaint is the one that matters."""
    lines = log.strip().splitlines()
    first = next((at for at, line in enumerate(lines) if "error:" in line), None)
    failure = KernelError(
        f"cannot compile the BPF programs: {cause if first is None else lines[first]}"
    )
    failure.add_note("\n".join(lines[0 if first is None else first + 1 :][:MAX_LOG_LINES]))
    return failure


@contextlib.contextmanager
def _capture_bcc_error(explain: Callable[[object, str], KernelError]) -> Iterator[None]:
    """bcc writes to descriptor 2 and raises Exception. Its log becomes the KernelError's note."""
    with tempfile.TemporaryFile("w+", errors="replace") as capture:
        stderr = os.dup(2)
        os.dup2(capture.fileno(), 2)
        try:
            yield
        except Exception as error:
            capture.seek(0)
            raise explain(error, capture.read()) from None
        finally:
            os.dup2(stderr, 2)
            os.close(stderr)


def compile_program(source: str, flags: Sequence[str] = ()) -> Any:
    """Compiles C source and creates its maps. Returns a ``bcc.BPF``."""
    require_privilege()
    bcc = import_bcc()
    if not (UAPI_HEADERS / "types.h").exists():
        raise KernelError("the Linux UAPI headers are missing: run `apt install linux-libc-dev`")
    triplet = sysconfig.get_config_var("MULTIARCH") or f"{os.uname().machine}-linux-gnu"
    cflags = [
        *("-idirafter", "/usr/include", "-idirafter", f"/usr/include/{triplet}"),
        # Otherwise a typo surfaces at load time, as "jump out of range".
        "-Werror=implicit-function-declaration",
        *flags,
    ]
    with _shim_kernel_headers(), _capture_bcc_error(_compiler_error):
        return bcc.BPF(text=source.encode(), cflags=cflags)


def verify_function(program: Any, name: str, program_type: int) -> None:
    with _capture_bcc_error(functools.partial(verifier_error, name)):
        program.load_func(name.encode(), program_type)
