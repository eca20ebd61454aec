"""Works out the idempotent operations that a job's state calls for, and tracks those already issued."""

from collections.abc import Iterator, Mapping
from datetime import datetime, timedelta
from enum import Enum, auto
from typing import NamedTuple
from uuid import UUID

from django.conf import settings

from batchyard.cluster.back_end import back_end
from batchyard.cluster.interface import Object, PodRef
from batchyard.cluster.observed import ENDED, ObservedPod
from batchyard.cluster.pod_spec import all_containers
from batchyard.controller.binder.auxiliary import digest_of
from batchyard.controller.clock import Clock
from batchyard.controller.reconciler.facts import ref_of
from batchyard.jobs.devices import uses_of
from batchyard.jobs.models import Eviction
from batchyard.jobs.pods.devices import container_requests
from batchyard.jobs.pods.files import stopping_grace
from batchyard.jobs.pods.manifest import (
    Target,
    auxiliary_manifests,
    owner_references,
    pod_annotations,
    pod_manifest,
)
from batchyard.jobs.state import Auxiliary, JobState, PodPhase, PodState
from batchyard_scheduler.model.devices import EXTENDED, Uses
from batchyard_scheduler.model.dra import PodClaim
from batchyard_scheduler.model.mentions import redact
from batchyard_scheduler.model.pod_size import is_sidecar

_ORPHAN_TTL = timedelta(hours=1)  # until then its logs can be read


class Verb(Enum):
    CREATE = auto()
    BIND = auto()  # for a pod that exists: another operator's, or one whose scheduling gates have lifted
    WATCH_LOGS = auto()  # copies them while the pod runs
    KEEP_LOGS = auto()  # for other operators' pods
    OWN = auto()  # gives a controller to a pod that has none, as one from before an upgrade
    DELETE = auto()
    EVICT = auto()
    RELEASE = auto()
    REMOVE = auto()  # deletes a finished pod, but only once its logs are stored
    ENSURE_AUXILIARY = auto()  # these two are for the job's auxiliary resources
    DELETE_AUXILIARY = auto()
    WITHDRAW = auto()  # ends the retries of an earlier operation that nothing has replaced


_RETRIED_FOR_EVER = frozenset(
    {Verb.WATCH_LOGS, Verb.DELETE, Verb.RELEASE, Verb.REMOVE, Verb.ENSURE_AUXILIARY, Verb.DELETE_AUXILIARY}
)


class Effect(NamedTuple):
    verb: Verb
    pod: PodRef
    uid: str = ""  # unknown for a pod that has not been seen


def rows_by_ref(job: JobState | None) -> dict[PodRef, PodState]:
    return {ref_of(job, pod): pod for pod in job.pods.values()} if job else {}


def is_stray(observed: ObservedPod, rows: Mapping[PodRef, PodState]) -> bool:
    row = rows.get(observed.ref)
    return row is None or row.gone or row.uid != observed.uid


def effects_for(
    job: JobState | None, rows: Mapping[PodRef, PodState], seen: Mapping[PodRef, ObservedPod], now: datetime
) -> Iterator[Effect]:
    is_expired = job is not None and (job.is_expired or job.pods_expired)
    for ref, row in rows.items():
        if row.awaits_creation and row.ungated_spec is None:
            yield Effect(Verb.CREATE, ref)
        elif row.awaits_creation and row.node:
            yield Effect(Verb.BIND, ref, row.uid)
        elif row.dismissal and not row.uid and not row.gone:
            yield Effect(Verb.DELETE, ref)
    for ref, observed in seen.items():
        if observed.deleted:
            continue
        known = rows.get(ref)
        if known is None:
            is_unwanted = _is_expired_orphan(job, observed, now)
        else:  # a row that has just been placed takes up a pod that is there from before a restore
            is_foreign = is_stray(observed, rows) and not known.awaits_creation
            is_unwanted = bool(known.dismissal) or is_expired or is_foreign
        if observed.is_half_deleted or (is_unwanted and not observed.terminating):
            yield Effect(Verb.DELETE, ref, observed.uid)
        elif known and known.eviction and not observed.terminating:
            yield Effect(Verb.EVICT, ref, observed.uid)
        elif observed.has_finalizer and (observed.terminating or (known and known.has_ended)):
            yield Effect(Verb.RELEASE, ref, observed.uid)
        elif known and known.has_ended and not observed.terminating and settings.FINISHED_POD_SECONDS >= 0:
            yield Effect(Verb.REMOVE, ref, observed.uid)
        elif known and observed.holds_space and not (observed.terminating or observed.has_controller):
            yield Effect(Verb.OWN, ref, observed.uid)
        if known and _has_running_logs(known, observed):
            yield Effect(Verb.WATCH_LOGS, ref, observed.uid)


