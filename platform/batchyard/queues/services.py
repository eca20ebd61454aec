from collections.abc import Iterator
from contextlib import contextmanager
from uuid import uuid4

from django.db import transaction

from batchyard.accounts.models import User
from batchyard.accounts.services import require_admin
from batchyard.control.wakeups import wake_scheduler_on_commit
from batchyard.errors import Conflict
from batchyard.jobs.models import Job
from batchyard.manifests.kinds import Admitted, Applied
from batchyard.queues.admission import DEFAULT_QUEUE, implied_parents, plain_queue
from batchyard.queues.models import PriorityClass, Queue, Revision
from batchyard.queues.policy import cluster_total, lock_policy, read_policy
from batchyard.queues.tree_rules import check_tree


def ensure_default_queue() -> None:
    Revision.objects.get_or_create(pk=1)
    Queue.objects.get_or_create(name=DEFAULT_QUEUE, defaults={"manifest": plain_queue(DEFAULT_QUEUE)})


@contextmanager
def editing_policy(user: User) -> Iterator[None]:
    require_admin(user, "change queues and priority classes")
    with transaction.atomic():
        lock_policy(to_edit=True)
        yield
        Revision.objects.update(value=uuid4())
        wake_scheduler_on_commit()


def apply_queues(user: User, batch: list[Admitted]) -> list[Applied]:
    with editing_policy(user):
        for manifest in implied_parents(each.manifest for each in batch):
            Queue.objects.get_or_create(name=manifest["metadata"]["name"], defaults={"manifest": manifest})
        applied = [_store(Queue, each) for each in batch]
        tree = read_policy().tree
        check_tree(tree, batch, cluster_total())
        parents = {tree[each.name].parent: each for each in batch if each.name in tree}
        if busy := Job.objects.unfinished().filter(queue__in=parents).values_list("queue", flat=True).first():
            message = f"queue {busy} has unfinished jobs, so it cannot become a parent; jobs go in leaves"
            raise Conflict(parents[busy].origin["spec"]["parent"].problem(message))
        return applied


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
        if below := read_policy().tree.children.get(queue.name):
            raise Conflict(f"queue {queue.name} has queues below it, such as {below[0].name}")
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
