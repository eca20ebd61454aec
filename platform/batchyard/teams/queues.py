from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from uuid import uuid4

from django.conf import settings
from django.db import transaction
from django.utils import timezone

from batchyard.accounts.audit import AuditedChange, audit
from batchyard.accounts.models import User
from batchyard.accounts.services import require_admin
from batchyard.config.file import load_configuration
from batchyard.core.errors import Conflict, Forbidden, NotFound
from batchyard.core.seen import check_seen, state_digest
from batchyard.custom_resources.managed import check_unmanaged
from batchyard.jobs.hooks import hooks_for
from batchyard.jobs.models import Job
from batchyard.leadership.wakeups import wake_scheduler_on_commit
from batchyard.manifests.field import Field
from batchyard.manifests.kinds import Admitted, Applied, admit
from batchyard.queues.admission import DEFAULT_QUEUE, implied_parents
from batchyard.queues.models import PastQueue, PriorityClass, Queue, Revision
from batchyard.queues.permissions import Permissions, Role
from batchyard.queues.policy import cluster_total, lock_policy, read_policy
from batchyard.queues.scheduling import Policy
from batchyard.queues.spec import PriorityClassManifest, QueueManifest
from batchyard.queues.tree_rules import check_tree, specs_of
from batchyard.queues.tree_warnings import warn_of_new_parents
from batchyard.reports.metering import open_budgets
from batchyard.reports.models import Node
from batchyard.teams.delegation import KeptQuota, check_edits, check_no_gain, quotas_to_keep
from batchyard.teams.memberships import revoke
from batchyard_scheduler.model.gpu_models import on_model
from batchyard_scheduler.model.quantity import format_amount
from batchyard_scheduler.model.queue import QueueTree
from batchyard_scheduler.model.resources import Resources, sum_of


@contextmanager
def editing_policy(user: User) -> Iterator[Permissions]:
    """Locks the policy for an edit, and yields the user's permissions as they are before it."""
    if not Permissions(user).queues(Role.ADMIN):
        raise Forbidden("only an admin may change queues, priority classes and reservations")
    with transaction.atomic():
        lock_policy(to_edit=True)
        yield Permissions(user, read_policy())
        Revision.objects.update(value=uuid4())
        wake_scheduler_on_commit()


def apply_queues(user: User, batch: list[Admitted[QueueManifest]]) -> list[Applied]:
    with editing_policy(user) as permissions:
        implied = implied_parents(each.manifest for each in batch)
        missing = [each for each in implied if each["metadata"]["name"] not in permissions.policy.tree]
        changes = [_store(user, Queue, each) for each in (*missing, *(each.manifest for each in batch))]
        tree = read_policy().tree
        check_edits(permissions, changes, tree)
        specs = specs_of(batch)
        check_no_gain(permissions, tree, specs)
        if kept := _keep_quotas(permissions, tree):
            for each in kept:
                batch[0].origin["spec"].warn(str(each))
            tree = read_policy().tree
        check_tree(tree, batch, _total_with_models(tree), Node.objects.values_list("labels", flat=True))
        warn_of_new_parents(permissions.policy.tree, tree, specs)
        _keep_past_of_moved(permissions.policy.tree, tree)
        if tree.budgets != permissions.policy.tree.budgets:
            open_budgets(tree)
        applied = recorded(user, changes)[len(missing) :]
        parents = {tree[each.name].parent: each for each in batch if each.name in tree}
        if busy := Job.objects.unfinished().filter(queue__in=parents).values_list("queue", flat=True).first():
            message = f"queue {busy} has unfinished jobs, so it cannot become a parent; jobs go in leaves"
            raise Conflict(parents[busy].origin["spec"]["parent"].problem(message))
        return applied


def apply_priority_classes(user: User, batch: list[Admitted[PriorityClassManifest]]) -> list[Applied]:
    require_admin(user, "change priority classes")
    with editing_policy(user):
        applied = recorded(user, [_store(user, PriorityClass, each.manifest) for each in batch])
        defaults = sorted(each.name for each in PriorityClass.objects.filter(manifest__globalDefault=True))
        if len(defaults) > 1:
            culprit = next(each for each in reversed(batch) if each.name in defaults)
            culprit.origin["globalDefault"].fail(
                f"only one class can be the default, not {' and '.join(defaults)}"
            )
        return applied


def set_queue_state(user: User, queue: Queue, state: str, seen: str | None = None) -> None:
    """`seen` is the queue's `closing_state` when the user was asked."""
    with editing_policy(user) as permissions:
        queue = _locked(queue)
        check_seen(seen, closing_state(queue, permissions.policy), f"queue {queue.name}")
        queue.manifest["spec"]["state"] = state
        apply_queues(user, [admit(Field(queue.manifest), ["Queue"], hooks_for(user))])


def closing_state(queue: Queue, policy: Policy) -> str:
    """Opening or closing a queue does the same to all below it."""
    return state_digest(queue.pk, queue.manifest["spec"]["state"], sorted(policy.within(queue.name)))


def deleting_state(queue: Queue) -> str:
    return state_digest(queue.pk, queue.manifest, sorted(queue.memberships.values_list("pk", "role")))


