"""Label selectors as kubectl's `--selector` takes them, such as `team=vision,tier in (a, b),!old`."""

import re

from batchyard.manifests.field import Field, show
from batchyard.manifests.metadata import check_qualified_name, label_value
from batchyard_scheduler.model.selectors import Requirement, Term

_LONGEST = 1000
_KEY = r"[^\s!=(),]+"
_REQUIREMENT = re.compile(
    rf"!\s*(?P<absent>{_KEY})"
    rf"|(?P<key>{_KEY})(?:\s*(?P<sign>==?|!=)(?P<value>[^=(),]*)|\s+(?P<word>in|notin)\s*\((?P<values>[^()]+)\))?"
)
_COMMA_OUTSIDE_BRACKETS = re.compile(r",(?![^(]*\))")


def read_selector(field: Field) -> Term:
    if len(text := field.required().text()) > _LONGEST:
        field.fail(f"has {len(text):,} characters; the limit is {_LONGEST:,}")
    return tuple(_read_requirement(field, part.strip()) for part in _COMMA_OUTSIDE_BRACKETS.split(text))


def _read_requirement(field: Field, text: str) -> Requirement:
    if not (match := _REQUIREMENT.fullmatch(text)):
        field.fail(f"{show(text)} is not of the form KEY=VALUE, KEY!=VALUE, KEY in (A,B), KEY or !KEY")
    check_qualified_name(field, key := match["absent"] or match["key"])
    if not (operator := match["sign"] or match["word"]):
        return Requirement(key, "DoesNotExist" if match["absent"] else "Exists")
    values = (match["values"] or match["value"]).split(",")
    return Requirement(
        key,
        "NotIn" if operator in ("!=", "notin") else "In",
        tuple(label_value(field.holding(each.strip())) for each in values),
    )
