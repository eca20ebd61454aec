from collections.abc import Iterator
from contextlib import contextmanager

from django.db import transaction
from django.db.models import F

from batchyard.accounts.models import User
from batchyard.accounts.services import require_admin
from batchyard.control.wakeups import wake_scheduler_on_commit
from batchyard.errors import Conflict
from batchyard.jobs.models import Job
from batchyard.manifests.field import Field
from batchyard.manifests.kinds import API_VERSION, Admitted, Applied
from batchyard.queues.admission import DEFAULT_QUEUE, admit_queue
from batchyard.queues.models import Policy, PriorityClass, Queue


def ensure_default_queue() -> None:
    Policy.objects.get_or_create(pk=1)
    written = {"apiVersion": API_VERSION, "kind": "Queue", "metadata": {"name": DEFAULT_QUEUE}}
    Queue.objects.get_or_create(name=DEFAULT_QUEUE, defaults={"manifest": admit_queue(Field(written))})


@contextmanager
def editing_policy(user: User) -> Iterator[None]:
    require_admin(user, "change queues and priority classes")
    with transaction.atomic():
        Policy.objects.update(revision=F("revision") + 1)
        yield
        wake_scheduler_on_commit()


def apply_queues(user: User, batch: list[Admitted]) -> list[Applied]:
    with editing_policy(user):
        return [_store(Queue, each) for each in batch]


def apply_priority_classes(user: User, batch: list[Admitted]) -> list[Applied]:
    with editing_policy(user):
        applied = [_store(PriorityClass, each) for each in batch]
        defaults = sorted(each.name for each in PriorityClass.objects.filter(manifest__globalDefault=True))
        if len(defaults) > 1:
            culprit = next(each for each in reversed(batch) if each.name in defaults)
            culprit.origin["globalDefault"].fail(
                f"only one class can be the default, not {' and '.join(defaults)}"
            )
        return applied


def delete_queue(user: User, queue: Queue) -> None:
    with editing_policy(user):
        if queue.name == DEFAULT_QUEUE:
            raise Conflict("the queue default cannot be deleted")
        if count := Job.objects.unfinished().filter(queue=queue.name).count():
            raise Conflict(f"queue {queue.name} has unfinished jobs ({count}); cancel them or let them end")
        queue.delete()


def delete_priority_class(user: User, priority_class: PriorityClass) -> None:
    """Jobs keep the priority that they were submitted with."""
    with editing_policy(user):
        priority_class.delete()


def _store(model: type[Queue | PriorityClass], admitted: Admitted) -> Applied:
    row, created = model.objects.get_or_create(name=admitted.name, defaults={"manifest": admitted.manifest})
    if created or row.manifest == admitted.manifest:
        return Applied(admitted.kind, admitted.name, "created" if created else "unchanged")
    model.objects.filter(pk=row.pk).update(manifest=admitted.manifest)
    return Applied(admitted.kind, admitted.name, "configured")
