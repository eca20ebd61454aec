"""Effects, with all that the binder needs to carry them out."""

from collections.abc import Mapping
from datetime import timedelta
from typing import NamedTuple
from uuid import UUID

from django.conf import settings
from django.utils import timezone

from batchyard.cluster.interface import Object, PodRef
from batchyard.cluster.observed import ObservedPod
from batchyard.cluster.pod_spec import all_containers
from batchyard.control.companions import digest_of
from batchyard.control.effects import Effect, Verb, companions_to_keep, effect_for_guest, effects_for
from batchyard.jobs.pod_manifest import Target, companion_manifests, pod_manifest
from batchyard.jobs.state import Companions, JobState, PodPhase, PodState


class Order(NamedTuple):
    job: UUID
    effect: Effect
    manifest: Object | None = None
    companions: list[Object] = []
    digest: str = ""  # of the companions
    logs: tuple[str, ...] = ()  # the containers whose logs are to be kept first
    has_ended: bool = False
    node: str = ""  # for another operator's pod


class OrderBook:
    """Gives each order once, for as long as it is called for."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._given: dict[UUID, set[Effect]] = {}

    def forget_all(self) -> list[UUID]:
        jobs, self._given = list(self._given), {}
        return jobs

    def new_orders(
        self,
        key: UUID,
        job: JobState | None,
        rows: Mapping[PodRef, PodState],
        seen: Mapping[PodRef, ObservedPod],
    ) -> list[Order]:
        orders = [self._for_companions(job)] if job and job.companions else []
        needs = (orders[0].companions, orders[0].digest) if orders and orders[0].digest else ([], "")
        effects = list(effects_for(job, rows, seen, timezone.now()))
        given = self._given.pop(key, set())
        wanted = {*effects, *(each.effect for each in orders)}
        orders = [
            each
            for each in orders
            if each.effect not in given and (each.companions or each.effect.verb is Verb.CLEAR)
        ]
        orders += [
            self._for_pod(Order(key, each, None, *needs), job, rows.get(each.pod))
            for each in effects
            if each not in given
        ]
        if wanted:  # last, so that an order that could not be made does not count as given
            self._given[key] = wanted
        return orders

    def orders_for_guests(self, job: JobState, seen: Mapping[str, ObservedPod]) -> list[Order]:
        # An ended pod may lie in the cluster for longer than its logs are to be kept.
        cutoff = timezone.now() - timedelta(days=settings.LOG_RETENTION_DAYS)
        is_expired = job.finished_at and job.finished_at < cutoff
        rows = (row for row in job.pods.values() if not (row.gone or is_expired) and row.uid in seen)
        wanted = {effect: row for row in rows if (effect := effect_for_guest(row, seen[row.uid]))}
        given = self._given.pop(job.id, set())
        if wanted:
            self._given[job.id] = set(wanted)
        return [
            self._for_pod(Order(job.id, effect, node=row.node), job, row)
            for effect, row in wanted.items()
            if effect not in given
        ]

    def _for_companions(self, job: JobState) -> Order:
        ref, left = PodRef(job.namespace, str(job.id)), companions_to_keep(job)
        objects = companion_manifests(self._target, job)
        if left == job.companions:
            wanted = [] if job.finished_at or job.deleted_at else objects  # its name may be another's by now
            return Order(job.id, Effect(Verb.FURNISH, ref, digest := digest_of(wanted)), None, wanted, digest)
        unwanted = [
            each for each in objects if left == Companions.NONE or each["kind"] != "PersistentVolumeClaim"
        ]
        return Order(job.id, Effect(Verb.CLEAR, ref, left), None, unwanted)

    def _for_pod(self, order: Order, job: JobState | None, pod: PodState | None) -> Order:
        if job is None or pod is None:
            return order
        if order.effect.verb is Verb.CREATE:
            return order._replace(
                manifest=pod_manifest(self._target, job, pod.task, pod.index, pod.attempt, pod.node)
            )
        if job.deleted_at or not pod.uid or pod.phase == PodPhase.BINDING:
            return order
        spec = job.task(pod.task)["template"]["spec"]
        names = tuple(each["name"] for each in all_containers(spec))
        return order._replace(logs=names, has_ended=pod.has_ended)
