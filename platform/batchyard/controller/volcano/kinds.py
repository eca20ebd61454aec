"""Volcano's kinds, as the controller of custom resources serves them."""

import math
from collections.abc import Awaitable, Callable
from datetime import datetime
from pkgutil import resolve_name

from batchyard.cluster.interface import Cluster, Object
from batchyard.cluster.kinds import VOLCANO_KINDS
from batchyard.controller.objects.interface import ObjectKind, Report
from batchyard.controller.periodic import sync_period
from batchyard.controller.volcano import handlers, manifests, status
from batchyard.jobs.state import FINAL_PHASES


def volcano_kinds(
    why_paused: Callable[[Cluster], Awaitable[str]], must_wait: Callable[[Object], bool]
) -> list[ObjectKind]:
    """`must_wait` says whether other objects have to be taken over before this one may start work."""

    def in_turn(kind: ObjectKind) -> ObjectKind:
        def leave_for(item: Object, get: Callable[[str], Object]) -> float:
            return kind.leave_for(item, get) or sync_period() * must_wait(item)

        return kind._replace(leave_for=leave_for) if kind.name in ("Job", "JobFlow", "CronJob") else kind

    kinds = [
        ObjectKind(
            VOLCANO_KINDS["Queue"],
            "Queue",
            handlers.VolcanoQueueHandler(),
            status.queue_status,
            to_manifest=manifests.queue_manifest,
        ),
        ObjectKind(
            VOLCANO_KINDS["Job"],
            "Job",
            handlers.VolcanoJobHandler(),
            status.job_status,
            _leave_if_finished,
            manifests.job_manifest,
            status.job_expiry,
        ),
        ObjectKind(
            VOLCANO_KINDS["Command"],
            "Command",
            handlers.CommandHandler(),
            lambda _: None,
            delete_at=_once_settled,
        ),
        *resolve_name("batchyard_jobflow.volcano:KINDS"),  # flows are a layer above the controller
    ]
    return [in_turn(kind)._replace(why_paused=why_paused) for kind in kinds]


def _leave_if_finished(item: Object, get: Callable[[str], Object]) -> float:
    return math.inf if manifests.phase_of(item) in FINAL_PHASES else 0


def _once_settled(report: Report) -> datetime | None:
    return report.now if report.record.applied is not None or report.record.is_final else None
