"""The demo teams' past jobs. None of them ran: the lifecycle computes their rows from made-up times."""

import random
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path
from typing import NamedTuple

from batchyard.accounts.models import User
from batchyard.cli.demo import DEMO_NODES
from batchyard.cluster.interface import PodRef
from batchyard.core.ids import id_at
from batchyard.jobs import lifecycle, store
from batchyard.jobs.pods.manifest import pod_name
from batchyard.jobs.spec import JobManifest
from batchyard.jobs.state import Event, JobState, PodPhase, PodState
from batchyard.log_archive import Spool
from batchyard.manifests.files import read_file
from batchyard.manifests.kinds import Admitted, admit_all
from batchyard.reports import metering
from batchyard_scheduler.model.decisions import Placement
from batchyard_scheduler.model.pod_size import pod_request

_KINDS_OF_JOB = Path(__file__).with_name("history.yaml")
_FAILS_ONE_IN = 7
_NOTICE = "This job is demo data. It never ran, and this log is made up."


class _Run(NamedTuple):
    name: str
    submitted_at: datetime
    started_at: datetime
    finished_at: datetime
    fails: bool


def add_history(teams: Mapping[str, User], since: datetime, until: datetime) -> None:
    """Fills that time with ended jobs, their logs and their usage. `teams` has the user of each queue."""
    nodes = [each.manifest["metadata"] for each in admit_all(read_file(str(DEMO_NODES)), ["Node"])]
    for kind in admit_all(read_file(str(_KINDS_OF_JOB)), ["Job"]):
        [task] = kind.manifest["spec"]["tasks"]
        pod = task["template"]["spec"]
        own = [each for each in nodes if pod["nodeSelector"].items() <= each["labels"].items()]
        own = own[: task["replicas"]]
        nodes = [each for each in nodes if each not in own]
        placements = [Placement(task["name"], each["name"], pod_request(pod)) for each in own]
        if owner := teams.get(kind.manifest["spec"]["queue"]):
            for run in _runs(kind.name, since, until):
                _store(kind, _ended_job(kind, owner, run, placements))
    metering.sweep()


def _runs(name: str, since: datetime, until: datetime) -> Iterator[_Run]:
    """One after another, newest first."""
    chance = random.Random(name)
    finished_at = until - timedelta(minutes=chance.uniform(0, 2))
    while True:
        fails = chance.randrange(_FAILS_ONE_IN) == 0
        started_at = finished_at - timedelta(hours=chance.uniform(0.2, 2) if fails else chance.uniform(2, 12))
        submitted_at = started_at - timedelta(minutes=chance.uniform(0.1, 10))
        if submitted_at < since:
            return
        yield _Run(f"{name}-{submitted_at:%m%d-%H%M}", submitted_at, started_at, finished_at, fails)
        finished_at = submitted_at - timedelta(hours=chance.expovariate(1 / 3))


def _ended_job(kind: Admitted[JobManifest], owner: User, run: _Run, placements: list[Placement]) -> JobState:
    spec, namespace, at = kind.manifest["spec"], kind.manifest["metadata"]["namespace"], run.submitted_at
    job = JobState(id_at(at), run.name, namespace, spec["queue"], owner.pk, spec, 0, at)
    job.events.append(Event(at, "Submitted", f"by {owner.username} to queue {job.queue}, as demo data"))
    job = lifecycle.place(lifecycle.step(job, at), placements, run.started_at, partial(id_at, run.started_at))
    for pod in list(job.pods.values()):
        job.change_pod(pod, phase=PodPhase.RUNNING, uid=str(pod.id), started_at=run.started_at)
    job = lifecycle.step(job, run.started_at)
    for pod in list(job.pods.values()):
        job.change_pod(pod, phase=PodPhase.SUCCEEDED, exit_code=0, finished_at=run.finished_at, gone=True)
        if run.fails and pod.index == 0:
            message = "container main exited with code 1"
            job.change_pod(pod, phase=PodPhase.FAILED, exit_code=1, reason="Error", message=message)
    return lifecycle.step(job, run.finished_at)


def _store(kind: Admitted[JobManifest], job: JobState) -> None:
    """The job is inserted as ended, so no webhook announces its end."""
    store.insert([(job, {"annotations": {}, "digest": kind.digest})])
    store.save([(replace(job, pods={}), replace(job, events=[]))])
    for pod in job.pods.values():
        ref = PodRef(job.namespace, pod_name(job.name, job.id, pod.task, pod.index, pod.attempt))
        with closing(Spool()) as log:
            log.write(_log_of(pod).encode())
            log.keep(ref, "main", is_final=True, note=b"")


def _log_of(pod: PodState) -> str:
    epochs = [f"epoch {epoch}: loss {2 / epoch:.3f}" for epoch in range(1, 4 if pod.exit_code else 13)]
    return "\n".join([_NOTICE, *epochs, "error: out of GPU memory" if pod.exit_code else "done", ""])
