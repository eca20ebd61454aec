from typing import Any, Literal

from batchyard.changes.log import Change, record
from batchyard.custom_resources.changes import note_changes
from batchyard.custom_resources.users import namespace_of
from batchyard_jobflow.models import Flow, Schedule


def note_change(instance: Flow | Schedule, **signal: Any) -> None:
    """Has the status of the JobFlow or CronJob object follow, if the row comes from one."""
    flow = instance if isinstance(instance, Flow) else None
    if not (flow and flow.parent) and namespace_of(instance.owner.username):
        note_changes([(instance.id, flow.phase if flow and flow.finished_at else "")])


def remember_state(instance: Flow, **signal: Any) -> None:
    instance.logged_state = _state(instance)


def log_saved_flow(instance: Flow, created: bool, **signal: Any) -> None:
    """A flow is saved on every turn of the worker, mostly with nothing to tell."""
    if created or _state(instance) != instance.logged_state:
        record([_change("created" if created else "changed", instance)])
        remember_state(instance)


def log_deleted_flow(instance: Flow, **signal: Any) -> None:
    record([_change("deleted", instance)])


def _state(flow: Flow) -> tuple[object, ...]:
    """Loads no column that has been deferred."""
    return tuple(map(vars(flow).get, ("phase", "queue", "finished_at")))


def _change(type: Literal["created", "changed", "deleted"], flow: Flow) -> Change:
    return Change(
        type,
        "JobFlow",
        str(flow.id),
        flow.name,
        flow.namespace,
        flow.queue,
        flow.created_at.isoformat(),
        flow.owner_id,
        flow.owner.username,
        flow.parent,
        flow.labels,
        flow.phase,
        flow.message,
        None,
        flow.finished_at,
    )
