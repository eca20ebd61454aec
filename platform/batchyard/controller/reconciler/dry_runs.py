"""Asks the cluster, by dry run, what it would make of a template, before a place is chosen for it.

Admission may add to a pod's size (default requests, overhead, sidecars) and to its constraints, and
may give it scheduling gates.
"""

import time
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import replace
from hashlib import blake2b
from typing import Any, NamedTuple
from uuid import UUID

import orjson
from django.conf import settings

from batchyard.cluster.back_end import back_end
from batchyard.cluster.interface import ClusterError, Object
from batchyard.cluster.resource_quotas import quota_shortage
from batchyard.cluster.throttle import Retrier
from batchyard.cluster.user_secrets import read_stored
from batchyard.controller.binder.volumes import StorageApi
from batchyard.controller.informer.informer import Informer
from batchyard.jobs.devices import uses_of
from batchyard.jobs.pods.manifest import Target, inherited_labels, pod_manifest
from batchyard.jobs.pods.security import may_be_restricted
from batchyard.jobs.pods.user_secrets import stored_names
from batchyard.jobs.spec import (
    TaskSpec,
)
from batchyard.jobs.state import JobState
from batchyard_scheduler.model.devices import without_devices
from batchyard_scheduler.model.pod_size import pod_request
from batchyard_scheduler.model.resources import Resources, sum_of
from batchyard_scheduler.model.volumes import pod_volumes

_CONSTRAINTS = ("nodeSelector", "tolerations", "affinity", "topologySpreadConstraints")
_KEEP_SECONDS = 30.0
_KEEP_REFUSAL_SECONDS = 0.5
_TRY_SECONDS = 10.0

Measurement = dict[str, Any] | ClusterError


class _Pending(NamedTuple):
    future: Future[Measurement]
    jobs: set[UUID]
    since: float


