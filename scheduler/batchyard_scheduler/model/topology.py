from typing import NamedTuple

HOST_LABEL = "kubernetes.io/hostname"

Path = tuple[str, ...]  # the labels that tell a level's domains apart, widest first


class Level(NamedTuple):
    name: str
    label: str


DEFAULT_LEVELS = (
    Level("zone", "topology.kubernetes.io/zone"),
    Level("rack", "topology.kubernetes.io/rack"),
    Level("host", HOST_LABEL),
)


class Topology(NamedTuple):
    """How close together pods run. Each is a level's name, a node label, or the number of a Volcano tier."""

    required: str = ""
    preferred: str = ""


def path_of(level: str, levels: tuple[Level, ...]) -> Path:
    """Returns a level's labels, or none for the whole cluster.

    Volcano's tier 1 is the level above the node.
    """
    labels = tuple(each.label for each in levels)
    if level.isdigit():
        above_hosts = tuple(label for label in labels if label != HOST_LABEL)
        tier = int(level)
        return above_hosts[: max(0, len(above_hosts) + 1 - tier)] if tier else (*above_hosts, HOST_LABEL)
    depth = next((depth for depth, each in enumerate(levels, 1) if level in each), 0)
    return labels[:depth] or ((level,) if level else ())


def paths_to_try(topology: Topology, levels: tuple[Level, ...]) -> tuple[Path, ...]:
    """Returns the levels to try: the preferred one first, widening to the required one or the cluster."""
    required, preferred = (path_of(each, levels) for each in topology)
    if required[: len(preferred)] == preferred:
        return (required,)
    widest = len(required) if preferred[: len(required)] == required else 0
    return (*(preferred[:depth] for depth in range(len(preferred), widest, -1)), required)


def level_name(path: Path, levels: tuple[Level, ...]) -> str:
    return next((each.name for each in levels if each.label == path[-1]), path[-1])
