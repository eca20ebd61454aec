from typing import NamedTuple

HOST_LABEL = "kubernetes.io/hostname"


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
