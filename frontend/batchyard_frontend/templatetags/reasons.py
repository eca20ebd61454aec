"""Splits the scheduler's reason for waiting into the points that `parts/reason.html` lists."""

import re
from typing import NamedTuple

from django import template

register = template.Library()

_OUTSIDE_BRACKETS = r"(?![^()]*\))"
_BETWEEN_POINTS = re.compile(f"; {_OUTSIDE_BRACKETS}")
_BETWEEN_CAUSES = re.compile(rf", (?=\d+ ){_OUTSIDE_BRACKETS}")
_NODES = re.compile(r"(.*?\d+ of \d+ nodes fit): (.+)", re.DOTALL)
# A remark on the whole reason, which would otherwise seem to be about its last cause.
_REMARK = re.compile(r" \(((?:it would|it may|no other job) [^()]*)\)")


class Point(NamedTuple):
    text: str
    causes: list[str]  # for which nodes refuse the job, if there are several


@register.filter
def points(reason: str) -> list[Point]:
    return [_point(each) for each in _BETWEEN_POINTS.split(_REMARK.sub(r"; \1", reason)) if each]


def _point(text: str) -> Point:
    nodes = _NODES.fullmatch(text)
    if nodes and len(causes := _BETWEEN_CAUSES.split(nodes[2])) > 1:
        return Point(nodes[1], causes)
    return Point(text, [])
