from typing import Any

from batchyard.custom_resources.changes import note_changes
from batchyard.custom_resources.users import namespace_of
from batchyard_jobflow.models import Flow, Schedule


def note_change(instance: Flow | Schedule, **signal: Any) -> None:
    """Has the status of the JobFlow or CronJob object follow, if the row comes from one."""
    flow = instance if isinstance(instance, Flow) else None
    if not (flow and flow.parent) and namespace_of(instance.owner.username):
        note_changes([(instance.id, flow.phase if flow and flow.finished_at else "")])
