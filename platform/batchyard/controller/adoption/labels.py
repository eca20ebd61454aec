"""What the labels and annotations of a pod, an owner or a PodGroup ask for."""

from collections.abc import Iterable
from typing import NamedTuple

from batchyard.jobs.admission.labels import FOREIGN_QUEUE_KEYS, QUEUE_LABEL, is_marked_unpreemptible
from batchyard.jobs.admission.topology import read_topology
from batchyard.jobs.spec import TopologySpec
from batchyard.manifests.field import Field


class SchedulingLabels(NamedTuple):
    """Whatever is empty was not asked for."""

    own_queue: str = ""  # by our label, which counts before any other way of naming one
    queue: str = ""
    priority_class: str = ""
    topology: TopologySpec = {}
    is_unpreemptible: bool = False

    def before(self, other: "SchedulingLabels") -> "SchedulingLabels":
        return SchedulingLabels._make(mine or theirs for mine, theirs in zip(self, other, strict=True))


def first_label(metadata: Field, keys: Iterable[str]) -> str:
    """The first of these that is there as a label or an annotation."""
    found = (metadata[group][key].text() for key in keys for group in ("labels", "annotations"))
    return next(filter(None, found), "")


def read_labels(metadata: Field) -> SchedulingLabels:
    return SchedulingLabels(
        first_label(metadata, [QUEUE_LABEL]),
        first_label(metadata, FOREIGN_QUEUE_KEYS),
        metadata["labels"]["priorityClassName"].text(),  # KAI's way
        read_topology(Field({}), metadata),
        is_marked_unpreemptible([metadata]),
    )
