"""Groups external pods into jobs, on the control thread. A pod in no job counts as another scheduler's."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple
from uuid import UUID

from django.conf import settings

from batchyard.cluster.observed import ObservedPod
from batchyard.controller.adoption import admission
from batchyard.controller.adoption.labels import SchedulingLabels
from batchyard.controller.adoption.pod_grouper import Address, PodGrouper, Source, source_for
from batchyard.controller.adoption.pod_index import PodIndex
from batchyard.controller.adoption.tasks import GroupOwner, ObservedGroup, external_of, is_alive
from batchyard.controller.clock import Clock
from batchyard.controller.informer.events import Synced
from batchyard.controller.informer.faults import cause_of
from batchyard.controller.informer.informer import Informer
from batchyard.controller.informer.stores import WorkloadSeen
from batchyard.controller.periodic import Interval
from batchyard.controller.reconciler import requeue
from batchyard.core.bulk import chunks
from batchyard.jobs.models import Job, Pod
from batchyard.jobs.state import JobState
from batchyard.leadership.lease import Term
from batchyard.queues.policy import current_policy, lock_policy
from batchyard.queues.scheduling import Policy
from batchyard_scheduler.model.reason import Reason

_GROUPS_PER_TRANSACTION = 100
_CYCLES_BETWEEN_TRIES = 5  # after a refusal that may be lifted with no change to the pod
_PASSING = (admission.QUEUE_FULL, requeue.CODE)


class _Open(NamedTuple):
    id: UUID
    queue: str


class Adopter:
    def __init__(self, term: Term, informer: Informer, clock: Clock) -> None:
        self.pod_index = PodIndex()
        self.wait_reasons: dict[UUID, Reason] = {}  # of jobs that the scheduler is not asked about
        self.leaves_alone: Callable[[ObservedPod], bool] = lambda pod: False  # unless it has a row already
        self._term = term
        self._clock = clock
        self._observed = informer.cache
        self._work = informer.work
        self.grouper = PodGrouper(informer.watch_kind)
        self._open: dict[Source, _Open] = {}  # the unfinished jobs
        self._followers: dict[Address, set[UUID]] = {}  # the same, by their workloads
        self._is_loaded = False
        self._unsorted: dict[str, None] = {}
        self._policy: Policy | None = None
        self._retry_interval = Interval(clock, _CYCLES_BETWEEN_TRIES * settings.CYCLE_SECONDS)

    def catch_up(self) -> None:
        """Queues the jobs whose pods or workloads changed. They must be reconciled before the next cycle."""
        if not self._is_loaded:
            self._load()
        self._apply_events()
        if not (self._unsorted or self.pod_index.unbound or self.pod_index.refusals):
            return
        policy = current_policy()
        if policy is not self._policy:
            self._policy = policy
            self._unsorted |= dict.fromkeys([*self.pod_index.unbound, *self.pod_index.refusals])
        elif self._retry_interval.has_elapsed():
            refusals = self.pod_index.refusals.items()
            self._unsorted |= {uid: None for uid, reason in refusals if reason.code in _PASSING}
        self._sort(policy)

    def sort_again(self) -> None:
        """Call it when `leaves_alone` may give other answers."""
        self._unsorted |= dict.fromkeys(self.pod_index.pods)

    def group(self, job: JobState) -> ObservedGroup:
        source = Source(**job.adopted_spec["source"])
        workload, owner = self.grouper.workload_of(source), None
        if source.kind == "PodGroup" and not job.finished_at:
            # An operator may delete the PodGroup when its work is done, so the job remembers the owner.
            known = Source(**job.adopted_spec["owner"]) if "owner" in job.adopted_spec else None
            owner = (workload and source_for(workload.owner, source.namespace)) or known
        kinds = [each.watched_as for each in (source, owner) if each and not job.finished_at]
        is_listed = {kind: self.grouper.is_available(kind) is not None for kind in kinds if kind}
        return ObservedGroup(
            self.pod_index.pods_of(job.id),
            workload,
            is_listed.get(source.watched_as, True),
            self.pod_index.succeeded(source),
            self.pod_index.rejection(source),
            owner and GroupOwner(owner, is_listed[owner.watched_as], self.grouper.workload_of(owner)),
        )

    def stored(self, job: JobState) -> None:
        pod_index, source = self.pod_index, Source(**job.adopted_spec["source"])
        placed = {row.uid for row in job.pods.values() if not row.gone}
        for uid in {*placed, *pod_index.rows.uids(job.id)}:
            pod_index.rows.tie(uid, [job.id] if uid in placed else ())
        for uid, pod in pod_index.pods_of(job.id).items():
            if pod.deleted:
                pod_index.forget(uid)
            elif job.finished_at and uid not in placed:
                self._unsorted[uid] = None
        self.wait_reasons.pop(job.id, None)
        if job.reason and not job.wants_pods:
            self.wait_reasons[job.id] = Reason(job.reason_code, job.reason)
        if job.finished_at and source in self._open and self._open[source].id == job.id:
            del self._open[source]
            self._followers[source.address].discard(job.id)
            if not self._followers[source.address]:
                del self._followers[source.address]

    def _load(self) -> None:
        jobs = Job.objects.unfinished().exclude(source="")
        for key, queue, source in jobs.values_list("id", "queue", "spec__source"):
            self._note_open(Source(**source), key, queue)
        for uid, key in Pod.objects.filter(gone=False).exclude(name="").values_list("uid", "job_id"):
            self.pod_index.rows.tie(uid, [key])
        self._is_loaded = True

    def _note_open(self, source: Source, key: UUID, queue: str) -> None:
        self._open[source] = _Open(key, queue)
        self._followers.setdefault(source.address, set()).add(key)
        self._work.add(key)

    def _apply_events(self) -> None:
        while self._observed.for_adopter:
            match event := self._observed.for_adopter.popleft():
                case ObservedPod():
                    self.pod_index.see(event)
                    self._unsorted[event.uid] = None
                case WorkloadSeen(address, workload) if self.grouper.see(address, workload):
                    self._unsorted |= dict.fromkeys(self.pod_index.readers.uids(address))
                    self._work.add_all(self._followers.get(address, ()))
                case Synced(kind, is_available):
                    self.grouper.synced(kind, is_available)
                    self.sort_again()
                    self._work.add_all(each.id for each in self._open.values())

    def _sort(self, policy: Policy) -> None:
        without_job: dict[Source, list[ObservedPod]] = {}
        for pod in filter(None, map(self.pod_index.pods.get, self._unsorted)):
            with self._isolating(pod):
                if source := self._sort_pod(policy, pod):
                    without_job.setdefault(source, []).append(pod)
        for sources in chunks(without_job, _GROUPS_PER_TRANSACTION):
            refusals = self._open_or_narrow({source: without_job[source] for source in sources})
            for source in sources:
                for pod in without_job[source]:
                    with self._isolating(pod):
                        if source in refusals:
                            self._assign(pod, refusals[source])
                        else:
                            self._join(policy, pod, source)
        self._unsorted.clear()

    def _sort_pod(self, policy: Policy, pod: ObservedPod) -> Source | None:
        """Returns its source, if that has no job yet."""
        pod_index, read = self.pod_index, list[Address]()
        source = self.grouper.source_of(pod, external_of(pod), read)
        pod_index.readers.tie(pod.uid, read)
        self._touch(pod_index.sources.of(pod.uid))
        pod_index.sources.tie(pod.uid, [source] if isinstance(source, Source) else ())
        self._touch(pod_index.sources.of(pod.uid))
        if (job := pod_index.rows.of(pod.uid)) or not is_alive(pod) or self.leaves_alone(pod):
            self._assign(pod, job)
        elif isinstance(source, Reason):
            self._assign(pod, source)
        elif source in self._open:
            self._join(policy, pod, source)
        else:
            return source
        return None

    @contextmanager
    def _isolating(self, pod: ObservedPod) -> Iterator[None]:
        """A pod that has a row stays in its job, and any other waits for another try."""
        try:
            yield
        except Exception as error:
            if not requeue.is_isolated_fault(error):
                raise
            refusal = self._note_fault(pod, error)
            with suppress(Exception):
                self._assign(pod, self.pod_index.rows.of(pod.uid) or (refusal if is_alive(pod) else None))

    def _note_fault(self, pod: ObservedPod, error: Exception) -> Reason:
        if not pod.deleted:
            self._observed.faults.note("pods", "/".join(pod.ref), cause_of(error), error)
        return Reason(requeue.CODE, f"{cause_of(error)}; it will be tried again")

    def _open_or_narrow(self, groups: dict[Source, list[ObservedPod]]) -> dict[Source, Reason]:
        try:
            return self._open_jobs(groups)
        except Exception as error:
            if not requeue.is_isolated_fault(error):
                raise
            self._is_loaded = True  # the transaction is known to have been rolled back
            if len(groups) == 1:
                return {source: self._note_fault(pods[0], error) for source, pods in groups.items()}
        refusals: dict[Source, Reason] = {}
        for half in chunks(groups, (len(groups) + 1) // 2):
            refusals |= self._open_or_narrow({source: groups[source] for source in half})
        return refusals

    def _open_jobs(self, groups: dict[Source, list[ObservedPod]]) -> dict[Source, Reason]:
        """Returns why not, for those that no queue takes."""
        self._is_loaded = False  # if the commit's outcome is unknown, the jobs are read again
        with self._term.fenced():
            lock_policy(to_edit=False)
            policy = current_policy()
            results = {source: self._take_in(policy, source, pods) for source, pods in groups.items()}
        self._is_loaded = True
        for source, job in results.items():
            if isinstance(job, JobState):
                self._note_open(source, job.id, job.queue)
        return {source: each for source, each in results.items() if isinstance(each, Reason)}

    def _take_in(self, policy: Policy, source: Source, pods: list[ObservedPod]) -> JobState | Reason:
        workload, external, notes = self.grouper.workload_of(source), external_of(pods[0]), []
        # A job's queue is for good, and what cannot be read may have named it.
        if workload and workload.problem:
            return Reason("Unsupported", f"{source.kind} {source.name}: {workload.problem}")
        if all(external_of(pod).problem for pod in pods):
            return Reason("Unsupported", external.problem)
        unread = [kind for kind, _ in external.groups] if source.kind != "PodGroup" else []
        for kind in unread + [source.watched_as] * bool(source.watched_as and not workload):
            notes.append(
                f"the cluster has no {kind}, or does not let Batchyard read them, so they set no gang"
            )
        labels = workload.labels if workload else SchedulingLabels()
        for pod in pods:
            labels = labels.before(external_of(pod).labels)
        return admission.take_in(policy, source, labels, external, notes, self._clock.now())

    def _join(self, policy: Policy, pod: ObservedPod, source: Source) -> None:
        job = self._open[source]
        self._assign(
            pod, admission.objection(policy, job.queue, source.namespace, external_of(pod)) or job.id
        )

    def _assign(self, pod: ObservedPod, outcome: UUID | Reason | None) -> None:
        job = outcome if isinstance(outcome, UUID) else None
        self._work.add_all(filter(None, (job, self.pod_index.jobs.of(pod.uid))))
        self.pod_index.jobs.tie(pod.uid, [job] if job else ())
        had_fault = _is_fault(self.pod_index.refusals.pop(pod.uid, None))
        if had_fault and not _is_fault(outcome):
            self._observed.faults.clear("pods", "/".join(pod.ref))
        if isinstance(outcome, Reason):
            self.pod_index.refusals[pod.uid] = outcome
        self._observed.pods.count_as_other(pod, is_other=job is None)
        if pod.deleted and job is None:
            self.pod_index.forget(pod.uid)

    def _touch(self, source: Source | None) -> None:
        if source and source in self._open:
            self._work.add(self._open[source].id)


def _is_fault(outcome: UUID | Reason | None) -> bool:
    return isinstance(outcome, Reason) and outcome.code == requeue.CODE
