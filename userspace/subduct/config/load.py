"""Reads the file, lays the flags over it, and checks the whole."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from subduct.config import broker, engine
from subduct.config.block import Block, Remark
from subduct.config.node import Node
from subduct.config.parser import parse
from subduct.config.settings import Settings


class Loaded(NamedTuple):
    settings: Settings
    remarks: list[Remark]


def load(
    file: Path | None, flags: Mapping[str, Node], environment: Mapping[str, str] = os.environ
) -> Loaded:
    tree = parse(file, environment) if file else Node({}, "")
    _refuse_stray_engine_keys(tree)
    top = Block(tree, broker.KEYS, [], flags)
    settings = broker.read_settings(top)
    return Loaded(settings, list(dict.fromkeys(top.remarks)))


def _refuse_stray_engine_keys(tree: Node) -> None:
    for key, node in tree.value.items() if isinstance(tree.value, dict) else ():
        if key.lower() in engine.KEYS and not node.is_variable:
            raise node.error("this key belongs in a subduct { } block")