class DryRunner:
    def __init__(self, informer: Informer, target: Target) -> None:
        self._cluster = informer.cluster
        self._loop = informer.loop
        self._events = informer.events
        self._target = target
        self._retrier = Retrier(self._cluster.throttle, 8)
        self._storage = StorageApi(informer.cluster)
        self._known: dict[bytes, tuple[float, Measurement]] = {}
        self._pending: dict[bytes, _Pending] = {}
        self._answers: dict[UUID, dict[bytes, Measurement]] = {}  # kept for those who asked, however old

    def measure(self, job: JobState) -> Measurement | None:
        """Returns each task's size, or None while a dry run is under way. `collect` then names the job."""
        answers = self._answers.setdefault(job.id, {})
        by_task = {task["name"]: self._look_up(job, task, answers) for task in job.spec["tasks"]}
        claims = [each["volumeClaimName"] for each in job.spec["volumes"] if "volumeClaimName" in each]
        claims = claims if back_end().has_api_server else []
        room = self._look_up_room(job, claims, answers) if claims or (job.bind_failures and job.pods) else {}
        if room is None or None in by_task.values():
            return None
        self.forget(job.id)
        return next((each for each in (*by_task.values(), room) if isinstance(each, ClusterError)), by_task)

    def forget(self, job: UUID) -> None:
        self._answers.pop(job, None)

    def invalidate(self, job: JobState) -> None:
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

    def _look_up(
        self, job: JobState, task: TaskSpec, answers: dict[bytes, Measurement]
    ) -> Measurement | None:
        key = _key(job, task)
        if key in self._known and self._known[key][0] < time.monotonic():
            del self._known[key]
        if key in self._known:
            answers.setdefault(key, self._known[key][1])
        if key in answers:
            return answers[key]
        secrets = stored_names(job, self._target.installation)
        self._await_answer(key, job, lambda: self._ask_until_allowed(secrets, *self._pods_to_try(job, task)))
        return None

    def _look_up_room(
        self, job: JobState, claims: list[str], answers: dict[bytes, Measurement]
    ) -> Measurement | None:
        """A dry run tries one pod. A gang that was rolled back must not half start again and again."""
        if job.id.bytes not in answers:
            placed = (pod for pod in job.pods.values() if pod.placement == job.placements)
            last = [without_devices(pod.request, uses_of(pod.devices)) for pod in placed]
            lacking = max(0, job.spec["minAvailable"] - len(job.members()))
            gang = sum_of((request, 1) for request in last[:lacking])
            self._await_answer(job.id.bytes, job, lambda: self._ask_for_room(job.namespace, gang, claims))
        return answers.get(job.id.bytes)

    def _await_answer(
        self, key: bytes, job: JobState, ask: Callable[[], Coroutine[Any, Any, Measurement]]
    ) -> None:
        if key not in self._pending:
            future = self._loop.submit(ask())
            future.add_done_callback(lambda _: self._events.wake())
            self._pending[key] = _Pending(future, set(), time.monotonic())
        self._pending[key].jobs.add(job.id)

    async def _ask_for_room(self, namespace: str, gang: Resources, claims: list[str]) -> Measurement:
        await self._cluster.throttle.wait()
        with suppress(Exception):  # if this fails, creating the pods is the only way to find out
            # Where claims can be listed, the scheduler waits for them, and says more exactly why.
            is_up_to_us = claims and not await self._storage.can_list("persistentvolumeclaims")
            for name in claims if is_up_to_us else ():
                if await self._cluster.find_object("PersistentVolumeClaim", namespace, name) is None:
                    return ClusterError(404, f"there is no PersistentVolumeClaim {name}")
            if shortage := quota_shortage(await self._cluster.resource_quotas(namespace), gang):
                return ClusterError(403, shortage)
        return {}

    def _pods_to_try(self, job: JobState, task: TaskSpec) -> list[Object]:
        as_restricted = replace(job, measured={task["name"]: {"restricted": True}})
        forms = (job, as_restricted) if may_be_restricted(task) else (job,)
        return [pod_manifest(self._target, each, task["name"], 0, attempt=0, node=None) for each in forms]

    async def _ask_until_allowed(
        self, secrets: list[str], pod: Object, restricted: Object | None = None
    ) -> Measurement:
        """A namespace's labels would not show a cluster's default standard, or a policy engine's rules."""
        try:
            if secrets:  # a job whose secret has been deleted must wait, and not be placed again and again
                await self._retrier.retry(
                    lambda: read_stored(self._cluster, settings.SECRET_NAMESPACE, secrets), _TRY_SECONDS
                )
        except ClusterError as error:
            return error
        answer = await self._ask(pod)
        if not (restricted and isinstance(answer, ClusterError)) or answer.is_transient or answer.is_invalid:
            return answer
        answer = await self._ask(restricted)
        return answer if isinstance(answer, ClusterError) else answer | {"restricted": True}

    async def _ask(self, pod: Object) -> Measurement:
        try:
            spec = (await self._retrier.retry(lambda: self._cluster.dry_run_pod(pod), _TRY_SECONDS))["spec"]
            changed = {
                key: spec[key] for key in _CONSTRAINTS if key in spec and spec[key] != pod["spec"].get(key)
            }
            if pod_volumes(spec) != pod_volumes(pod["spec"]):
                changed["volumes"] = spec.get("volumes", [])
            found = {"request": pod_request(spec), "spec": changed}
            return found | {"gated": True} if spec.get("schedulingGates") else found
        except ClusterError as error:
            return error.reworded(str(error).replace(f' "{pod["metadata"]["name"]}"', ""))
        except Exception as error:
            return ClusterError(0, f"the answer to a dry run cannot be read: {error!r}")


def _key(job: JobState, task: TaskSpec) -> bytes:
    shown = job.namespace, job.queue, job.user, job.priority, inherited_labels(job), task["template"]
    content = orjson.dumps(
        [shown, *map(job.spec.get, ("secrets", "artifacts")), "code" in job.spec], option=orjson.OPT_SORT_KEYS
    )
    # The server writes the pod's own labels into a selector that has matchLabelKeys.
    if job.spec["plugins"] or job.spec["volumes"] or b"atchLabelKeys" in content:
        content += job.id.bytes + task["name"].encode()
    return blake2b(content, digest_size=16).digest()