def delete_queue(user: User, queue: Queue, seen: str | None = None) -> None:
    """`seen` is the queue's `deleting_state` when the user was asked."""
    with editing_policy(user) as permissions:
        queue = _locked(queue)
        change = AuditedChange(
            "delete", "Queue", queue.name, queue.manifest["spec"].get("parent", ""), queue.manifest
        )
        check_edits(permissions, [change], permissions.policy.tree)
        check_seen(seen, deleting_state(queue), f"queue {queue.name}")
        check_unmanaged(user, "Queue", queue.name)
        if queue.name == DEFAULT_QUEUE:
            raise Conflict("the queue default cannot be deleted")
        if below := read_policy().tree.children.get(queue.name):
            raise Conflict(f"queue {queue.name} has queues below it, such as {below[0].name}")
        if count := Job.objects.unfinished().filter(queue=queue.name).count():
            raise Conflict(f"queue {queue.name} has unfinished jobs ({count}); cancel them or let them end")
        if reserved := [each.name for each in permissions.policy.reservations if each.queue == queue.name]:
            raise Conflict(f"queue {queue.name} has reservations that have not ended, such as {reserved[0]}")
        for membership in queue.memberships.all():  # one by one, so that each holder's history has it
            revoke(user, membership)
        audit(user.username, change)
        _keep_past_of_deleted(permissions.policy.tree, queue.name)
        queue.delete()
        _keep_quotas(permissions, read_policy().tree)


def delete_priority_class(user: User, priority_class: PriorityClass) -> None:
    """Jobs keep the priority that they were submitted with."""
    require_admin(user, "change priority classes")
    with editing_policy(user):
        check_unmanaged(user, "PriorityClass", priority_class.name)
        audit(
            user.username,
            AuditedChange("delete", "PriorityClass", priority_class.name, "", priority_class.manifest),
        )
        priority_class.delete()


def _total_with_models(tree: QueueTree) -> Resources | None:
    """The scheduler's figures have no model that a quota names for the first time, so the nodes are read."""
    if (total := cluster_total()) is None or not tree.model_quotas:
        return total
    label = load_configuration(settings.CONFIG_FILE).scheduler.gpu_model_label
    nodes = Node.objects.filter(state="Ready").values_list("labels", "allocatable")
    models = ((on_model(size, labels.get(label, ""), tree.model_quotas), 1) for labels, size in nodes)
    return {**total, **sum_of(models)}


def _locked(queue: Queue) -> Queue:
    if (row := Queue.objects.select_for_update().filter(pk=queue.pk).first()) is None:
        raise NotFound(f"queue {queue.name} has been deleted")
    return row


def _keep_quotas(permissions: Permissions, after: QueueTree) -> list[KeptQuota]:
    """Writes into the admin's own queues what those would lose, since the admin could never get it back."""
    kept = list(quotas_to_keep(permissions, after))
    for queue in Queue.objects.filter(name__in={each.queue for each in kept}):
        for name, quota, resource, amount in kept:
            if name == queue.name:
                queue.manifest["spec"][quota][resource] = format_amount(resource, amount)
        audit(permissions.user.username, _store(permissions.user, Queue, queue.manifest))
    return kept


def _keep_past_of_moved(before: QueueTree, after: QueueTree) -> None:
    for queue in before.top_down:
        old, new = ([each.name for each in tree.path(queue.name)] for tree in (before, after))
        if old != new:
            PastQueue.objects.create(name=queue.name, holders=old)


def _keep_past_of_deleted(tree: QueueTree, name: str) -> None:
    """A later queue of this name is another queue, so nothing stays with the name."""
    for earlier in PastQueue.objects.all():
        if name in earlier.holders:
            earlier.holders.remove(name)
            earlier.save()
    above = [each.name for each in tree.path(name)[1:]]
    PastQueue.objects.create(name=name, deleted_at=timezone.now(), holders=above)


def _store(
    user: User, model: type[Queue | PriorityClass], admitted: QueueManifest | PriorityClassManifest
) -> AuditedChange:
    manifest: dict[str, Any] = dict(admitted)
    name = manifest["metadata"]["name"]
    row = model.objects.filter(name=name).first() or model(name=name)
    before = row.manifest if row.pk else None
    # Volcano's and KAI's files have no `access`, and applying one again must not lock its users out.
    if model is Queue and before and "access" in before["spec"] and "access" not in manifest["spec"]:
        manifest = manifest | {"spec": manifest["spec"] | {"access": before["spec"]["access"]}}
    if before != manifest:
        check_unmanaged(user, manifest["kind"], name)
        row.manifest = manifest
        row.save()
    queue = name if model is Queue else ""
    return AuditedChange("change" if before else "create", manifest["kind"], name, queue, before, manifest)


def recorded(user: User, changes: list[AuditedChange]) -> list[Applied]:
    audit(user.username, *changes)
    return [
        Applied(
            each.kind,
            each.name,
            "created" if not each.before else "unchanged" if each.before == each.after else "configured",
        )
        for each in changes
    ]
