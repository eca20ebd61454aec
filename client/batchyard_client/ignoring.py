"""Decides which files of a folder are left out of its code snapshot, by git's rules."""

import codecs
import re
from contextlib import suppress
from pathlib import Path

from pathspec import PathSpec, Pattern
from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern

_FILES = (".gitignore", ".batchyardignore")  # a later one overrules an earlier
_TRAILING_SPACES = re.compile(r"(?<!\\) +$")
# To pathspec, a pattern that matches a folder matches all that is in it. To git it does not: an excluded
# folder is just never entered. A last part that no file has makes a pattern match only the entry itself.
_FOLDER, _FILE, _EITHER = "/\1d", "/\1f", "/\1?"


class IgnoreRules:
    """The rules of a folder, of those inside it, and of those above it in its git repository."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._top = next((each for each in (root, *root.parents) if (each / ".git").exists()), root)
        self._rules: dict[Path, list[tuple[Path, PathSpec[Pattern]]]] = {}  # by folder, the nearest first

    def leave_out(self, path: Path, is_folder: bool) -> bool:
        """The answer holds if no folder between the root and the path is left out."""
        if path == self._root:
            return False
        if path.name == ".git":
            return True
        for folder, rules in self._rules_in(path.parent):
            name = path.relative_to(folder).as_posix() + (_FOLDER if is_folder else _FILE)
            if (is_matched := rules.check_file(name).include) is not None:
                return is_matched
        return False

    def _rules_in(self, folder: Path) -> list[tuple[Path, PathSpec[Pattern]]]:
        if folder not in self._rules:
            is_top = folder == self._top
            files = [folder / name for name in (*[".git/info/exclude"] * is_top, *_FILES)]
            patterns = [each for file in files if file.is_file() for each in _patterns(file)]
            above = [] if is_top else self._rules_in(folder.parent)
            self._rules[folder] = [(folder, PathSpec(patterns)), *above] if patterns else above
        return self._rules[folder]


def _patterns(file: Path) -> list[Pattern]:
    data = file.read_bytes()
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = data.decode("utf-16", "replace") if is_wide else data.decode("utf-8-sig", "surrogateescape")
    patterns: list[Pattern] = []
    for line in re.split(r"\r\n?|\n", text):
        line = _TRAILING_SPACES.sub("", line)
        body = line.removeprefix("!").removesuffix("/")
        if not body or line.startswith("#"):
            continue
        if "/" not in body:
            body = f"**/{body}"
        if body.endswith("/**"):
            body += "/*"
        with suppress(ValueError):  # git too passes over a pattern that is not valid
            sign, last = "!" * line.startswith("!"), _FOLDER if line.endswith("/") else _EITHER
            patterns.append(GitIgnoreSpecPattern(f"{sign}/{body.removeprefix('/')}{last}"))
    return patterns
