"""Opens the files and environment variables of one configuration, and bounds their size."""

import contextlib
import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from subduct.config.syntax.scanner import Scanner
from subduct.errors import SubductError, cause_of
from subduct.trusted_paths import trusted

MAX_BYTES = 8 << 20
MAX_FILES = 1000
MAX_CHAINED = 16
MAX_EXPANDED_BYTES = 32 << 20


class Sources:
    def __init__(self, environment: Mapping[str, str]) -> None:
        self.environment = environment
        self._bytes_left, self._expansion_left = MAX_BYTES, MAX_EXPANDED_BYTES
        self._files_left = MAX_FILES
        self._open: dict[object, str] = {}

    @contextlib.contextmanager
    def file(self, path: Path, included_at: str = "") -> Iterator[Scanner]:
        name = str(path) if str(path).isprintable() else ascii(str(path))
        failure = f"{included_at}: cannot include {name}" if included_at else f"cannot read {name}"
        self._files_left -= 1
        if self._files_left < 0:
            raise SubductError(f"{failure}: a configuration may read {MAX_FILES:,} files")
        try:
            if included_at and path.exists() and not path.is_file():
                raise SubductError(f"{failure}: it is not a regular file")  # A pipe would block.
            with trusted(path).open("rb") as file:
                status = os.fstat(file.fileno())
                data = file.read(self._bytes_left + 1)
        except OSError as error:
            raise SubductError(f"{failure}: {cause_of(error)}") from None
        except UnicodeEncodeError:
            raise SubductError(f"{failure}: the name needs a UTF-8 locale") from None
        with self._within((status.st_dev, status.st_ino), name, included_at):
            self._bytes_left -= len(data)
            if self._bytes_left < 0:
                raise SubductError(f"{failure}: the files may hold {MAX_BYTES >> 20} MiB in all")
            # Other encodings do no harm in comments, so the scanner judges word by word.
            yield Scanner(data.decode("utf-8-sig", "surrogateescape"), name)

    @contextlib.contextmanager
    def variable(self, name: str, used_at: str) -> Iterator[Scanner]:
        text = self.environment[name]
        self.count_expansion(len(text) + 64, used_at)
        with self._within(name, f"${name}", used_at):
            yield Scanner(text.strip(), f"{used_at}: in ${name}", has_lines=False)

    def count_expansion(self, size: int, where: str) -> None:
        self._expansion_left -= size
        if self._expansion_left < 0:
            raise SubductError(f"{where}: variables expand to over {MAX_EXPANDED_BYTES >> 20} MiB")

    @contextlib.contextmanager
    def _within(self, identity: object, name: str, where: str) -> Iterator[None]:
        if identity in self._open:
            cycle = list(self._open.values())[list(self._open).index(identity) :]
            raise SubductError(f"{where}: this makes a cycle: {' -> '.join([*cycle, name])}")
        if len(self._open) > MAX_CHAINED:
            raise SubductError(
                f"{where}: includes and environment variables may be {MAX_CHAINED} deep"
            )
        self._open[identity] = name
        try:
            yield
        finally:
            del self._open[identity]


def included_path(including: Path, name: str) -> Path:
    # nats-server looks for an absolute path, too, under the including file's folder.
    beside = Path(os.path.normpath(f"{including.parent}/{name}"))
    return Path(name) if name.startswith("/") and not os.path.lexists(beside) else beside
