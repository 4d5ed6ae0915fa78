"""A folder of BPF source, which is the shipped one or a user's, and the one text that bcc gets."""

import codecs
import json
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from importlib import resources
from pathlib import Path

from subduct_kernel.errors import KernelError

MAIN_FILE = "subduct.c"
INCLUDE = re.compile(r'\s*#\s*include\s*"([^"]+)"(.*)')
# bcc adds a line before each function, and the compiler skips the marks inside a false #if.
NEEDS_LINE_MARK = re.compile(r".*\{\s*$|\s*#\s*(endif|else|elif)\b.*(?<!\\)$")


@dataclass(frozen=True)
class Source:
    folder: Path
    files: tuple[tuple[str, bytes], ...] = field(repr=False)
    """The contents of each .c and .h file, by its path within the folder."""

    @classmethod
    def read(cls, folder: Path, resolve: Callable[[Path], Path] = Path) -> "Source":
        """``resolve`` is given each path before it is read, and may refuse it with OSError."""
        try:
            # An editor's lock files and drafts start with a dot.
            paths = [path for path in resolve(folder).rglob("[!.]*.[ch]") if path.is_file()]
            names = sorted(str(path.relative_to(resolve(folder))) for path in paths)
            files = tuple((name, resolve(folder / name).read_bytes()) for name in names)
        except OSError as error:
            raise KernelError(f"cannot read the BPF source in {folder}: {error.strerror}") from None
        if MAIN_FILE not in names:
            raise KernelError(
                f"there is no {folder / MAIN_FILE}: `subduct copy-bpf DIR` makes a folder of source"
            )
        return cls(folder, files)

    @classmethod
    def shipped(cls) -> "Source":
        return cls.read(Path(str(resources.files("subduct_kernel.bpf"))))

    def write(self, folder: Path) -> None:
        """Makes a copy that only this user can change. It overwrites nothing."""
        for name, content in self.files:
            for parent in reversed(Path(name).parents):
                (folder / parent).mkdir(0o755, parents=True, exist_ok=True)
            (folder / name).touch(0o644, exist_ok=False)
            (folder / name).write_bytes(content)

    def lines_of(self, name: str) -> list[str]:
        """Without what editors differ in: the byte order mark, line ends and trailing spaces."""
        content = dict(self.files)[name].removeprefix(codecs.BOM_UTF8)
        return [line.rstrip().decode(errors="replace") for line in content.splitlines()]

    def text(self, main: str = MAIN_FILE) -> str:
        """Pastes the folder's headers in, since bcc rewrites map calls only in the main file.

        Marks tell the compiler, and through it the verifier, where each line came from.
        """
        if main not in dict(self.files):
            raise KernelError(
                f"there is no {self.folder / main}: take it from a new `subduct copy-bpf`"
            )
        return "\n".join(self._lines(main, ())) + "\n"

    def _lines(self, name: str, includers: tuple[str, ...]) -> Iterator[str]:
        files = dict(self.files)
        shown = json.dumps(
            os.fsencode(self.folder / name).decode(errors="replace"), ensure_ascii=False
        )
        yield f"#line 1 {shown}"
        for number, line in enumerate(self.lines_of(name), 1):
            if not (found := INCLUDE.match(line)):
                yield line
                if NEEDS_LINE_MARK.match(line):
                    yield f"#line {number + 1} {shown}"
                continue
            header = os.path.normpath(Path(name).parent / found[1])
            if header not in files:
                yield f'#error "{found[1]} is not a .h or .c file in the folder of source"'
            elif header not in (name, *includers):  # Its guard would leave it empty.
                yield from self._lines(header, (name, *includers))
            yield f"#line {number} {shown}"
            yield found[2]
