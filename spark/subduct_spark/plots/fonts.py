"""A copy of Matplotlib's default font with only its Latin letters, for PDF files.

Each PDF embeds the glyphs that it uses. To pick them from the whole font takes longer than to draw.
"""

import functools
import os
from pathlib import Path

import matplotlib
from fontTools import subset
from matplotlib.font_manager import FontEntry, findfont, fontManager

_WHOLE, _LATIN = "DejaVu Sans", "DejaVu Sans Latin"
_CHARACTERS = {*map(chr, range(0x100)), "\N{MINUS SIGN}"}


def font_settings(text: str) -> dict[str, list[str]]:
    """Settings that choose the copy, if it has all of this text and the user chose no font."""
    is_default = matplotlib.rcParams["font.sans-serif"][:1] == [_WHOLE]
    if is_default and set(text) <= _CHARACTERS and _add_latin_font():
        return {"font.sans-serif": [_LATIN]}
    return {}


@functools.cache
def _add_latin_font() -> bool:
    """The file lies beside Matplotlib's own list of fonts. Without it, drawing is only slower."""
    path = Path(matplotlib.get_cachedir(), f"subduct-latin-{matplotlib.__version__}.ttf")
    partial = path.with_suffix(f".{os.getpid()}")
    try:
        if not path.exists():
            options = subset.Options(legacy_kern=True, glyph_names=True, name_IDs=["*"])
            options.drop_tables += ["GSUB", "GPOS", "GDEF", "MATH", "FFTM"]
            subsetter = subset.Subsetter(options)
            subsetter.populate(unicodes=map(ord, _CHARACTERS))
            with subset.load_font(str(findfont(_WHOLE)), options) as font:
                subsetter.subset(font)
                font.save(partial)
            partial.replace(path)
    except OSError:
        return False
    fontManager.ttflist.append(FontEntry(str(path), name=_LATIN, size="scalable"))
    return True
