"""A value as it was written, and where. Its type is decided by the key that reads it."""

import difflib
import re
from collections.abc import Iterable
from dataclasses import dataclass

from subduct.errors import SubductError

# With none of : = @ / and no quote, text cannot be a URL, or a password that kept its key.
_SAFE_TO_SHOW = re.compile(r"[\w.*>$+ -]{1,80}")


@dataclass(eq=False, repr=False, slots=True)
class Node:
    value: "str | list[Node] | dict[str, Node]"
    where: str
    """FILE:LINE, or a flag."""
    key: str = ""
    """Empty for a flag, and for a key that may be the tail of a password."""
    is_quoted: bool = False
    is_flag: bool = False
    is_variable: bool = False
    """Whether a $NAME refers to this entry, whose key then need not be a known one."""
    size: int = 0
    """Roughly the bytes that the value would take with its variables written out."""

    def describe(self, cause: str) -> str:
        return ": ".join(filter(None, (self.where, if_safe(self.key.strip(), ""), cause)))

    def error(self, cause: str) -> SubductError:
        return SubductError(self.describe(cause))

    def is_not(self, expected: str) -> SubductError:
        """This error repeats the value, so do not use it for a key that holds a secret."""
        if isinstance(self.value, str):
            return self.error(f"{if_safe(self.value)} is not {expected}")
        found = "a list" if isinstance(self.value, list) else "a block"
        return self.error(f"{found} is not {expected}")


def if_safe(text: str, otherwise: str = "the value") -> str:
    """The text for an error message, unless it might hold a secret."""
    return text if _SAFE_TO_SHOW.fullmatch(text) else otherwise


def suggestion(word: str, known: Iterable[str], prefix: str = "") -> str:
    """A "did you mean" to end an error message with, or nothing if no known word is close."""
    by_lower = {name.lower(): name for name in known}
    word = word[:80].lower()
    swapped = [name for name in by_lower if sorted(name) == sorted(word)]
    close = swapped or difflib.get_close_matches(word, by_lower, 1, 0.7)
    return f": did you mean {prefix}{by_lower[close[0]]}?" if close else ""
