"""The part of the configuration file that says how nodes are chosen. See docs/reference/configuration.md."""

from typing import Any

from batchyard.config.extenders import read_extenders
from batchyard.manifests.field import Field
from batchyard.manifests.metadata import check_qualified_name, dns_label
from batchyard.manifests.pod_template import check_unique_names
from batchyard.manifests.quantities import check_resource_name
from batchyard_scheduler.config import Config
from batchyard_scheduler.model.topology import HOST_LABEL, Level

PLACEMENT_KEYS = ("scoring", "topologyLevels", "extenders")
_MOST_LEVELS = 16


def read_placement(root: Field) -> dict[str, Any]:
    """Fields of `Config`."""
    default, scoring = Config(), root["scoring"].only("strategy", "weights", "seed")
    for name, weight in scoring["weights"].entries():
        check_resource_name(weight, name)
    return {
        "scoring": scoring["strategy"].choice(("binpack", "spread"), default.scoring),
        "resource_weights": {
            name: weight.required().integer(high=100) for name, weight in scoring["weights"].entries()
        },
        "tie_seed": scoring["seed"].integer(default.tie_seed),
        "topology_levels": _levels(root["topologyLevels"]) or default.topology_levels,
        "extenders": read_extenders(root["extenders"]),
    }


def _levels(field: Field) -> tuple[Level, ...]:
    entries = [each.only("name", "nodeLabel") for each in field.items()]
    if field and not 1 <= len(entries) <= _MOST_LEVELS:
        field.fail(f"must have from 1 to {_MOST_LEVELS} levels")
    for entry in entries:
        if dns_label(entry["name"]).isdigit():
            entry["name"].fail("cannot be a number: numbers stand for Volcano's tiers")
        check_qualified_name(entry["nodeLabel"], entry["nodeLabel"].required().text())
        if entry["nodeLabel"].value == HOST_LABEL and entry is not entries[-1]:
            entry["nodeLabel"].fail("must be the last level: they go from the widest to the narrowest")
    check_unique_names([each["name"] for each in entries], "level")
    check_unique_names([each["nodeLabel"] for each in entries], "label")
    return tuple(Level(each["name"].value, each["nodeLabel"].value) for each in entries)
