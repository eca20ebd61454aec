"""Deleting old flows, with their jobs, as their owners would."""

import logging

from django.db import transaction

from batchyard.core.retention import RETENTION, history_cutoff
from batchyard.jobs.models import Job
from batchyard_jobflow.flows.actions import remove_flow
from batchyard_jobflow.models import Flow

logger = logging.getLogger(__name__)

_FLOWS_PER_RUN = 50
_JOBS_PER_RUN = 500  # no further flow is begun after so many


def delete_old_flows() -> None:
    if (cutoff := history_cutoff()) is None:
        return
    old, jobs = Flow.objects.filter(finished_at__lt=cutoff), 0
    for key in list(old.order_by("finished_at").values_list("id", flat=True)[:_FLOWS_PER_RUN]):
        try:
            with transaction.atomic():
                if flow := old.select_for_update().filter(id=key).first():  # unless it has just been retried
                    jobs += Job.objects.filter(parent=flow.as_parent).count()
                    remove_flow(flow, RETENTION)
        except Exception:  # one must not stop the rest
            logger.exception("flow %s could not be deleted", key)
        if jobs >= _JOBS_PER_RUN:
            return
