"""Reads the file, lays the flags over it, and checks the whole."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from subduct.config.keys import subduct_block, top_level
from subduct.config.settings import Settings
from subduct.config.syntax.block import Block, ConfigWarning
from subduct.config.syntax.node import Node
from subduct.config.syntax.parser import parse


class Loaded(NamedTuple):
    settings: Settings
    warnings: list[ConfigWarning]


def load(
    file: Path | None, flags: Mapping[str, Node], environment: Mapping[str, str] = os.environ
) -> Loaded:
    tree = parse(file, environment) if file else Node({}, "")
    _refuse_misplaced_subduct_keys(tree)
    top = Block(tree, top_level.KEYS, [], flags)
    settings = top_level.read_settings(top)
    return Loaded(settings, list(dict.fromkeys(top.warnings)))


def _refuse_misplaced_subduct_keys(tree: Node) -> None:
    for key, node in tree.value.items() if isinstance(tree.value, dict) else ():
        if key.lower() in subduct_block.KEYS and not node.is_variable:
            raise node.error("this key belongs in a subduct { } block")
