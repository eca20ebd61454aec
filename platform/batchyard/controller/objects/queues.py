"""Queue, PriorityClass and Reservation objects. Whoever may create one acts as a site admin on it."""

from collections.abc import Collection, Mapping
from typing import Any

from batchyard.accounts.models import User
from batchyard.controller.objects.interface import Handler, Progress, Request
from batchyard.core.errors import Conflict
from batchyard.custom_resources.models import CustomObject
from batchyard.jobs.redaction import Reader
from batchyard.manifests.kinds import Admitted
from batchyard.queues.models import Declared, PriorityClass, Queue, Reservation
from batchyard.teams.queue_status import statuses
from batchyard.teams.queues import apply_priority_classes, apply_queues, delete_priority_class, delete_queue
from batchyard.teams.reservation_status import reservation_statuses
from batchyard.teams.reservations import apply_reservations, delete_reservation

TAKE_OVER = "batchyard.io/take-over"


class QueueHandler(Handler):
    refresh_seconds = 10.0

    def apply(self, request: Request) -> str:
        admitted, applied = request.admitted(), request.record.applied or {}
        if "access" in (applied.get("spec") or {}):  # rules that are taken out of the object must not linger
            admitted.manifest["spec"].setdefault("access", {})
        _check_take_over(request, admitted, Queue.objects.filter(name=admitted.name).first())
        return apply_queues(request.user, [admitted])[0].name

    def remove(self, user: User, record: CustomObject) -> None:
        if queue := Queue.objects.filter(name=record.target).first():
            delete_queue(user, queue)

    def load(self, targets: Collection[str]) -> Mapping[str, Queue]:
        return Queue.objects.in_bulk(targets, field_name="name")

    def progress(self, row: Queue, reader: Reader) -> Progress:
        return Progress(statuses([row.name])[row.name]["state"])


class PriorityClassHandler(Handler):
    def apply(self, request: Request) -> str:
        admitted = request.admitted()
        _check_take_over(request, admitted, PriorityClass.objects.filter(name=admitted.name).first())
        return apply_priority_classes(request.user, [admitted])[0].name

    def remove(self, user: User, record: CustomObject) -> None:
        if priority_class := PriorityClass.objects.filter(name=record.target).first():
            delete_priority_class(user, priority_class)

    def load(self, targets: Collection[str]) -> Mapping[str, PriorityClass]:
        return PriorityClass.objects.in_bulk(targets, field_name="name")


class ReservationHandler(Handler):
    refresh_seconds = 10.0

    def apply(self, request: Request) -> str:
        admitted = request.admitted()
        _check_take_over(request, admitted, Reservation.objects.filter(name=admitted.name).first())
        return apply_reservations(request.user, [admitted])[0].name

    def remove(self, user: User, record: CustomObject) -> None:
        if reservation := Reservation.objects.filter(name=record.target).first():
            delete_reservation(user, reservation)

    def load(self, targets: Collection[str]) -> Mapping[str, Reservation]:
        return Reservation.objects.in_bulk(targets, field_name="name")

    def progress(self, row: Reservation, reader: Reader) -> Progress:
        status = reservation_statuses([row], None)[row.name]
        return Progress(status["phase"], "AtRisk" * status["atRisk"], status["risk"])


def _check_take_over(request: Request, admitted: Admitted, existing: Declared | None) -> None:
    """A name that is chosen by accident must not replace another team's quota and rules."""
    if existing is None or request.record.target:
        return
    is_asked = admitted.manifest["metadata"].get("annotations", {}).get(TAKE_OVER) == "true"
    stored, wanted = _content(existing.manifest), _content(admitted.manifest)
    if "access" in stored:  # a manifest without `access` keeps the queue's
        wanted.setdefault("access", stored["access"])
    if not is_asked and stored != wanted:
        raise Conflict(
            f"Batchyard has a {admitted.kind} {admitted.name} with other settings; to replace those, "
            f'give this object the annotation {TAKE_OVER}: "true"'
        )
    request.record.took_over = True


def _content(manifest: Mapping[str, Any]) -> dict[str, Any]:
    return {key: each for key, each in manifest.get("spec", manifest).items() if key != "metadata"}
