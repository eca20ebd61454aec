"""JSON, held to the same limits as YAML."""

import json
import math
import re
from typing import Any

from batchyard.core.errors import Invalid, Problem
from batchyard.manifests.limits import MAX_DEPTH, MAX_VALUES, TOO_DEEP, too_many_values
from batchyard.manifests.yaml_values import Path, describe_path, storable

_SPACE = re.compile(r"\s*")
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")


class _Pairs(list[tuple[str, Any]]):
    pass


_DECODER = json.JSONDecoder(object_pairs_hook=_Pairs)


def load_json(text: str, source: str, scale: int = 1) -> list[Any]:
    """Reads one value, or several in a row as `jq` prints them. Raises JSONDecodeError for other text."""
    values: list[Any] = []
    position = 0
    while (space := _SPACE.match(text, position)) and space.end() < len(text):
        try:
            value, position = _DECODER.raw_decode(text, space.end())
        except RecursionError:
            raise Invalid(Problem(TOO_DEEP, source)) from None
        except json.JSONDecodeError:
            raise
        except ValueError:
            raise Invalid(Problem("holds a number with too many digits", source)) from None
        values.append(value)
    if len(text) > MAX_VALUES * scale and _count(values) > MAX_VALUES * scale:
        raise too_many_values(source, scale)
    return [_checked(value, (), source) for value in values]


def _count(level: list[Any]) -> int:
    """The values of this level of nesting, and of all below it."""
    total = 0
    while level:
        total += len(level)
        members = [value for each in level if type(each) is _Pairs for _, value in each]
        level = members + [value for each in level if type(each) is list for value in each]
    return total


def _checked(value: Any, path: Path, source: str) -> Any:
    def refusal(message: str, at: Path = path) -> Invalid:
        return Invalid(Problem(message, source, field=describe_path(at)))

    if len(path) > MAX_DEPTH:
        raise refusal(TOO_DEEP, path[:4])
    if isinstance(value, str):
        if _UNSTORABLE.search(value):
            raise refusal("holds a NUL character or half a surrogate pair")
    elif isinstance(value, _Pairs):
        mapping = {}
        for key, item in value:
            if _checked(key, path, source) in mapping:
                raise refusal("is given twice", (*path, key))
            mapping[key] = _checked(item, (*path, key), source)
        return mapping
    elif isinstance(value, list):
        return [_checked(item, (*path, index), source) for index, item in enumerate(value)]
    elif isinstance(value, float) and not math.isfinite(value):
        raise refusal("is not a finite number")
    elif isinstance(value, int):
        if abs(value) >= 10**300:
            raise refusal("is a number with too many digits")
        return storable(value)
    return value
