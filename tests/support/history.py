"""Pods that ran at given times, and a clock to set."""

from datetime import UTC, datetime, timedelta

from batchyard.core.bulk import insert_rows
from batchyard.core.ids import new_id
from batchyard.jobs.models import Pod
from batchyard.jobs.state import PodState
from batchyard_scheduler.model.quantity import ONE_GPU
from tests.support.manifests import GPU

MIDNIGHT = datetime(2025, 3, 10, tzinfo=UTC)


def at(hours):
    return None if hours is None else MIDNIGHT + timedelta(hours=hours)


def set_time(monkeypatch, hours):
    monkeypatch.setattr("django.utils.timezone.now", lambda: at(hours))


def ran(job, start, end, gpu=1, cpu=0, node="gpu-1.example.com", key=None):
    """From and to so many hours after midnight. Returns the pod's row, to update."""
    phase = "Pending" if start is None else "Running" if end is None else "Succeeded"
    pod = PodState(key or new_id(), "worker", 0, 1, 1, node, {GPU: gpu * ONE_GPU, "cpu": cpu}, at(0), phase)
    pod = pod._replace(started_at=at(start), finished_at=at(end))
    insert_rows(Pod, ("job_id", *PodState._fields), [(job, *pod)])
    return Pod.objects.filter(id=pod.id)
