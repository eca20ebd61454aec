"""The kinds of object that are served."""

from functools import cache
from pkgutil import resolve_name

from batchyard.controller.objects.interface import Handler, ObjectKind
from batchyard.controller.objects.release import ReleaseCheck
from batchyard.controller.objects.status import leave_if_finished, own_status
from batchyard.manifests.crds import DEFINITIONS
from batchyard.manifests.kinds import API_VERSION

# They are named, not imported, because flows are a layer above the controller.
_HANDLERS = {
    "PriorityClass": "batchyard.controller.objects.queues:PriorityClassHandler",
    "Queue": "batchyard.controller.objects.queues:QueueHandler",
    "Reservation": "batchyard.controller.objects.queues:ReservationHandler",
    "JobTemplate": "batchyard_jobflow.objects:TemplateHandler",
    "Job": "batchyard.controller.objects.jobs:JobHandler",
    "JobFlow": "batchyard_jobflow.objects:FlowHandler",
    "CronJob": "batchyard_jobflow.objects:ScheduleHandler",
}


@cache
def handler_of(name: str) -> Handler:
    handler: Handler = resolve_name(_HANDLERS[name])()
    return handler


def served_kinds() -> list[ObjectKind]:
    why_paused = ReleaseCheck().why_paused
    return [_own_kind(name)._replace(why_paused=why_paused) for name in _HANDLERS]


def _own_kind(name: str) -> ObjectKind:
    kind = ObjectKind(f"{API_VERSION}/{DEFINITIONS[name].plural}", name, handler_of(name), own_status)
    return kind._replace(leave_for=leave_if_finished) if kind.handler.runs_once else kind
