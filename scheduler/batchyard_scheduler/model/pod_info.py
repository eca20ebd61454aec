from collections.abc import Hashable, Iterator, Mapping
from typing import Any, NamedTuple

from batchyard_scheduler.model.cluster_objects import ClusterObjects
from batchyard_scheduler.model.neighbours import HostPort, PodTerm, host_ports, pod_terms
from batchyard_scheduler.model.selectors import anchor_of, selects
from batchyard_scheduler.model.volumes import PodVolume, pod_volumes


class PodInfo(NamedTuple):
    """The parts of a pod that matter to other pods' constraints."""

    namespace: str = ""
    labels: Mapping[str, str] = {}
    terms: tuple[PodTerm, ...] = ()  # with `PodTerm.of_pod` already applied
    ports: tuple[HostPort, ...] = ()
    volumes: tuple[PodVolume, ...] = ()
    is_terminating: bool = False

    @classmethod
    def from_manifest(cls, pod: Mapping[str, Any]) -> "PodInfo":
        metadata, spec = pod["metadata"], pod["spec"]
        namespace, labels = metadata.get("namespace", ""), metadata.get("labels") or {}
        terms = tuple(term.of_pod(namespace, labels) for term in pod_terms(spec))
        volumes = pod_volumes(spec, metadata.get("name", ""))
        return cls(
            namespace, labels, terms, tuple(host_ports(spec)), volumes, "deletionTimestamp" in metadata
        )

    def meets(self, term: PodTerm, cluster_objects: ClusterObjects) -> bool:
        return selects(term.selector, self.labels) and (
            self.namespace in term.namespaces
            or selects(term.namespace_selector, cluster_objects.labels_of(self.namespace))
        )

    def tags(self) -> Iterator[Hashable]:
        """Yields the keys under which `PodIndex` lists the pod."""
        for term in self.terms:
            yield "terms"
            if anchor := anchor_of(term.selector or ()):
                yield from (("term", anchor.key, value) for value in anchor.values)
            else:
                yield "loose term"
        for port in self.ports:
            yield "port", port.port
        for volume in self.volumes:
            yield from volume.tags(self.namespace)