def _has_running_logs(row: PodState, observed: ObservedPod) -> bool:
    is_staying = row.is_staying and row.uid == observed.uid and not observed.terminating
    return row.phase == PodPhase.RUNNING and is_staying and not back_end().has_exact_logs


def _is_expired_orphan(job: JobState | None, pod: ObservedPod, now: datetime) -> bool:
    """A pod with no row is left to run: the database may be at fault, and its job may yet claim it."""
    if pod.report.phase not in ENDED or (job and not job.finished_at):
        return False
    return (pod.report.finished_at or now - _ORPHAN_TTL) <= now - _ORPHAN_TTL


def effect_for_external(row: PodState, observed: ObservedPod) -> Effect | None:
    """Another operator's pod is never created or deleted."""
    if row.has_ended or observed.terminating:
        return Effect(Verb.KEEP_LOGS, observed.ref, row.uid)
    if row.eviction:
        return Effect(Verb.EVICT, observed.ref, row.uid)
    if _has_running_logs(row, observed):
        return Effect(Verb.WATCH_LOGS, observed.ref, row.uid)
    return Effect(Verb.BIND, observed.ref, row.uid) if row.awaits_creation else None


def auxiliary_to_keep(job: JobState) -> Auxiliary:
    """Auxiliary resources stay while a pod may use them, and claims until the job expires."""
    if not job.finished_at or any(pod.holds_space for pod in job.pods.values()):
        return Auxiliary(job.auxiliary)
    has_claims = any("volumeClaim" in each for each in job.spec["volumes"])
    return Auxiliary.CLAIMS if job.auxiliary and has_claims and not job.is_expired else Auxiliary.NONE


class Operation(NamedTuple):
    job: UUID
    effect: Effect
    manifest: Object | None = None  # or a patch
    auxiliary: list[Object] = []
    digest: str = ""  # of the auxiliary
    logs: tuple[str, ...] = ()  # the containers whose logs are to be kept first
    has_ended: bool = False
    node: str = ""  # for another operator's pod, and for any binding
    delay: float = 0.0  # in seconds
    grace: int | None = None  # for a deletion or an eviction, in place of the pod's own
    event: tuple[str, str] = ("", "")  # the reason and message of an eviction
    devices: Uses = ()
    claims: tuple[PodClaim, ...] = ()  # as the pod's template has them


