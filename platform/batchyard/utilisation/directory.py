"""Telling which node a series is about."""

from collections.abc import Iterable, Mapping, Sequence

from batchyard.cluster.interface import Object
from batchyard_scheduler.model.topology import HOST_LABEL


class Directory:
    def __init__(self, nodes: Iterable[Object], addresses: Mapping[str, Sequence[str]]) -> None:
        """`nodes` are their metadata, and `addresses` go by a node's uid."""
        self._names: set[str] = set()
        self._aliases: dict[str, str | None] = {}  # None where several nodes share one
        for node in nodes:
            name = node["name"]
            self._names.add(name)
            host = str((node.get("labels") or {}).get(HOST_LABEL, name))
            for alias in {_short(name), host.lower(), *map(str.lower, addresses.get(node["uid"], ()))}:
                self._aliases[alias] = None if alias in self._aliases else name

    def node_of(self, series: Mapping[str, str], labels: Sequence[str]) -> str | None:
        """By the first of `labels` that names one."""
        for label in labels:
            if value := series.get(label):
                host = _without_port(value.lower())
                for name in (host, self._aliases.get(host), _short(host)):
                    if name in self._names:
                        return name
        return None


def _without_port(address: str) -> str:
    if address.startswith("["):
        return address[1:].partition("]")[0]
    return address.partition(":")[0] if address.count(":") == 1 else address


def _short(host: str) -> str:
    is_address = host.rpartition(".")[2].isdigit()
    return host if is_address else host.partition(".")[0]
