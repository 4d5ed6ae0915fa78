"""Maps, programs and ring buffers through libbpf, which needs no compiler in the process."""

import ctypes
import functools
import mmap
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from subduct_kernel.errors import KernelError

PROGRAM_TYPE_TC, PROGRAM_TYPE_XDP = 3, 6
BPF_F_XDP_HAS_FRAGS = 1 << 5
INSTRUCTION_BYTES = 8
SK_BUFF_IFINDEX_AT = 40
MAX_LOG_LINES = 60
VERIFIER_LOG_BYTES = 16 << 20


@functools.cache
def libbpf() -> ctypes.CDLL:
    try:
        library = ctypes.CDLL("libbpf.so.1")
    except OSError:
        raise KernelError("libbpf is not installed: run `apt install libbpf1`") from None
    library.ring_buffer__new.restype = ctypes.c_void_p
    return library


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(-result, os.strerror(-result))
    return result


def verifier_error(name: str, cause: object, log: str) -> KernelError:
    """The verifier's log ends with the instruction that it refused, and why."""
    failure = KernelError(f"cannot load {name}: {str(cause).rpartition(': ')[2]}")
    failure.add_note("\n".join(log.strip().splitlines()[-MAX_LOG_LINES:]))
    return failure


class MapSpec(NamedTuple):
    """The fields have the names that the kernel gives them."""

    map_type: int
    key_size: int
    value_size: int
    max_entries: int
    map_flags: int

    @classmethod
    def of(cls, fd: int) -> "MapSpec":
        lines = Path(f"/proc/self/fdinfo/{fd}").read_text().splitlines()
        info = dict(line.partition(":")[::2] for line in lines)
        return cls(*(int(info[name], 0) for name in cls._fields))


class _MapOptions(ctypes.Structure):
    """The start of libbpf's ``bpf_map_create_opts``."""

    _fields_ = (
        ("size", ctypes.c_size_t),
        ("btf", ctypes.c_uint32 * 4),
        ("inner_map", ctypes.c_uint32),
        ("flags", ctypes.c_uint32),
    )


class Map:
    """Its keys are 32-bit numbers or a struct's bytes, and its values are ctypes objects."""

    def __init__(self, name: str, spec: MapSpec, inner: "Map | None" = None) -> None:
        self.spec, self.fd = spec, -1
        options = _MapOptions(ctypes.sizeof(_MapOptions), flags=spec.map_flags)
        options.inner_map = inner.fd if inner else 0
        sizes = spec.key_size, spec.value_size, spec.max_entries
        self.fd = _checked(
            libbpf().bpf_map_create(spec.map_type, name.encode(), *sizes, ctypes.byref(options))
        )

    def __del__(self, close: Callable[[int], None] = os.close) -> None:
        if self.fd >= 0:
            close(self.fd)

    def read(self, key: int, value: Any) -> Any:
        _checked(libbpf().bpf_map_lookup_elem(self.fd, _key(key), ctypes.byref(value)))
        return value

    def write(self, key: int | bytes, value: Any) -> None:
        flags = ctypes.c_uint64(0)
        _checked(libbpf().bpf_map_update_elem(self.fd, _key(key), ctypes.byref(value), flags))

    def delete(self, key: int | bytes) -> None:
        """The key need not be there."""
        libbpf().bpf_map_delete_elem(self.fd, _key(key))

    def mmap_ring(self) -> tuple[mmap.mmap, mmap.mmap]:
        """A ring buffer's page for its consumer; its producer's page, with the records behind."""
        page, size = mmap.PAGESIZE, mmap.PAGESIZE + self.spec.max_entries
        return mmap.mmap(self.fd, page), mmap.mmap(self.fd, size, prot=mmap.PROT_READ, offset=page)

    def mmap(self) -> mmap.mmap:
        return mmap.mmap(self.fd, self.spec.max_entries * self.spec.value_size)


def _key(key: int | bytes) -> Any:
    return key if isinstance(key, bytes) else ctypes.byref(ctypes.c_uint32(key))


def count_cpus() -> int:
    """The number of values that a per-CPU map has for each key."""
    return _checked(libbpf().libbpf_num_possible_cpus())


class RingBuffer:
    """Its map's descriptor is readable while records wait."""

    def __init__(self, ring: Map) -> None:
        def keep(_context: None, record: int, size: int) -> int:
            records.append(ctypes.string_at(record, size))
            return 0

        records = self._records = list[bytes]()
        argument_types = ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t
        self._callback = ctypes.CFUNCTYPE(ctypes.c_int, *argument_types)(keep)
        self._reader = ctypes.c_void_p(
            libbpf().ring_buffer__new(ring.fd, self._callback, None, None)
        )
        if not self._reader:
            raise KernelError("cannot map a BPF ring buffer")

    def take(self) -> list[bytes]:
        self._records.clear()
        _checked(libbpf().ring_buffer__consume(self._reader))
        return self._records


class _LoadOptions(ctypes.Structure):
    """The start of libbpf's ``bpf_prog_load_opts``."""

    _fields_ = (
        ("size", ctypes.c_size_t),
        ("attempts", ctypes.c_int),
        ("expected_attach_type", ctypes.c_int),
        ("btf", ctypes.c_uint32),
        ("flags", ctypes.c_uint32),
        ("targets", ctypes.c_uint32 * 5),
        ("debug_info", ctypes.c_uint64 * 5),
        ("log_level", ctypes.c_uint32),
        ("log_bytes", ctypes.c_uint32),
        ("log", ctypes.c_void_p),
    )


def load_program(name: str, code: bytes, program_type: int, flags: int = 0) -> int:
    """Passes instructions through the verifier. The caller owns the descriptor."""
    count = ctypes.c_size_t(len(code) // INSTRUCTION_BYTES)
    with mmap.mmap(-1, VERIFIER_LOG_BYTES, mmap.MAP_PRIVATE) as log:  # Filled only on failure.
        options = _LoadOptions(ctypes.sizeof(_LoadOptions), flags=flags, log_bytes=len(log))
        options.log = ctypes.addressof(ctypes.c_char.from_buffer(log))
        loaded: int = libbpf().bpf_prog_load(
            program_type, name.encode(), b"Dual MIT/GPL", code, count, ctypes.byref(options)
        )
        if loaded < 0:
            text = log[: log.find(b"\0")].decode(errors="replace")
            raise verifier_error(name, os.strerror(-loaded), text)
    return loaded


class _RunOptions(ctypes.Structure):
    """The start of libbpf's ``bpf_test_run_opts``."""

    _fields_ = (
        ("size", ctypes.c_size_t),
        ("packet", ctypes.c_char_p),
        ("packet_out", ctypes.c_void_p),
        ("packet_bytes", ctypes.c_uint32),
        ("packet_out_bytes", ctypes.c_uint32),
        ("context", ctypes.c_char_p),
        ("context_out", ctypes.c_void_p),
        ("context_bytes", ctypes.c_uint32),
        ("context_out_bytes", ctypes.c_uint32),
        ("result", ctypes.c_uint64),
    )


def run_program(program: int, ifindex: int = 0) -> int:
    """Runs a TC program once, as if an empty packet had come by that device. Returns its result."""
    packet, context = bytes(64), bytes(SK_BUFF_IFINDEX_AT) + bytes(ctypes.c_uint32(ifindex))
    options = _RunOptions(ctypes.sizeof(_RunOptions), packet, None, len(packet))
    options.context, options.context_bytes = context, len(context)
    _checked(libbpf().bpf_prog_test_run_opts(program, ctypes.byref(options)))
    return int(options.result) & 0xFFFFFFFF
