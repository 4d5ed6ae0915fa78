"""Splits a configuration file into words. No error quotes the text, which may be secret."""

import re

from subduct.errors import SubductError

_BLANK = re.compile(r"(?:\s+|(?:#|//)[^\n]*)*+")
_REST_OF_LINE = re.compile(r"[^\S\n]*(?:(?:#|//)[^\n]*)?")
_SPACE = re.compile(r"\s*")
_KEY = re.compile(r"[^\s:=,;{}\[\]]+")
_IPV4_BEFORE_COMMENT = r"[0-9]++\.[0-9]++\.[0-9.:-]++(?=#|//)"
_BARE = re.compile(_IPV4_BEFORE_COMMENT + r"|[^ \t\n,;}\]]+")
_QUOTED = {
    '"': re.compile(r'"((?:[^"\\]+|\\.)*+)"', re.DOTALL),
    "'": re.compile(r"'([^']*+)'"),
    "(": re.compile(r"\((.*?\n)\)(?=\n|\Z)", re.DOTALL),
}
_ESCAPE = re.compile(r"(?:\\x[0-9a-fA-F]{2})+|(?:\\u[0-9a-fA-F]{4})+|\\.?", re.DOTALL)
_ESCAPED = dict(zip('tnrbf"\\/', '\t\n\r\b\f"\\/', strict=True))
_UNDECODED = re.compile("[\ud800-\udfff]")


class Scanner:
    """The position only moves forward, so each line is counted once."""

    def __init__(self, text: str, name: str, *, has_lines: bool = True) -> None:
        self._text = text.replace("\r\n", "\n").replace("\r", "\n")
        self._name, self._has_lines = name, has_lines
        self._line, self._counted_to = 1, 0
        self.position = 0
        if (nul := self._text.find("\0")) >= 0:
            self.position = nul
            raise self.error("there is a NUL byte: save the file as UTF-8 text")

    @property
    def where(self) -> str:
        self._line += self._text.count("\n", self._counted_to, self.position)
        self._counted_to = self.position
        return f"{self._name}:{self._line}" if self._has_lines else self._name

    def error(self, cause: str) -> SubductError:
        return SubductError(f"{self.where}: {cause}")

    def peek(self) -> str:
        """The next character, or nothing at the end."""
        return self._text[self.position : self.position + 1]

    def take(self, *characters: str) -> bool:
        found = self.peek() in characters
        self.position += found
        return found

    def _match(self, pattern: re.Pattern[str]) -> str:
        found = pattern.match(self._text, self.position)
        if found is None:
            return ""
        self.position = found.end()
        return found[0]

    def skip_blank(self) -> None:
        self._match(_BLANK)

    def skip_space(self) -> bool:
        """Skips no comment, since a value may start with #. Returns whether a line ended."""
        return "\n" in self._match(_SPACE)

    def skip_separator(self, *separators: str) -> bool:
        """Moves to the next item. Returns whether a separator or a line's end came before it."""
        self._match(_REST_OF_LINE)
        line_ended = self.peek() == "\n"
        self.skip_blank()
        separated = self.take(*separators)
        self.skip_blank()
        return separated or line_ended

    def key(self) -> str:
        if self.peek() in ("'", '"'):
            return self.quoted()
        if key := self._match(_KEY):
            return self.decoded(key)
        if self.peek() in ("}", "]"):
            raise self.error(f"this {self.peek()} closes nothing that is open")
        raise self.error(f"a key is missing before this {self.peek()}")

    def is_at_quote(self) -> bool:
        return self.peek() in _QUOTED

    def quoted(self) -> str:
        opener = self.peek()
        found = _QUOTED[opener].match(self._text, self.position)
        if found is None:
            closer = ") on a line of its own" if opener == "(" else opener
            raise self.error(f"the text that starts here has no closing {closer}")
        text = self.decoded(found[1])
        text = self.unescaped(text) if opener == '"' else text
        self.position = found.end()
        return text

    def bare(self) -> str:
        """Reads an unquoted value, and leaves its escapes in it."""
        text = self.decoded(self._match(_BARE))
        if "'" in text:
            raise self.error("a value with a ' in it needs double quotes")
        return text

    def decoded(self, text: str) -> str:
        if _UNDECODED.search(text):
            raise self.error("the text is not UTF-8: save it as UTF-8")
        return text

    def unescaped(self, text: str) -> str:
        text = _ESCAPE.sub(self._unescape, text)
        if "\0" in text:
            raise self.error("a value cannot hold a NUL")
        return text

    def _unescape(self, found: re.Match[str]) -> str:
        kind = found[0][1:2]
        if kind in _ESCAPED:
            return _ESCAPED[kind]
        if len(found[0]) <= 2:
            raise self.error(
                r"a backslash must start \t, \n, \r, \", \\, \xHH or \uHHHH: "
                "double it, or use single quotes"
            )
        try:
            code = bytes.fromhex(found[0].replace("\\" + kind, ""))
            return code.decode("utf-8" if kind == "x" else "utf-16-be")
        except UnicodeDecodeError:
            raise self.error(f"the \\{kind} escapes do not make a character") from None
