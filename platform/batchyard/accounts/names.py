"""Names that a reader would take for one another. Stored ones may clash, so no constraint can hold this."""

import unicodedata
from collections.abc import Iterable

# By the Latin letter that they look like, as code points: in the source they could not be told from it.
_CYRILLIC_AND_GREEK = {
    "a": (0x410, 0x430, 0x391, 0x3B1), "b": (0x412, 0x392), "c": (0x421, 0x441), "d": (0x501,),
    "e": (0x415, 0x435, 0x395), "h": (0x41D, 0x4BB, 0x397), "i": (0x406, 0x456, 0x399, 0x3B9),
    "j": (0x408, 0x458, 0x3F3), "k": (0x41A, 0x39A), "l": (0x4C0, 0x4CF), "m": (0x41C, 0x39C), "n": (0x39D,),
    "o": (0x41E, 0x43E, 0x39F, 0x3BF), "p": (0x420, 0x440, 0x3A1, 0x3C1), "q": (0x51A, 0x51B),
    "s": (0x405, 0x455), "t": (0x422, 0x3A4), "u": (0x3C5,), "v": (0x3BD,), "w": (0x51C, 0x51D),
    "x": (0x425, 0x445, 0x3A7), "y": (0x423, 0x443, 0x4AE, 0x3A5), "z": (0x396,),
}  # fmt: skip
_AS_SEEN = {code: letter for letter, codes in _CYRILLIC_AND_GREEK.items() for code in codes} | {
    ord("\N{LATIN SMALL LETTER DOTLESS I}"): "i",
    ord("\N{LATIN SMALL LETTER SCRIPT G}"): "g",
    # These count as letters, and show nothing.
    ord("\N{HANGUL CHOSEONG FILLER}"): "",
    ord("\N{HANGUL JUNGSEONG FILLER}"): "",
}


def look_alike(name: str, others: Iterable[str]) -> str | None:
    """One of the others that is the name, but for case, Unicode form or letters of another alphabet."""
    forms = _forms(name)
    return next((each for each in others if forms & _forms(each)), None)


def _forms(name: str) -> set[str]:
    """Two, since a capital can look like another letter than its small form does."""
    plain = " ".join(unicodedata.normalize("NFKC", name).split())
    return {plain.casefold(), plain.translate(_AS_SEEN).casefold()}