class Expectations:
    """Remembers the operations whose results are awaited, so that each is issued only once."""

    def __init__(self, target: Target, clock: Clock) -> None:
        self._clock = clock
        self._target = target
        self._issued: dict[UUID, set[Effect]] = {}

    def forget_all(self) -> list[UUID]:
        jobs, self._issued = list(self._issued), {}
        return jobs

    def new_operations(
        self,
        key: UUID,
        job: JobState | None,
        rows: Mapping[PodRef, PodState],
        seen: Mapping[PodRef, ObservedPod],
    ) -> list[Operation]:
        operations = [self._for_auxiliary(job)] if job and job.auxiliary else []
        needs = (
            (operations[0].auxiliary, operations[0].digest)
            if operations and operations[0].digest
            else ([], "")
        )
        effects = [
            each
            for each in effects_for(job, rows, seen, self._clock.now())
            if each.verb is not Verb.OWN or owner_references(self._target, each.pod.namespace)
        ]
        given = self._issued.pop(key, set())
        wanted = {*effects, *(each.effect for each in operations)}
        operations = [
            each
            for each in operations
            if each.effect not in given and (each.auxiliary or each.effect.verb is Verb.DELETE_AUXILIARY)
        ]
        operations += [
            self._for_pod(Operation(key, each, None, *needs), job, rows.get(each.pod))
            for each in effects
            if each not in given
        ]
        ended = {each.pod for each in given if each.verb in _RETRIED_FOR_EVER} - {each.pod for each in wanted}
        operations += [Operation(key, Effect(Verb.WITHDRAW, ref)) for ref in ended]
        if wanted:  # last, so that an operation that could not be built does not count as issued
            self._issued[key] = wanted
        return operations

    def new_external_operations(self, job: JobState, seen: Mapping[str, ObservedPod]) -> list[Operation]:
        is_expired = self._have_logs_expired(job)
        rows = (row for row in job.pods.values() if not (row.gone or is_expired) and row.uid in seen)
        wanted = {effect: row for row in rows if (effect := effect_for_external(row, seen[row.uid]))}
        given = self._issued.pop(job.id, set())
        if wanted:
            self._issued[job.id] = set(wanted)
        ended = {each.pod for each in given if each.verb is Verb.WATCH_LOGS and each not in wanted}
        return [Operation(job.id, Effect(Verb.WITHDRAW, ref)) for ref in ended] + [
            self._for_pod(Operation(job.id, effect, node=row.node), job, row)
            for effect, row in wanted.items()
            if effect not in given
        ]

    def _for_auxiliary(self, job: JobState) -> Operation:
        ref, left = PodRef(job.namespace, str(job.id)), auxiliary_to_keep(job)
        objects = auxiliary_manifests(self._target, job)
        if left == job.auxiliary:
            wanted = [] if job.finished_at or job.deleted_at else objects  # a new job may have the name
            return Operation(
                job.id, Effect(Verb.ENSURE_AUXILIARY, ref, digest := digest_of(wanted)), None, wanted, digest
            )
        unwanted = [
            each for each in objects if left == Auxiliary.NONE or each["kind"] != "PersistentVolumeClaim"
        ]
        return Operation(job.id, Effect(Verb.DELETE_AUXILIARY, ref, left), None, unwanted)

    def _for_pod(self, operation: Operation, job: JobState | None, pod: PodState | None) -> Operation:
        if job is None or pod is None:
            return operation
        if operation.effect.verb in (Verb.CREATE, Verb.BIND):
            operation = _with_devices(operation, job.task(pod.task)["template"]["spec"], uses_of(pod.devices))
        if operation.effect.verb is Verb.CREATE:
            return operation._replace(
                manifest=pod_manifest(
                    self._target, job, pod.task, pod.index, pod.attempt, pod.node, operation.devices
                )
            )
        if operation.effect.verb is Verb.BIND:
            return operation._replace(node=pod.node)
        if operation.effect.verb is Verb.OWN:
            metadata = {
                "uid": operation.effect.uid,
                "ownerReferences": owner_references(self._target, job.namespace),
                "annotations": pod_annotations(job, pod.task),
            }
            return operation._replace(manifest={"metadata": metadata})
        spec = job.task(pod.task)["template"]["spec"]
        if not self._target.is_local:
            operation = operation._replace(grace=stopping_grace(job.spec, spec))
        if operation.effect.verb is Verb.EVICT:
            operation = operation._replace(event=_eviction_event(job, pod))
        elif operation.effect.verb is Verb.REMOVE:
            age = (self._clock.now() - pod.finished_at).total_seconds() if pod.finished_at else 0
            # The end was dated by its node's clock, which may be ahead.
            operation = operation._replace(delay=max(0, settings.FINISHED_POD_SECONDS - max(0, age)))
        if job.deleted_at or not pod.uid or pod.phase == PodPhase.BINDING or self._have_logs_expired(job):
            return operation
        containers = all_containers(spec)
        if operation.effect.verb is Verb.WATCH_LOGS:  # its other init containers have ended
            containers = [*filter(is_sidecar, spec.get("initContainers", ())), *spec["containers"]]
        names = tuple(each["name"] for each in containers)
        return operation._replace(logs=names, has_ended=pod.has_ended, node=pod.node if pod.name else "")

    def _have_logs_expired(self, job: JobState) -> bool:
        """An ended pod may lie in the cluster for longer than its logs are to be kept."""
        cutoff = self._clock.now() - timedelta(days=settings.LOG_RETENTION_DAYS)
        return job.finished_at is not None and job.finished_at < cutoff


def _with_devices(operation: Operation, spec: Object, uses: Uses) -> Operation:
    if not (uses or "resourceClaims" in spec):
        return operation
    whole = (use for each in container_requests(spec, uses) for use in each.uses)
    return operation._replace(
        devices=(*(each for each in uses if each.claim != EXTENDED), *whole),
        claims=tuple(map(PodClaim.read, spec.get("resourceClaims") or ())),
    )


def _eviction_event(job: JobState, pod: PodState) -> tuple[str, str]:
    """Whoever may read the namespace's events reads this, so it names only jobs of the pod's own queue."""
    assert pod.eviction
    just_made = next((each for each in job.new_evictions if each.id == pod.eviction), None)
    eviction = just_made or Eviction.objects.get(id=pod.eviction)
    why = redact(eviction.message, lambda mention: mention.queue == job.queue)
    return eviction.cause, f"Evicted by Batchyard: {why}"
