"""Runs bcc in a child process, since it would leave 165 MB of LLVM in the broker."""

import ctypes
import json
import re
import struct
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, cast

from subduct_kernel.errors import KernelError
from subduct_kernel.loader import toolchain
from subduct_kernel.loader.libbpf import MapSpec
from subduct_kernel.loader.object_code import FunctionCode, MapCode, ObjectCode, layout_of

LOAD_WIDE_IMMEDIATE, PSEUDO_MAP_FD = 0x18, 1
MAP_OF_MAPS = re.compile(r'BPF_\w+_OF_MAPS\s*\(\s*(\w+)\s*,[^"]*"(\w+)"')
COMPILER_LIBRARY = re.compile(r"/\S*/lib(?:bcc|clang|LLVM)\S*$", re.MULTILINE)


def compile_in_child(text: str, flags: Sequence[str], verified: Mapping[str, int]) -> ObjectCode:
    """``verified`` has functions, with their program types, for bcc to load as a test.

    Only bcc can make the verifier's log quote the source.
    """
    child = subprocess.run(
        [sys.executable, "-P", "-m", __name__],
        input=json.dumps([text, flags, verified]),
        capture_output=True,
        text=True,
        errors="replace",
        start_new_session=True,  # The terminal's Ctrl-C is for the broker.
    )
    if child.returncode:
        failure = KernelError(f"cannot compile the BPF programs: bcc ended with {child.returncode}")
        failure.add_note(child.stderr)
        raise failure
    code, error = json.loads(child.stdout)
    if error:
        failure = KernelError(error[0])
        failure.__notes__ = error[1:]
        raise failure
    return cast(ObjectCode, code)


def _map_code(program: Any, name: str, inner: str | None) -> MapCode:
    bcc, encoded = toolchain.import_bcc(), name.encode()
    try:
        described = json.loads(bcc.lib.bpf_table_leaf_desc(program.module, encoded))
        value = layout_of(bcc.BPF._decode_table_type(described))
    except (KeyError, ValueError):  # bcc cannot describe every type, such as arrays of structs.
        value = {}
    spec = MapSpec.of(bcc.lib.bpf_table_fd(program.module, encoded))
    return MapCode(spec=list(spec), inner=inner, value=value)


def _function_code(program: Any, name: bytes, maps_by_fd: Mapping[int, str]) -> FunctionCode:
    code = program.dump_func(name)
    maps = [
        (index, maps_by_fd[immediate])
        for index, (opcode, registers, _, immediate) in enumerate(struct.iter_unpack("BBhi", code))
        if opcode == LOAD_WIDE_IMMEDIATE and registers >> 4 == PSEUDO_MAP_FD
    ]
    return FunctionCode(instructions=code.hex(), maps=maps)


def _compile(text: str, flags: Sequence[str], verified: Mapping[str, int]) -> ObjectCode:
    program, lib = toolchain.compile_program(text, flags), toolchain.import_bcc().lib
    module, inner = ctypes.c_void_p(program.module), dict(MAP_OF_MAPS.findall(text))
    lib.bpf_table_name.restype = ctypes.c_char_p
    tables = map(ctypes.c_size_t, range(lib.bpf_num_tables(module)))
    names = [lib.bpf_table_name(module, index) for index in tables]
    by_fd = {lib.bpf_table_fd(module, name): name.decode() for name in names}
    functions = [lib.bpf_function_name(module, at) for at in range(lib.bpf_num_functions(module))]
    for name in (each.decode() for each in functions):
        if name in verified:
            toolchain.verify_function(program, name, verified[name])
    libraries = set(COMPILER_LIBRARY.findall(Path("/proc/self/maps").read_text()))
    return ObjectCode(
        maps={name: _map_code(program, name, inner.get(name)) for name in by_fd.values()},
        functions={name.decode(): _function_code(program, name, by_fd) for name in functions},
        compiler_files=[
            *sorted(libraries),
            str(toolchain.UAPI_HEADERS),
            __file__,
            toolchain.__file__,
        ],
    )


if __name__ == "__main__":
    try:
        json.dump([_compile(*json.load(sys.stdin)), None], sys.stdout)
    except KernelError as refusal:
        json.dump([None, [str(refusal), *getattr(refusal, "__notes__", ())]], sys.stdout)
