"""What a job's stored state calls for in the cluster. Asking twice does no harm."""

from collections.abc import Iterator, Mapping
from datetime import datetime, timedelta
from enum import Enum, auto
from typing import NamedTuple

from batchyard.cluster.interface import PodRef
from batchyard.cluster.observed import ENDED, ObservedPod
from batchyard.control.facts import ref_of
from batchyard.jobs.state import Companions, JobState, PodState

_DEBRIS_AFTER = timedelta(hours=1)  # until then its logs can be read


class Verb(Enum):
    CREATE = auto()
    BIND = auto()  # these two are for other operators' pods
    KEEP_LOGS = auto()
    DELETE = auto()
    EVICT = auto()
    RELEASE = auto()
    FURNISH = auto()  # these two are for the job's companion objects
    CLEAR = auto()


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
        if row.awaits_creation:
            yield Effect(Verb.CREATE, ref)
        elif row.dismissal and not row.uid and not row.gone:
            yield Effect(Verb.DELETE, ref)
    for ref, observed in seen.items():
        if observed.deleted:
            continue
        known = rows.get(ref)
        if known is None:
            is_unwanted = _is_debris(job, observed, now)
        else:  # a row that has just been placed takes up a pod that is there from before a restore
            is_foreign = is_stray(observed, rows) and not known.awaits_creation
            is_unwanted = bool(known.dismissal) or is_expired or is_foreign
        if observed.is_half_deleted or (is_unwanted and not observed.terminating):
            yield Effect(Verb.DELETE, ref, observed.uid)
        elif known and known.eviction and not observed.terminating:
            yield Effect(Verb.EVICT, ref, observed.uid)
        elif observed.has_finalizer and (observed.terminating or (known and known.has_ended)):
            yield Effect(Verb.RELEASE, ref, observed.uid)


def _is_debris(job: JobState | None, pod: ObservedPod, now: datetime) -> bool:
    """One with no row is left to run, since the database may be at fault. Its job may yet take it up."""
    if pod.report.phase not in ENDED or (job and not job.finished_at):
        return False
    return (pod.report.finished_at or now - _DEBRIS_AFTER) <= now - _DEBRIS_AFTER


def effect_for_guest(row: PodState, observed: ObservedPod) -> Effect | None:
    """Another operator's pod is never created or deleted."""
    if row.has_ended or observed.terminating:
        return Effect(Verb.KEEP_LOGS, observed.ref, row.uid)
    if row.eviction:
        return Effect(Verb.EVICT, observed.ref, row.uid)
    return Effect(Verb.BIND, observed.ref, row.uid) if row.awaits_creation else None


def companions_to_keep(job: JobState) -> Companions:
    """They stay for as long as a pod may use them, and claims until the job expires."""
    if not job.finished_at or any(pod.holds_space for pod in job.pods.values()):
        return Companions(job.companions)
    has_claims = any("volumeClaim" in each for each in job.spec["volumes"])
    return Companions.CLAIMS if job.companions and has_claims and not job.is_expired else Companions.NONE
