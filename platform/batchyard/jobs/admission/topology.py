"""Our `topology`, Volcano's `networkTopology` and KAI's annotations, all read into the first."""

from typing import Final

from batchyard.jobs.spec import TopologySpec
from batchyard.manifests.field import Field
from batchyard.manifests.metadata import check_qualified_name

_KAI = "kai.scheduler/topology-{}-placement"
_KAI_SEGMENTS = "kai.scheduler/segment-size"
_MODES: Final = ("required", "preferred")


def read_topology(spec: Field, metadata: Field) -> TopologySpec:
    """The topology of a job or a task. Empty if none is asked for."""
    own, volcanos, notes = spec["topology"], spec["networkTopology"], metadata["annotations"]
    if own and volcanos:
        volcanos.fail("cannot be given together with topology")
    if notes[_KAI_SEGMENTS]:
        notes[_KAI_SEGMENTS].warn("has no effect: give each segment a task with a topology of its own")
    if volcanos:
        return _from_volcano(volcanos)
    levels: TopologySpec = {}
    for mode in _MODES:
        if field := own.only(*_MODES)[mode] if own else notes[_KAI.format(mode)]:
            levels[mode] = _level(field)
    if own and not levels:
        own.fail("needs required or preferred, each a level such as rack")
    return levels


def _from_volcano(field: Field) -> TopologySpec:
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
