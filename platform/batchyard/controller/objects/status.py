"""The status of Batchyard's own kinds."""

import math
from collections.abc import Callable
from datetime import UTC, datetime

from batchyard.cluster.interface import Object
from batchyard.controller.objects.interface import Progress, Report

LONGEST_MESSAGE = 4096
_ENDINGS = ("Completed", "Failed")


def own_status(report: Report) -> Object:
    record, previous = report.record, report.previous
    progress, generation = report.progress or _without_row(report), report.object["metadata"]["generation"]
    now, earlier = timestamp(report.now), _conditions_in(previous)

    def since(before: Object, key: str, value: str) -> str | None:
        return before.get("lastTransitionTime", now) if before.get(key) == value else now

    def condition(name: str, holds: bool, reason: str, message: str) -> Object:
        return {
            "type": name,
            "status": str(holds),
            "reason": reason,
            "message": message[:LONGEST_MESSAGE],
            "observedGeneration": generation,
            "lastTransitionTime": since(earlier.get(name, {}), "status", str(holds)),
        }

    conditions = [condition("Accepted", not record.reason, record.reason or "Accepted", record.message)]
    reason, message = progress.reason or progress.phase, progress.message
    if progress.is_finished:
        conditions.append(condition(_ENDINGS[progress.phase != "Completed"], True, reason, message))
    elif progress.is_suspended:
        conditions.append(condition("Suspended", True, reason, message))
    if record.reason and record.applied is not None:  # `kubectl get` must show that an edit has not worked
        progress = progress._replace(reason=record.reason, message=record.message)
    status = {
        **progress.details,
        "observedGeneration": generation,
        "state": {
            "phase": progress.phase,
            "reason": progress.reason,
            "message": progress.message[:LONGEST_MESSAGE],
            "lastTransitionTime": since(previous.get("state") or {}, "phase", progress.phase),
        },
        "conditions": conditions,
        "warnings": record.warnings or None,
    }
    return {key: value for key, value in status.items() if value is not None}


def leave_if_finished(item: Object, get: Callable[[str], Object]) -> float:
    """An object may have ended under a database that has since been lost."""
    conditions = _conditions_in(item.get("status") or {})
    has_ended = any(conditions.get(name, {}).get("status") == "True" for name in _ENDINGS)
    return math.inf if has_ended else 0


def timestamp(at: datetime | None) -> str | None:
    return at.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ") if at else None


def _conditions_in(status: Object) -> dict[str, Object]:
    return {each.get("type"): each for each in status.get("conditions") or ()}


def _without_row(report: Report) -> Progress:
    record, previous = report.record, report.previous
    if record.applied is None:
        phase = "Failed" if record.is_final else "Pending"
        return Progress(phase, record.reason, record.message, is_finished=record.is_final)
    phase, conditions = record.final_phase or "Terminated", _conditions_in(previous)
    ending = conditions.get(_ENDINGS[phase != "Completed"])
    if ending and previous["state"]["phase"] == phase:  # its status is all that is left of it
        details = {key: each for key, each in previous.items() if key != "warnings"}
        reason = "" if ending["reason"] == phase else ending["reason"]
        return Progress(phase, reason, ending["message"], is_finished=True, details=details)
    return Progress(phase, "Deleted", "it has been deleted in Batchyard", True, details={"id": record.target})
