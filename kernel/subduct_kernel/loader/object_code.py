"""What bcc makes of a source, as plain data, and the maps and programs that are made from that."""

import ctypes
import struct
from collections.abc import Mapping
from typing import Any, TypedDict

from subduct_kernel.loader.libbpf import INSTRUCTION_BYTES, Map, MapSpec, load_program

IMMEDIATE_AT = 4  # in an instruction

Layout = int | list[Any] | dict[str, Any]
"""A C type: an integer's size, an array's length and layout, or a struct's fields' layouts."""


class MapCode(TypedDict):
    spec: list[int]
    inner: str | None  # for a map of maps, the one that its values are like
    value: Layout


class FunctionCode(TypedDict):
    instructions: str  # in hexadecimal
    maps: list[tuple[int, str]]  # the index of each instruction that needs a map's descriptor


class ObjectCode(TypedDict):
    maps: dict[str, MapCode]
    functions: dict[str, FunctionCode]
    compiler_files: list[str]  # If one of these changes, so may the code.


def layout_of(c_type: Any) -> Layout:
    if issubclass(c_type, ctypes.Array):
        return [c_type._length_, layout_of(c_type._type_)]
    if issubclass(c_type, ctypes.Structure):
        return {name: layout_of(field) for name, field, *_ in c_type._fields_}
    return ctypes.sizeof(c_type)


def c_type_of(layout: Layout) -> Any:
    if isinstance(layout, int):
        return getattr(ctypes, f"c_uint{8 * layout}")
    if isinstance(layout, list):
        return c_type_of(layout[1]) * layout[0]
    fields = [(name, c_type_of(field)) for name, field in layout.items()]
    return type("Struct", (ctypes.Structure,), {"_fields_": fields})


def create_maps(code: ObjectCode, shared: Mapping[str, Map] | None = None) -> dict[str, Map]:
    """A map of another compilation that has the same name is used in place of a new one."""
    maps = dict(shared or {})
    for name, each in sorted(code["maps"].items(), key=lambda item: bool(item[1]["inner"])):
        if name not in maps:
            maps[name] = Map(name, MapSpec(*each["spec"]), maps.get(each["inner"] or ""))
    return maps


def load_function(
    code: ObjectCode, maps: Mapping[str, Map], name: str, program_type: int, flags: int = 0
) -> int:
    instructions = bytearray.fromhex(code["functions"][name]["instructions"])
    for index, wanted in code["functions"][name]["maps"]:
        at = index * INSTRUCTION_BYTES + IMMEDIATE_AT
        struct.pack_into("i", instructions, at, maps[wanted].fd)
    return load_program(name, bytes(instructions), program_type, flags)
