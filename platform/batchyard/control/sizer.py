"""Asks the cluster, by dry run, what it would make of a template, before a place is chosen for it.

Admission may add to a pod's size (default requests, overhead, sidecars) and to its constraints.
"""

import time
from concurrent.futures import Future, wait
from hashlib import blake2b
from typing import Any, NamedTuple
from uuid import UUID

import orjson

from batchyard.cluster.interface import Cluster, ClusterError, Object
from batchyard.control.inbox import Inbox
from batchyard.control.io_loop import IoLoop
from batchyard.control.pacing import Pacer
from batchyard.jobs.pod_manifest import pod_manifest
from batchyard.jobs.state import JobState
from batchyard_scheduler.model.pod_size import pod_request

_CONSTRAINTS = ("nodeSelector", "tolerations", "affinity")
_KEEP_SECONDS = 30.0
_KEEP_REFUSAL_SECONDS = 0.5
_TRY_SECONDS = 10.0

Measurement = dict[str, Any] | ClusterError


class _Pending(NamedTuple):
    future: Future[Measurement]
    jobs: set[UUID]
    since: float


class Sizer:
    def __init__(self, cluster: Cluster, loop: IoLoop, inbox: Inbox, installation: str) -> None:
        self._cluster = cluster
        self._loop = loop
        self._inbox = inbox
        self._installation = installation
        self._pacer = Pacer(8)
        self._known: dict[bytes, tuple[float, Measurement]] = {}
        self._pending: dict[bytes, _Pending] = {}
        self._answers: dict[UUID, dict[bytes, Measurement]] = {}  # kept for those who asked, however old

    def measure(self, job: JobState) -> Measurement | None:
        """By task. None if the cluster had to be asked: `collect` names the job once it has answered."""
        answers = self._answers.setdefault(job.id, {})
        by_task = {task["name"]: self._look_up(job, task, answers) for task in job.spec["tasks"]}
        if None in by_task.values():
            return None
        self.forget(job.id)
        return next((each for each in by_task.values() if isinstance(each, ClusterError)), by_task)

    def forget(self, job: UUID) -> None:
        self._answers.pop(job, None)

    def distrust(self, job: JobState) -> None:
        for task in job.spec["tasks"]:
            self._known.pop(_key(job, task), None)

    def collect(self, patience: float) -> set[UUID]:
        """Waits up to `patience` after each question, so that jobs sent together are weighed together."""
        now = time.monotonic()
        if young := [each for each in self._pending.values() if now - each.since < patience]:
            wait([each.future for each in young], young[0].since + patience - now)
        while self._known and next(iter(self._known.values()))[0] < now:
            del self._known[next(iter(self._known))]
        ready: set[UUID] = set()
        for key in [key for key, each in self._pending.items() if each.future.done()]:
            future, jobs, _ = self._pending.pop(key)
            result = future.result()
            keep = _KEEP_REFUSAL_SECONDS if isinstance(result, ClusterError) else _KEEP_SECONDS
            self._known[key] = time.monotonic() + keep, result
            for job in jobs & self._answers.keys():
                self._answers[job][key] = result
            ready |= jobs
        return ready

    def _look_up(self, job: JobState, task: Object, answers: dict[bytes, Measurement]) -> Measurement | None:
        key = _key(job, task)
        if key in self._known and self._known[key][0] < time.monotonic():
            del self._known[key]
        if key in self._known:
            answers.setdefault(key, self._known[key][1])
        if key in answers:
            return answers[key]
        if key not in self._pending:
            pod = pod_manifest(self._installation, job, task["name"], index=0, attempt=0, node=None)
            future = self._loop.submit(self._ask(pod))
            future.add_done_callback(lambda _: self._inbox.alarm.set())
            self._pending[key] = _Pending(future, set(), time.monotonic())
        self._pending[key].jobs.add(job.id)
        return None

    async def _ask(self, pod: Object) -> Measurement:
        try:
            spec = (await self._pacer.persist(lambda: self._cluster.dry_run_pod(pod), _TRY_SECONDS))["spec"]
            changed = {
                key: spec[key] for key in _CONSTRAINTS if key in spec and spec[key] != pod["spec"].get(key)
            }
            return {"request": pod_request(spec), "spec": changed}
        except ClusterError as error:
            return ClusterError(error.status, str(error).replace(f' "{pod["metadata"]["name"]}"', ""))
        except Exception as error:
            return ClusterError(0, f"the answer to a dry run cannot be read: {error!r}")


def _key(job: JobState, task: Object) -> bytes:
    content = orjson.dumps((job.namespace, job.queue, task["template"]), option=orjson.OPT_SORT_KEYS)
    return blake2b(content, digest_size=16).digest()
