"""Writes YAML that reads back the same in Batchyard, and in any reader of YAML 1.1 or 1.2."""

import re
import sys
from typing import Any

import yaml

# Readers disagree on which plain words are numbers, dates or booleans, so this is wider than any of them.
_MAY_NOT_READ_AS_TEXT = re.compile(
    r"[-+._]*[0-9][-+._:, 0-9a-fotxz]*|[-+]?[._]+(?:e[-+]?[0-9]+|inf|nan)?|y|n|yes|no|on|off|true|false|null",
    re.IGNORECASE,
)
# Line breaks that only YAML 1.1 knows, and blank lines at the end, which a block would show badly.
_NEEDS_ESCAPES = re.compile(r"[\x85\u2028\u2029]|(?:\A|\n)\n\Z")


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def write_yaml(value: Any, allow_unicode: bool = True) -> str:
    return yaml.dump(value, Dumper=_Dumper, sort_keys=False, allow_unicode=allow_unicode, width=sys.maxsize)


def _represent_text(dumper: _Dumper, text: str) -> yaml.ScalarNode:
    is_quoted = _MAY_NOT_READ_AS_TEXT.fullmatch(text) or _NEEDS_ESCAPES.search(text)
    style = '"' if is_quoted else "|" if "\n" in text else None
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _represent_text)
