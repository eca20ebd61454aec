"""Labels and annotations that ask something of a scheduler: ours, Volcano's, KAI's or Kueue's.

Each of those on a job or its pod templates is acted on, or earns a warning.
"""

from collections.abc import Collection, Iterable, Iterator

from batchyard.manifests.field import Field
from batchyard.manifests.gpu_shares import KAI_KEYS
from batchyard.queues.admission import DEFAULT_QUEUE, queue_name

QUEUE_LABEL = "batchyard.io/queue"
FOREIGN_QUEUE_KEYS = ("scheduling.volcano.sh/queue-name", "kai.scheduler/queue")
UNPREEMPTIBLE = (("volcano.sh/preemptable", "false"), ("kai.scheduler/preemptibility", "non-preemptible"))
_NOT_ACTED_ON = {
    **dict.fromkeys(
        ("batchyard.io/min-available", "scheduling.volcano.sh/group-min-member"), "set spec.minAvailable"
    ),
    **dict.fromkeys(
        ("scheduling.k8s.io/group-name", "pod-group-name", "scheduling.x-k8s.io/pod-group"),
        "the job is its own gang",
    ),
    **dict.fromkeys(
        ("priorityClassName", "kueue.x-k8s.io/priority-class"), "set spec.priorityClassName"
    ),
    "volcano.sh/numa-topology-policy": "set the task's topologyPolicy",
    "volcano.sh/cooldown-time": "set the queue's minRuntime",
    **dict.fromkeys(
        (
            "sla-waiting-time", "volcano.sh/sla-waiting-time", "volcano.sh/revocable-zone",
            "volcano.sh/jdb-min-available", "volcano.sh/jdb-max-unavailable", "volcano.sh/task-priority",
            "volcano.sh/task-topology-affinity", "volcano.sh/task-topology-anti-affinity",
            "volcano.sh/task-topology-task-order", "volcano.sh/vgpu-mode", "kai.scheduler/subgroup-name",
        ),
        "Batchyard does not act on it",
    ),
}  # fmt: skip


def labels_in(places: Iterable[Field], keys: Collection[str]) -> Iterator[Field]:
    """The labels and annotations with these keys that are set. Each place is a `metadata`."""
    for metadata in filter(None, places):
        for group in filter(None, (metadata["labels"], metadata["annotations"])):
            yield from (label for key, label in group.entries() if key in keys and label.text())


def read_queue(written: Field, places: list[Field]) -> str:
    """`spec.queue`, or else the first label or annotation that names one."""
    labels = list(labels_in(places, (QUEUE_LABEL, *FOREIGN_QUEUE_KEYS)))
    queue = queue_name(written if written.text() or not labels else labels[0], DEFAULT_QUEUE)
    for label in labels:
        if label.text() != queue:
            label.warn(f"has no effect: the job's queue is {queue}")
    return queue


def is_marked_unpreemptible(places: list[Field]) -> bool:
    return any(
        each.text().lower() == value for key, value in UNPREEMPTIBLE for each in labels_in(places, [key])
    )


def warn_of_others(places: list[Field]) -> None:
    """The first place is the job's own."""
    for label in labels_in(places, KAI_KEYS):
        if label.path[-2] == "labels" or label.path[:-2] == places[0].path:
            label.warn("has no effect: it must be an annotation of a pod template")
    for label in labels_in(places, _NOT_ACTED_ON):
        label.warn(f"has no effect: {_NOT_ACTED_ON[str(label.path[-1])]}")
