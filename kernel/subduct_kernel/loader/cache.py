"""Keeps compiled programs, so that only a host's first start waits for the compiler.

A file is gzipped JSON, whose checksum shows any damage. Its name is a hash of the format's version,
the source, the flags and the kernel. It lists the compiler's files, and is stale if one changes.
"""

import contextlib
import gzip
import hashlib
import json
import logging
import os
import tempfile
import zlib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from subduct_kernel.loader.compiler import compile_in_child
from subduct_kernel.loader.object_code import ObjectCode
from subduct_kernel.loader.toolchain import find_bcc

log = logging.getLogger("subduct.kernel")

FORMAT_VERSION = 1
DEFAULT_FOLDER = "/var/cache/subduct"
MAX_FILES = 64
SUFFIX = ".json.gz"


def cache_folder() -> Path:
    return Path(os.environ.get("SUBDUCT_CACHE") or DEFAULT_FOLDER)


class Cache:
    def __init__(self, resolve: Callable[[Path], Path]) -> None:
        """``resolve`` raises OSError for a path that another user controls."""
        self._folder = cache_folder()
        self._resolve = resolve

    def compile(self, text: str, flags: Sequence[str], verified: Mapping[str, int]) -> ObjectCode:
        host = os.uname()
        key = (
            FORMAT_VERSION,
            text,
            flags,
            find_bcc().origin,
            host.release,
            host.version,
            host.machine,
        )
        name = hashlib.sha256(json.dumps(key).encode()).hexdigest() + SUFFIX
        with contextlib.suppress(OSError, EOFError, zlib.error, ValueError, LookupError, TypeError):
            stored = json.loads(gzip.decompress(self._resolve(self._folder / name).read_bytes()))
            code: ObjectCode = stored["code"]
            if stored["compiler"] == _identify_compiler(code):
                return code
        code = compile_in_child(text, flags, verified)
        try:
            self._store(name, code)
        except OSError as error:
            cause = f"{self._folder}: {error.strerror}"
            log.warning(
                "Each start will compile the BPF programs, for lack of a cache in %s", cause
            )
        return code

    def _store(self, name: str, code: ObjectCode) -> None:
        if not self._folder.exists():
            (self._resolve(self._folder.parent) / self._folder.name).mkdir(0o700, exist_ok=True)
        folder = self._resolve(self._folder)
        stored = {"compiler": _identify_compiler(code), "code": code}
        with tempfile.TemporaryDirectory(dir=folder) as drafts:
            draft = Path(drafts, name)
            draft.touch(0o600)
            draft.write_bytes(gzip.compress(json.dumps(stored).encode()))
            draft.replace(folder / name)
        with contextlib.suppress(FileNotFoundError):  # Another broker is doing the same.
            files = folder.glob("[0-9a-f]" * 64 + SUFFIX)
            for old in sorted(files, key=lambda each: each.stat().st_mtime)[:-MAX_FILES]:
                old.unlink()


def _identify_compiler(code: ObjectCode) -> list[list[int]]:
    statuses = (Path(each).stat() for each in code["compiler_files"])
    return [[each.st_size, each.st_mtime_ns] for each in statuses]
