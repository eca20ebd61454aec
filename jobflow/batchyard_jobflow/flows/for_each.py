"""Reads a step's `forEach`: a list, or a sweep of an array, a grid or both.

Each form comes to a few axes. The step has an item for each combination of their values, and the last axis
varies fastest.
"""

import math
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from batchyard.manifests.field import INT32_MAX, Field, show
from batchyard.manifests.pod_template import check_unique_names
from batchyard_jobflow.job_templates.parameters import Unknown, read_json
from batchyard_jobflow.job_templates.references import Lookup, as_text, resolve

MAX_ITEMS = 100_000
MAX_GRID_NAMES = 50
MAX_GRID_VALUE = 4096  # characters

LIST, ARRAY = "", "arrayIndex"  # the names of the axes that are not a grid's

_RANGE = re.compile(r"\s*([0-9]{1,10})(?:-([0-9]{1,10})(?::([0-9]{1,10}))?)?\s*")
_GRID_NAME = re.compile(r"[A-Za-z_][\w-]{0,62}", re.ASCII)


class FanOut(NamedTuple):
    axes: dict[str, list[Any]]
    parallelism: int | None = None  # from an array's `%`

    @property
    def size(self) -> int:
        return math.prod(map(len, self.axes.values()))


def admit_for_each(field: Field) -> Any:
    """A grid becomes a list, since neither PostgreSQL nor Kubernetes keeps the order of a mapping."""
    if not isinstance(field.value, dict):
        return field.value
    if not (field.only("array", "grid")["array"] or field["grid"]):
        field.fail("must be a list, or a mapping with array or grid")
    sweep: dict[str, Any] = {}
    if array := field["array"]:
        sweep["array"] = str(array.value) if type(array.value) is int else array.required().text()
    if field["grid"]:
        sweep["grid"] = [{"name": name, "values": values.value} for name, values in _grid(field["grid"])]
    return sweep


def read_fan_out(step: Field, lookup: Lookup) -> FanOut:
    field = step["forEach"]
    if not isinstance(field.value, dict):
        fan_out = FanOut({LIST: _listed(field, lookup)})
    else:
        axes = {name: _grid_values(values, lookup) for name, values in _grid(field["grid"])}
        parallelism = None
        if field["array"]:
            axes[ARRAY], parallelism = _array(field["array"], lookup)
        if parallelism and step["parallelism"]:
            step["parallelism"].fail("is also given by the array's %; give one of the two")
        fan_out = FanOut(axes, parallelism)
    if fan_out.size > MAX_ITEMS:
        _refuse_size(field, fan_out.size)
    return fan_out


def item_value(names: Sequence[str], values: Sequence[Any]) -> Any:
    """What `${{ item }}` is, given one value of each axis."""
    return values[0] if names[0] in (LIST, ARRAY) else dict(zip(names, values, strict=True))


def variables_of(names: Sequence[str], index: int, value: Any, size: int) -> dict[str, str]:
    """The environment of an item's containers. The items of a list get none."""
    if not names or names[0] == LIST:
        return {}
    grid = dict(value) if names[0] != ARRAY else {}
    array = {"BATCHYARD_ARRAY_INDEX": grid.pop(ARRAY, index), "BATCHYARD_ARRAY_SIZE": size}
    return {_variable(name): as_text(each) for name, each in (array | grid).items()}


def _variable(name: str) -> str:
    """A shell cannot read a variable that has a hyphen in its name."""
    return name.replace("-", "_")


def _listed(field: Field, lookup: Lookup) -> list[Any]:
    given = resolve(field, lookup)
    if isinstance(given, Unknown):
        return [given]
    listed = read_json(given) if isinstance(given, str) else given
    if not isinstance(listed, list):
        field.fail(f"must be a list, not {show(given)}")
    return listed


def _grid(field: Field) -> list[tuple[str, Field]]:
    if isinstance(field.value, dict):
        entries = [(values.holding(name), values) for name, values in field.entries()]
    else:
        entries = [(each.only("name", "values")["name"], each["values"]) for each in field.items()]
    if field and not 0 < len(entries) <= MAX_GRID_NAMES:
        field.fail(f"has {len(entries):,} names; a grid has from 1 to {MAX_GRID_NAMES}")
    for name, values in entries:
        if not _GRID_NAME.fullmatch(text := name.required().text()):
            name.fail(f"{show(text)} is not a valid name: use up to 63 letters, digits, '_' and '-'")
        if text == ARRAY or _variable(text).startswith("BATCHYARD_"):
            name.fail(f"{text} is a name that Batchyard sets; use another")
        values.required()
    check_unique_names([name.holding(_variable(name.value)) for name, _ in entries], "grid")
    return [(name.value, values) for name, values in entries]


def _grid_values(field: Field, lookup: Lookup) -> list[Any]:
    values = _listed(field, lookup)
    if (longest := max((len(as_text(each)) for each in values), default=0)) > MAX_GRID_VALUE:
        field.fail(f"has a value of {longest:,} characters; the limit is {MAX_GRID_VALUE:,}")
    return values


def _array(field: Field, lookup: Lookup) -> tuple[list[Any], int | None]:
    """Reads Slurm's form, such as `1,5,10-50:10%4`. Returns each index once, in order, and the limit."""
    if isinstance(given := resolve(field, lookup), Unknown):
        return [int(given)], None
    listed, percent, limit = as_text(given).partition("%")
    if percent and not (re.fullmatch(r"[0-9]{1,9}", limit := limit.strip()) and int(limit)):
        field.fail(f"must have a whole number above 0 after %, not {show(limit)}")
    ranges = []
    for part in listed.split(","):
        if not (match := _RANGE.fullmatch(part)):
            field.fail(f"{show(part)} is not an index or a range; write such as 0-199%20, 1,3,5 or 0-15:4")
        first, last, stride = int(match[1]), int(match[2] or match[1]), int(match[3] or 1)
        if last < first:
            field.fail(f"the range {part.strip()} ends before it starts")
        if not stride:
            field.fail(f"the range {part.strip()} has a step of 0")
        if last > INT32_MAX:
            field.fail(f"the index {last} is above the limit of {INT32_MAX}")
        ranges.append(range(first, last + 1, stride))
    if (size := sum(map(len, ranges))) > MAX_ITEMS:
        _refuse_size(field, size)
    return sorted(set().union(*ranges)), int(limit) if percent else None


def _refuse_size(field: Field, size: int) -> None:
    field.fail(f"has {size:,} items; the limit is {MAX_ITEMS:,}")
