"""Which queue takes a group of external pods, and the job that is stored for it."""

from datetime import datetime
from typing import cast

from batchyard.accounts.audit import AuditedChange, audit
from batchyard.controller.adoption.external_pods import ExternalPod
from batchyard.controller.adoption.labels import SchedulingLabels
from batchyard.controller.adoption.pod_grouper import Source
from batchyard.core.errors import TooMany
from batchyard.core.ids import new_id
from batchyard.custom_resources.users import user_for
from batchyard.jobs import store
from batchyard.jobs.access import check_adopted
from batchyard.jobs.admission.labels import QUEUE_LABEL
from batchyard.jobs.lifecycle.evictions import some_of
from batchyard.jobs.lifecycle.summary import count_pods
from batchyard.jobs.models import Job
from batchyard.jobs.spec import (
    AdoptedJobSpec,
    JobSpec,
)
from batchyard.jobs.state import Event, JobState
from batchyard.jobs.submission import audited
from batchyard.jobs.waiting_limits import check_waiting_limits
from batchyard.manifests.field import Field
from batchyard.manifests.metadata import MAX_LABEL
from batchyard.queues.admission import DEFAULT_QUEUE
from batchyard.queues.scheduling import Policy, Rank
from batchyard_scheduler.model.reason import Reason

QUEUE_FULL = "QueueFull"


def take_in(
    policy: Policy,
    source: Source,
    labels: SchedulingLabels,
    external: ExternalPod,
    notes: list[str],
    now: datetime,
) -> JobState | Reason:
    """Stores the group's job, or returns why not. Needs the policy's lock. `external` is the first pod."""
    queue = labels.own_queue or labels.queue or _queue_for(policy, source.namespace)
    if isinstance(queue, Reason):
        return queue
    if closed := policy.tree.refusal(queue):
        return Reason(*closed)
    rank = _rank(policy, labels.priority_class, external, notes)
    if reason := objection(policy, queue, source.namespace, external, rank.priority):
        return reason
    user = user_for(source.namespace)
    try:
        check_waiting_limits(policy.tree, user, [queue])
    except TooMany as error:
        return Reason(QUEUE_FULL, str(error))
    spec: AdoptedJobSpec = {
        "queue": queue,
        "source": source.as_reference(),
        "minAvailable": 1,
        "preemptible": not labels.is_unpreemptible,
        "plugins": {},
        "volumes": [],
        "tasks": [],
    }
    job = JobState(
        new_id(),
        _free_name(source),
        source.namespace,
        queue,
        user.pk,
        cast(JobSpec, spec),
        rank.priority,
        now,
        rank.may_evict,
    )
    job.source, job.measured = f"{source.kind}/{source.name}", {}
    job.events.append(Event(now, "Submitted", f"by {source.kind} {source.name} to queue {queue}"))
    job.events += [Event(now, "Warning", note) for note in notes]
    count_pods(job, [], 0)
    store.insert([(job, {"annotations": {}, "digest": "", "idempotency_key": None})])
    audit(user.username, AuditedChange("submit", "Job", job.name, queue, None, audited(job)))
    return job


def objection(
    policy: Policy, queue: str, namespace: str, external: ExternalPod, job_priority: int | None = None
) -> Reason | None:
    highest = max((each for each in (job_priority, external.priority) if each is not None), default=None)
    return check_adopted(policy, queue, namespace, external.task["template"]["spec"], highest)


def _queue_for(policy: Policy, namespace: str) -> str | Reason:
    """A queue that lists the namespace comes before one that allows all."""
    takers = [each.name for each in policy.tree.top_down if not policy.tree.refusal(each.name)]
    takers = [name for name in takers if policy.rules(name).adopts_from(namespace)]
    takers = [name for name in takers if namespace in policy.rules(name).namespaces] or takers
    if not takers:
        hint = "a site admin can add it to a queue's access.namespaces"
        return Reason("NoQueue", f"no open queue allows the namespace {namespace}; {hint}")
    if len(takers) > 1 and DEFAULT_QUEUE not in takers:
        hint = f"name one with the label {QUEUE_LABEL}"
        return Reason("NoQueue", f"the queues {some_of(takers)} allow the namespace {namespace}; {hint}")
    return DEFAULT_QUEUE if DEFAULT_QUEUE in takers else takers[0]


def _rank(policy: Policy, class_name: str, external: ExternalPod, notes: list[str]) -> Rank:
    if policy.value_of(class_name) is not None:
        return policy.rank(Field(class_name))
    rank = policy.rank(Field(None)) if external.priority is None else Rank(external.priority)
    if class_name and class_name != external.task["template"]["spec"].get("priorityClassName"):
        notes.append(f"Batchyard has no PriorityClass {class_name}, so its priority is {rank.priority}")
    return rank


def _free_name(source: Source) -> str:
    name = source.name[:MAX_LABEL]
    if Job.objects.unfinished().filter(namespace=source.namespace, name=name).exists():
        return f"{name[: MAX_LABEL - 9]}-{new_id().hex[-8:]}"
    return name
