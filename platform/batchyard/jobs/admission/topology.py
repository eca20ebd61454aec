"""Our `topology`, Volcano's `networkTopology` and KAI's annotations, all read into the first."""

from typing import Any

from batchyard.manifests.field import Field
from batchyard.manifests.metadata import check_qualified_name

_KAI = "kai.scheduler/topology-{}-placement"
_KAI_SEGMENTS = "kai.scheduler/segment-size"
_MODES = ("required", "preferred")


def read_topology(spec: Field, metadata: Field) -> dict[str, Any]:
    """Of a job or a task: the fields to add to its spec."""
    own, volcanos, notes = spec["topology"], spec["networkTopology"], metadata["annotations"]
    if own and volcanos:
        volcanos.fail("cannot be given together with topology")
    if notes[_KAI_SEGMENTS]:
        notes[_KAI_SEGMENTS].warn("has no effect: give each segment a task with a topology of its own")
    if volcanos:
        return {"topology": _from_volcano(volcanos)}
    fields = {mode: own.only(*_MODES)[mode] if own else notes[_KAI.format(mode)] for mode in _MODES}
    levels = {mode: _level(field) for mode, field in fields.items() if field}
    if own and not levels:
        own.fail("needs required or preferred, each a level such as rack")
    return {"topology": levels} if levels else {}


def _from_volcano(field: Field) -> dict[str, str]:
    field.only("mode", "highestTierAllowed", "highestTierName")
    number, name = field["highestTierAllowed"], field["highestTierName"]
    if number and name.text():
        name.fail("cannot be given together with highestTierAllowed")
    if field["mode"].choice(("hard", "soft"), "hard") == "soft":
        return {"preferred": "1"}
    level = _level(name) if name.text() else str(number.integer(1))
    # Volcano takes the lowest tier that fits.
    return {"required": level} if level in ("0", "1") else {"required": level, "preferred": "1"}


def _level(field: Field) -> str:
    check_qualified_name(field, field.required().text())
    return field.text()
