"""`subduct copy-bpf`: copies the shipped BPF source, for a user to edit."""

import argparse
import shlex
from pathlib import Path

from subduct.errors import SubductError
from subduct_kernel.loader.source import Source


def copy_bpf(argv: list[str]) -> int:
    """Copy the source of the BPF programs into a new folder, to write your own."""
    parser = argparse.ArgumentParser("subduct copy-bpf", description=copy_bpf.__doc__)
    parser.add_argument("folder", type=Path, metavar="DIR", help="a new or empty folder")
    folder = parser.parse_args(argv).folder
    try:
        if folder.exists() and any(folder.iterdir()):
            raise SubductError(f"{folder} holds files already: give a new or empty folder")
        Source.shipped().write(folder)
    except OSError as error:
        raise SubductError(f"cannot write to {folder}: {error.strerror}") from None
    print(f"Edit it, and then: subduct serve --bpf-source {shlex.quote(str(folder))} ...")
    return 0
