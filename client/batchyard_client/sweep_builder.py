"""Turns a job's manifest into a sweep's: a flow with one step, which runs that job for each item."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from batchyard_client.errors import Invalid, Problem

_COMMA = re.compile(r"(?<!\\),")


def sweep_manifest(
    job: Mapping[str, Any],
    *,
    array: str | range | None = None,
    grid: Mapping[str, Iterable[Any]] | None = None,
    parallelism: int | None = None,
) -> dict[str, Any]:
    """`array` is as in Slurm, such as `0-199%20`. `grid` has each parameter's values, which are only data.

    With both, each point of the grid runs once for each index.
    """
    spec = dict(job["spec"])
    for_each: dict[str, Any] = {}
    if isinstance(array, range):
        array = f"{array[0]}-{array[-1]}:{array.step}" if array else ""
    if array is not None:
        for_each["array"] = array
    if grid:
        _check_variables(spec, grid)
        for_each["grid"] = [{"name": name, "values": _as_data(name, each)} for name, each in grid.items()]
    step = {"name": "main", "forEach": for_each, "parallelism": parallelism, "job": spec}
    flow: dict[str, Any] = {"steps": [{key: each for key, each in step.items() if each is not None}]}
    for key in ("after", "suspend"):  # the sweep waits as a whole
        if key in spec:
            flow[key] = spec.pop(key)
    return {
        "apiVersion": "batchyard.io/v1",
        "kind": "JobFlow",
        "metadata": dict(job["metadata"]),
        "spec": flow,
    }


def read_grid(pairs: Iterable[tuple[str, str]]) -> dict[str, list[str]]:
    """Splits each name's text at its commas. `\\,` is a comma within a value."""
    grid: dict[str, list[str]] = {}
    for name, text in pairs:
        if name in grid:
            raise Invalid(Problem(f"{name} is given twice; put all its values in one list", field="grid"))
        if not text:  # as when a script's variable is unset
            raise Invalid(Problem(f"{name} has no values", field="grid"))
        grid[name] = [each.replace("\\,", ",") for each in _COMMA.split(text)]
    return grid


def _as_data(name: str, values: Iterable[Any]) -> list[Any]:
    if isinstance(values, str):
        raise TypeError(f"the grid's {name} takes a list, not one string")
    return [each.replace("${{", "$${{") if isinstance(each, str) else each for each in values]


def _check_variables(spec: Mapping[str, Any], grid: Mapping[str, Any]) -> None:
    """A container's own variable would hide the grid's, and every point would run with the same value."""
    names = {name.replace("-", "_") for name in grid}
    for task in spec.get("tasks", ()):
        for container in task["template"]["spec"]["containers"]:
            for each in container.get("env") or ():
                if each["name"] in names and "${{" not in each.get("value", ""):
                    raise Invalid(Problem(f"{each['name']} is also set as a variable", field="grid"))
