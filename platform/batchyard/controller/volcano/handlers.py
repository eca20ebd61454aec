"""Volcano's Job, Queue and Command objects. Its flows and schedules are in `batchyard_jobflow.volcano`."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from functools import partial
from urllib.parse import quote
from uuid import UUID

from django.db import transaction
from django.dispatch import Signal

from batchyard.cluster.interface import ClusterError, Object
from batchyard.cluster.kinds import VOLCANO_KINDS
from batchyard.controller.objects.edits import commanding
from batchyard.controller.objects.interface import FinalRefusal, Handler, Request
from batchyard.controller.objects.jobs import JobHandler
from batchyard.controller.objects.queues import QueueHandler
from batchyard.controller.volcano.inheritance import HELD_UNTIL, hold
from batchyard.controller.volcano.manifests import (
    JOB_ID,
    ROOT_QUEUE,
    phase_of,
    was_begun_by_volcano,
    was_closed,
)
from batchyard.core.errors import ApiError, Conflict
from batchyard.custom_resources.models import CustomObject
from batchyard.custom_resources.users import user_for
from batchyard.jobs.lifecycle import commands
from batchyard.jobs.management import Command, change_all, change_job
from batchyard.jobs.models import Job
from batchyard.jobs.state import FINAL_PHASES
from batchyard.jobs.submission import submit_jobs
from batchyard.manifests.field import Field
from batchyard.manifests.kinds import admit
from batchyard.queues.admission import DEFAULT_QUEUE
from batchyard.queues.models import Queue
from batchyard.queues.policy import read_policy
from batchyard.queues.rules import SHARED_NAMESPACE
from batchyard.teams.queues import apply_queues, set_queue_state

job_held = Signal()  # with `job`, its id

_JOB_ACTIONS: dict[str, Command] = {
    "AbortJob": commands.suspend,
    "ResumeJob": commands.resume,
    "RestartJob": commands.restart,
    "TerminateJob": commands.cancel,
    "CompleteJob": commands.complete,
}
_QUEUE_STATES = {"OpenQueue": "Open", "CloseQueue": "Closed"}
_QUOTAS = ("capability", "guarantee", "deserved", "affinity")


@contextmanager
def never_final() -> Iterator[None]:
    """Work that Volcano has begun is not failed for a rule of ours. It waits until the rule allows it."""
    try:
        yield
    except ApiError as error:
        raise Conflict(*error.problems) from None


class VolcanoJobHandler(JobHandler):
    def apply(self, request: Request) -> str:
        if request.record.applied is not None:
            return super().apply(request)
        if earlier := ((request.object.get("status") or {}).get("controlledResources") or {}).get(JOB_ID):
            raise FinalRefusal(
                f"it was submitted before, as {earlier}, which this installation's database does not know; "
                "delete the object and create it again to run it"
            )
        if not was_begun_by_volcano(request.object):
            return super().apply(request)
        with never_final():
            [job], _ = submit_jobs(request.user, [request.admitted()._replace(is_taken_over=True)])
        change_all({job.id: hold}, request.user.username)
        transaction.on_commit(partial(job_held.send, None, job=job.id))
        return str(job.id)


class VolcanoQueueHandler(QueueHandler):
    def apply(self, request: Request) -> str:
        name, spec = request.record.name, request.manifest["spec"]
        if name in (DEFAULT_QUEUE, ROOT_QUEUE):  # Volcano makes these two itself, so nobody has chosen them
            for key in _QUOTAS if name == DEFAULT_QUEUE else ():
                if spec[key].value:
                    spec[key].warn(f"has no effect: the queue {name} is set in Batchyard")
            return ""
        if spec["parent"].value == DEFAULT_QUEUE:
            raise FinalRefusal(
                f"its parent cannot be {DEFAULT_QUEUE}, which takes the jobs that name no queue"
            )
        stored = Queue.objects.filter(name=name).first()
        if stored:  # only a Command opens or closes it
            spec.value["state"] = stored.manifest["spec"]["state"]
        is_first = request.record.applied is None
        queue = Queue.objects.get(name=super().apply(request))
        rules, manifest = read_policy().rules(name), queue.manifest
        if not (stored or rules.open_to_all or rules.has_written_namespaces):  # or no object could use it
            manifest["spec"].setdefault("access", {})["namespaces"] = [SHARED_NAMESPACE]
            apply_queues(request.user, [admit(Field(manifest), ["Queue"])])
        if is_first and was_closed(request.object):
            set_queue_state(request.user, queue, "Closed")
        return name


class CommandHandler(Handler):
    runs_once = True

    def apply(self, request: Request) -> str:
        action, target = request.object.get("action", ""), request.object.get("target") or {}
        if request.record.applied is not None:
            return ""
        if target.get("kind") == "Job" and action in _JOB_ACTIONS:
            job = UUID(_target_of(request, target, request.record.namespace))
            if Job.objects.filter(id=job, not_before=HELD_UNTIL).exists():
                raise Conflict("its job is still being taken over from Volcano")
            with commanding():
                change_job(_JOB_ACTIONS[action], request.user, job)
        elif target.get("kind") == "Queue" and action in _QUEUE_STATES:
            # A queue is the whole cluster's, so the right to command one namespace's jobs must not reach it.
            if request.record.namespace != SHARED_NAMESPACE:
                raise FinalRefusal(f"a queue takes commands only from the namespace {SHARED_NAMESPACE}")
            queue = Queue.objects.get(name=_target_of(request, target, ""))
            set_queue_state(user_for(""), queue, _QUEUE_STATES[action])
        else:
            raise FinalRefusal(
                f"the action must be one of {', '.join(_JOB_ACTIONS)} on a Job, "
                f"or {' or '.join(_QUEUE_STATES)} on a Queue"
            )
        return ""


def _target_of(request: Request, target: Object, namespace: str) -> str:
    """The job or queue that the named object has made."""
    kind, name = target["kind"], target["name"]
    resource = VOLCANO_KINDS[kind]
    try:
        item = request.get(collection_path(resource, namespace) + f"/{quote(name, safe='')}")
    except ClusterError as error:
        raise (FinalRefusal if error.status in (400, 404) else Conflict)(str(error)) from None
    metadata = item.get("metadata", {})
    if "creationTimestamp" not in metadata:
        raise FinalRefusal("its target has no name")
    is_later = datetime.fromisoformat(metadata["creationTimestamp"]) > request.record.created_at
    if is_later and metadata["uid"] != target["uid"]:
        raise FinalRefusal(f"it was meant for an earlier {kind} {name}")
    if kind == "Job" and phase_of(item) in FINAL_PHASES:
        raise FinalRefusal(f"the Job {name} has ended")
    record = CustomObject.objects.filter(uid=metadata["uid"]).first()
    if record is None or (record.reason and not record.target and not record.is_final):
        raise Conflict(f"the {kind} {name} has not been accepted yet")
    if not record.target:
        raise FinalRefusal(f"Batchyard does not serve the {kind} {name}")
    return record.target


def collection_path(resource: str, namespace: str) -> str:
    group_version, _, plural = resource.rpartition("/")
    return f"/apis/{group_version}{f'/namespaces/{namespace}' if namespace else ''}/{plural}"
