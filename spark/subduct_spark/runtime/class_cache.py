"""Keeps Spark's classes in the JVM's own archive format, which loads in a fraction of the time.

`subduct analyze --cache-classes` makes the archive, and every later session uses it. The JVM
ignores an archive that does not match it or its jars.
"""

import hashlib
import os
import shutil
import tempfile
from pathlib import Path

import pyspark

from subduct_spark.errors import AnalysisError

_MAX_ARCHIVES = 2


def cached_archive(java: str) -> Path | None:
    """The archive of this Java and this PySpark, unless another user could have put code in it."""
    try:
        path = _archive_path(java)
        owned = (each.stat() for each in (path, path.parent))
        if all(each.st_uid == os.geteuid() and not each.st_mode & 0o022 for each in owned):
            return path
    except (OSError, RuntimeError):
        pass
    return None


def store_archive(made: Path, java: str) -> None:
    """A JVM would crash on half an archive, so it appears whole or not at all."""
    try:
        path = _archive_path(java)
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as partial:
            Path(shutil.move(made, partial)).replace(path)
        newest_first = sorted(path.parent.glob("*.jsa"), key=lambda each: -each.stat().st_mtime)
        for old in newest_first[_MAX_ARCHIVES:]:
            old.unlink()
    except (OSError, RuntimeError) as error:
        raise AnalysisError(
            f"cannot cache Spark's classes: {error}; set XDG_CACHE_HOME to a writable folder"
        ) from error
    if cached_archive(java) is None:
        raise AnalysisError(f"{path.parent} is open to other users; remove it, and try again")


def _archive_path(java: str) -> Path:
    sources = Path(java).resolve(), Path(pyspark.__file__).resolve().with_name("jars")
    identity = repr([(str(path), path.stat().st_mtime_ns) for path in sources])
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute()
    return cache / "subduct/spark" / f"{hashlib.sha256(identity.encode()).hexdigest()[:16]}.jsa"
