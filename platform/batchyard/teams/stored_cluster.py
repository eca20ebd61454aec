"""The cluster as the database has it, for checks that run inside an edit and so cannot ask the scheduler."""

from collections.abc import Iterator
from typing import Any

from django.conf import settings
from django.db.models import QuerySet

from batchyard.cluster.pod_spec import grace_seconds
from batchyard.config.file import load_configuration
from batchyard.jobs import models
from batchyard.jobs.devices import uses_of
from batchyard.queues.policy import cluster_total
from batchyard.reports.models import Node as StoredNode
from batchyard_scheduler.cache.live import Cache
from batchyard_scheduler.cache.snapshot import Snapshot
from batchyard_scheduler.model.job import Job, Pod, Task
from batchyard_scheduler.model.node import Node, Taint
from batchyard_scheduler.model.queue import QueueTree
from batchyard_scheduler.model.shape import PodShape
from batchyard_scheduler.queueing.queue import SchedulingQueue


def stored_cluster(tree: QueueTree) -> Snapshot | None:
    """The nodes, others' pods and our jobs that are not preemptible. None until a scheduler has run."""
    if cluster_total() is None:
        return None
    cache = Cache(SchedulingQueue())
    cache.state.model_label = load_configuration(settings.CONFIG_FILE).scheduler.gpu_model_label
    cache.set_queues(tree.given)
    for row in StoredNode.objects.all():
        taints = tuple(Taint(**each) for each in row.taints)
        cache.set_node(Node(row.id, row.allocatable, row.labels, taints, ready=row.state == "Ready"))
        cache.set_other_pod(Pod(row.id, row.id, row.others))
    for job, pods in _jobs_of(placed_pods().filter(job__spec__preemptible=False, dismissed_at=None)):
        cache.set_job(job, pods)
    return cache.state


def placed_pods() -> QuerySet[models.Pod]:
    return models.Pod.objects.filter(gone=False, finished_at=None).exclude(node="")


def _jobs_of(rows: QuerySet[models.Pod]) -> Iterator[tuple[Job, list[Pod]]]:
    pods: dict[Any, list[Pod]] = {}
    for key, job_id, node, request, devices in rows.values_list("id", "job", "node", "request", "devices"):
        pods.setdefault(job_id, []).append(
            Pod(str(key), node, request, str(job_id), devices=uses_of(devices))
        )
    for row in models.Job.objects.filter(id__in=rows.values("job")).only(
        "name", "queue", "spec", "running_since"
    ):
        own = pods.get(row.id, [])
        yield (
            Job(
                str(row.id),
                row.name,
                row.queue,
                (Task("", PodShape({}), len(own), len(own)),),
                len(own),
                time_limit=row.spec.get("activeDeadlineSeconds"),
                preemptible=False,
                running_since=row.running_since.timestamp() if row.running_since else None,
                grace_seconds=max(grace_seconds(task["template"]["spec"]) for task in row.spec["tasks"]),
            ),
            own,
        )
