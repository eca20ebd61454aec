"""Label selectors as kubectl's `--selector` takes them, such as `team=vision,tier in (a, b),!old`."""

import re
from collections.abc import Mapping
from typing import NamedTuple

_LONGEST = 1000
_KEY = r"[^\s!=(),]+"
_REQUIREMENT = re.compile(
    rf"!\s*(?P<absent>{_KEY})"
    rf"|(?P<key>{_KEY})(?:\s*(?P<sign>==?|!=)(?P<value>[^=(),]*)|\s+(?P<word>in|notin)\s*\((?P<values>[^()]+)\))?"
)
_COMMA_OUTSIDE_BRACKETS = re.compile(r",(?![^(]*\))")


class Requirement(NamedTuple):
    key: str
    operator: str  # In, NotIn, Exists or DoesNotExist
    values: tuple[str, ...] = ()

    def is_met_by(self, labels: Mapping[str, str]) -> bool:
        has = labels.get(self.key) in self.values if self.values else self.key in labels
        return has == (self.operator in ("In", "Exists"))


def parse_selector(text: str) -> list[Requirement]:
    """Raises ValueError, with a message for the user."""
    if len(text) > _LONGEST:
        raise ValueError(f"has {len(text):,} characters; the limit is {_LONGEST:,}")
    return [_parse_requirement(part.strip()) for part in _COMMA_OUTSIDE_BRACKETS.split(text)]


def _parse_requirement(text: str) -> Requirement:
    if not (match := _REQUIREMENT.fullmatch(text)):
        raise ValueError(f"{text[:60]!r} is not of the form KEY=VALUE, KEY!=VALUE, KEY in (A,B), KEY or !KEY")
    key = match["absent"] or match["key"]
    if not (operator := match["sign"] or match["word"]):
        return Requirement(key, "DoesNotExist" if match["absent"] else "Exists")
    values = tuple(each.strip() for each in (match["values"] or match["value"]).split(","))
    return Requirement(key, "NotIn" if operator in ("!=", "notin") else "In", values)
