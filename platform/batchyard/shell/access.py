"""Who may enter a job, which of its containers they get, and the record of it."""

from datetime import timedelta
from typing import Any, NamedTuple

from django.utils import timezone

from batchyard.accounts.audit import AuditedChange, audit
from batchyard.accounts.models import AuditEntry, User
from batchyard.cluster.interface import PodRef
from batchyard.cluster.pod_spec import all_containers
from batchyard.core.errors import Conflict, Forbidden, NotFound
from batchyard.jobs.access import check_permitted
from batchyard.jobs.models import Job, Pod
from batchyard.jobs.pods.manifest import pod_name
from batchyard.jobs.state import PodPhase
from batchyard.manifests.field import Field, nearest
from batchyard.manifests.kinds import Admitted
from batchyard.queues.permissions import Permissions
from batchyard_client.wording import job_state

_DEFAULT_CONTAINER = "kubectl.kubernetes.io/default-container"
_REPEAT_AFTER = timedelta(hours=1)


class Target(NamedTuple):
    job: Job
    pod: Pod
    container: str

    @property
    def ref(self) -> PodRef:
        job, pod = self.job, self.pod
        return PodRef(job.namespace, pod.name or pod_name(job.name, job.id, pod.task, pod.index, pod.attempt))


def check_may_enter(permissions: Permissions, job: Job) -> None:
    """Whoever enters a pod can do all that it can, so they must be allowed to run that pod themselves.

    This runs every few seconds for each open stream, so it makes no query.
    """
    user = permissions.user
    if not permissions.may_manage(job):
        raise Forbidden(
            f"job {job.name} is {job.owner.username}'s; only they or an admin of its queue may enter it"
        )
    if job.spec.get("secrets") and job.owner_id != user.pk:
        raise Forbidden(f"job {job.name} has secrets of {job.owner.username}, so nobody else may enter it")
    if job.source:  # no queue has admitted these pods' service accounts, Secrets or privileges
        if not user.is_superuser:
            raise Forbidden(f"the pods of job {job.name} are not Batchyard's; enter them with kubectl")
        return
    manifest = job.manifest()
    try:
        check_permitted(permissions, Admitted(manifest, Field(manifest)), job.priority, owner=user)
    except Forbidden as error:
        raise Forbidden(f"job {job.name} cannot be entered: {error.problems[0].message}") from None


def choose_target(
    job: Job, task: str | None = None, index: int | None = None, container: str | None = None
) -> Target:
    """The first running pod that matches. Only the job's own containers count, and none that we add."""
    templates = {each["name"]: each["template"] for each in job.spec["tasks"]}
    if task is not None and task not in templates:
        raise NotFound(f"job {job.name} has no task {task}{nearest(task, templates)}")
    containers = {
        name: [each["name"] for each in all_containers(template["spec"])]
        for name, template in templates.items()
        if task in (None, name)
    }
    known = {each for names in containers.values() for each in names}
    if container is not None and container not in known:
        raise NotFound(f"job {job.name} has no container {container}{nearest(container, known)}")
    pods = job.pods.filter(gone=False, **({} if index is None else {"index": index}))
    for name, names in containers.items():
        main = [each["name"] for each in templates[name]["spec"]["containers"]]
        default = templates[name].get("metadata", {}).get("annotations", {}).get(_DEFAULT_CONTAINER)
        chosen = container or (default if default in main else main[0])
        phases = [PodPhase.RUNNING] if chosen in main else [PodPhase.PENDING, PodPhase.RUNNING]
        running = pods.filter(task=name, phase__in=phases).order_by("index", "-attempt")
        if chosen in names and (pod := running.first()):
            return Target(job, pod, chosen)
    wanted = " and ".join(
        f"{key} {each}" for key, each in (("task", task), ("index", index)) if each is not None
    )
    raise Conflict(
        f"job {job.name} is {job_state(job.phase)}, and has no running pod{wanted and f' with {wanted}'}"
    )


def is_running(target: Target) -> bool:
    return Pod.objects.filter(pk=target.pod.pk, phase=PodPhase.RUNNING, gone=False).exists()


def record(user: User, action: str, target: Target, *, unless_recent: bool = False, **details: Any) -> None:
    """One entry an hour stands for all the connections that a browser makes through a forwarded port."""
    job, after = target.job, {"pod": target.ref.name} | details
    if unless_recent:
        same = AuditEntry.objects.filter(name=job.name, who=user.username, action=action)
        if after in same.filter(at__gt=timezone.now() - _REPEAT_AFTER).values_list("after", flat=True):
            return
    audit(user.username, AuditedChange(action, "Job", job.name, job.queue, None, after))
