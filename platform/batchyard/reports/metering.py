"""Adds pods' time to the buckets.

A meter changes in the transaction that charges for the change, under the clock's lock. So a crash or
a second worker can neither lose a second nor count it twice.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import Any, cast
from uuid import UUID

from django.db import connection, transaction
from django.db.models import Count, F, Q, QuerySet
from django.utils import timezone

from batchyard.core.bulk import chunks, insert_rows
from batchyard.jobs.models import Pod
from batchyard.jobs.state import DeletionReason
from batchyard.queues.models import Figures
from batchyard.queues.policy import current_policy
from batchyard.reports.measures import MEASURES, measure
from batchyard.reports.models import GRAINS, HOUR, MINUTE, SUMS, Bucket, Capacity, Clock, IdleHour, Meter
from batchyard.reports.spending import Spender
from batchyard_scheduler.model.decisions import UNCHARGED
from batchyard_scheduler.model.quantity import is_gpu
from batchyard_scheduler.model.queue import QueueTree
from batchyard_scheduler.model.resources import parse_resources

_MINUTES_KEPT_FOR = 7 * HOUR
_PODS_PER_TRANSACTION = 500
_PODS_PER_RUN = 20_000  # so that a long history does not keep the worker from other tasks
_COLUMNS = (*MEASURES, "gpu_lost", "gpu_measured", "gpu_used")
_LONGEST_SAMPLE = 300  # seconds; what was idle during a longer outage is not known
_PAYER = ("queue", "owner_id", "username")
_OPEN = Meter.objects.filter(state__lt=Meter.SETTLED)
_ADD = (
    f"INSERT INTO {{table}} (grain, start, queue, owner_id, username, {', '.join(_COLUMNS)}) VALUES {{rows}} "
    "ON CONFLICT (grain, start, queue, owner_id) DO UPDATE SET "
    + ", ".join(f"{each} = {{table}}.{each} + excluded.{each}" for each in _COLUMNS)
)

Payer = tuple[str, int, str]


def roll_up() -> None:
    """Counts the pods that are new or have changed, and running ones up to now."""
    newest = Meter.objects.order_by("-pod_id").values_list("pod_id", flat=True).first()
    has_ended = Q(pod__finished_at__isnull=False) | Q(pod__stuck_since__isnull=False) | Q(pod__gone=True)
    changed = _OPEN.filter(has_ended | Q(state=Meter.WAITING, pod__started_at__lte=timezone.now()))
    new = _first(Pod.objects.filter(id__gt=newest) if newest else Pod.objects.all())
    # A pod that has ended may have passed a claim that it shared on to another of its job.
    sharing = changed.filter(pod__devices__isnull=False).values("pod__job_id")
    heirs = _OPEN.filter(pod__job_id__in=sharing, state=Meter.RUNNING)
    _count(list(dict.fromkeys([*(changed | heirs).values_list("pod_id", flat=True), *new])))
    with _ledger() as ledger:
        Bucket.objects.filter(grain=MINUTE, start__lt=ledger.first_minute).delete()
        if len(new) < _PODS_PER_RUN:
            Clock.objects.update(complete_at=ledger.now)


def sweep() -> None:
    """Finds the pods that `roll_up` passed over, since a leader whose clock is behind gives older ids."""
    _count(_first(Pod.objects.filter(meter__isnull=True)))


def settle_job(job: UUID) -> None:
    """The job is about to be deleted, and its pods with it."""
    pods = Pod.objects.filter(Q(meter__isnull=True) | Q(meter__state__lt=Meter.SETTLED), job=job)
    _count(list(pods.values_list("id", flat=True)), is_last_chance=True)


def count_use(readings: Iterable[tuple[Payer, int, int, int, int]]) -> None:
    """Each is a payer, the GPUs that were measured, those that were used, and since and until when."""
    with _ledger() as ledger:
        for payer, measured, used, since, until in readings:
            ledger.charge(payer, [0] * _COLUMNS.index("gpu_measured") + [measured, used], since, until)


def open_budgets(tree: QueueTree) -> None:
    """For queues that are being edited, so that a new budget has its figures as soon as it applies."""
    with _ledger(tree):
        pass


def close_period(queue: str, key: str, is_deleted: bool) -> None:
    """Files the queue's use so far under `key`, since the queue is about to move or to be deleted."""
    pods = Pod.objects.filter(Q(meter__isnull=True) | Q(meter__state__lt=Meter.SETTLED), job__queue=queue)
    _count(list(pods.values_list("id", flat=True)), is_last_chance=is_deleted)
    with _ledger():
        pass  # it charges running pods up to now, and its lock lasts until the caller's transaction ends
    Bucket.objects.filter(queue=queue).update(queue=key)


def _first(pods: QuerySet[Pod]) -> list[UUID]:
    return list(pods.order_by("id").values_list("id", flat=True)[:_PODS_PER_RUN])


class _Ledger:
    def __init__(self, now: int, budgets: Spender) -> None:
        self.now, self.budgets = now, budgets
        self.first_minute = (now - _MINUTES_KEPT_FOR) // MINUTE * MINUTE
        self._sums: dict[tuple[int, int, str, int], list[int]] = defaultdict(lambda: [0] * len(_COLUMNS))
        self._names: dict[int, str] = {}

    def charge(self, payer: Payer, amounts: Sequence[int], since: int, until: int) -> None:
        """Backwards in time it is a refund: a pod's end may be learnt long after it came."""
        queue, owner, self._names[payer[1]] = payer
        sign, (since, until) = 1 if since <= until else -1, sorted((since, until))
        for grain in GRAINS if since < until else ():
            first = max(since, self.first_minute) if grain == MINUTE else since
            for start in range(first - first % grain, until, grain):
                seconds = sign * (min(until, start + grain) - max(since, start))
                sums = self._sums[grain, start, queue, owner]
                for index, amount in enumerate(amounts):
                    sums[index] += amount * seconds

    def save(self) -> None:
        self.budgets.save()
        rows = ((*key, self._names[key[-1]], *sums) for key, sums in self._sums.items() if any(sums))
        with connection.cursor() as cursor:
            for chunk in chunks(rows, 200):
                places = ", ".join([f"({', '.join(['%s'] * len(chunk[0]))})"] * len(chunk))
                values: list[Any] = [value for row in chunk for value in row]
                cursor.execute(_ADD.format(table=Bucket._meta.db_table, rows=places), values)


@contextmanager
def _ledger(tree: QueueTree | None = None) -> Iterator[_Ledger]:
    """Takes the clock's lock, and charges running pods up to now."""
    with transaction.atomic():
        clock, _ = Clock.objects.select_for_update().get_or_create(pk=1)
        now = max(clock.at, _seconds(timezone.now()))
        ledger = _Ledger(now, Spender(tree or current_policy().tree, clock.at, now))
        if ledger.now > clock.at:
            running = _OPEN.filter(state=Meter.RUNNING).values_list(*_PAYER)
            for queue, owner, username, *amounts in running.annotate(*SUMS):
                ledger.charge((queue, owner, username), amounts, clock.at, ledger.now)
            budgeted = _OPEN.filter(state=Meter.RUNNING, queue__in=ledger.budgets.queues)
            for queue, user, request, pods in budgeted.values_list(
                "queue", "username", "pod__request"
            ).annotate(Count("pk")):
                ledger.budgets.spend(queue, user, request, clock.at, ledger.now, pods)
            _count_idle(max(clock.at, ledger.now - _LONGEST_SAMPLE) if clock.at else ledger.now, ledger.now)
            Clock.objects.update(at=ledger.now)
        yield ledger
        ledger.save()


def _count_idle(since: int, until: int) -> None:
    """Takes what is idle now to have been so since the last count."""
    resources = Capacity.objects.values_list("resources", flat=True).first() or {}
    if not (
        free := {name: each["free"] for name, each in resources.items() if is_gpu(name) and each["free"]}
    ):
        return
    wanted = Counter[str]()
    parents = current_policy().tree.children
    for queue, status in Figures.objects.values_list("queue", "status"):
        if queue not in parents:
            wanted += Counter(parse_resources(status["demand"])) - Counter(parse_resources(status["used"]))
    if idle := measure({name: min(amount, wanted[name]) for name, amount in free.items()})[0]:
        for start in range(since - since % HOUR, until, HOUR):
            seconds = min(until, start + HOUR) - max(since, start)
            IdleHour.objects.get_or_create(start=start, defaults={"gpu": 0})
            IdleHour.objects.filter(start=start).update(gpu=F("gpu") + idle * seconds)


def _count(ids: list[UUID], is_last_chance: bool = False) -> None:
    for chunk in chunks(ids, _PODS_PER_TRANSACTION):
        # Read before the lock, to leave other writers a gap. A pod's times never change once they are set.
        facts = (
            "id",
            "request",
            "started_at",
            "finished_at",
            "stuck_since",
            "gone",
            "dismissal",
            "eviction__cause",
        )
        payers = ("job__queue", "job__owner_id", "job__owner__username")
        pods = list(Pod.objects.filter(id__in=chunk).values_list(*facts, *payers))
        with _ledger() as ledger:
            present = Pod.objects.filter(id__in=chunk).values_list(
                "id", "meter__state", *(f"meter__{each}" for each in MEASURES)
            )
            meters = {key: meter for key, *meter in present}
            rows = []
            for key, request, started_at, finished_at, stuck_since, gone, dismissal, cause, *whose in pods:
                if key not in meters or meters[key][0] == Meter.SETTLED:
                    continue
                (state, *amounts), payer = meters[key], cast(Payer, tuple(whose))
                # A stuck pod's node is most often dead, and then nobody will ever see it end.
                finished_at = min(filter(None, (finished_at, stuck_since)), default=None)
                end = _seconds(finished_at) if finished_at else ledger.now
                if state != Meter.RUNNING:
                    state, amounts = Meter.WAITING, list(measure(request))
                has_ended = finished_at or gone or is_last_chance
                if started_at:
                    start = _seconds(started_at)
                    since = ledger.now if state == Meter.RUNNING else start
                    until = max(start, end) if has_ended else max(since, end)
                    ledger.charge(payer, amounts, since, until)
                    if is_lost := has_ended and dismissal == DeletionReason.EVICTED:
                        ledger.charge(payer, [0] * len(MEASURES) + amounts[:1], start, until)
                    ledger.budgets.spend(
                        payer[0], payer[2], request, since, start if is_lost and cause in UNCHARGED else until
                    )
                    state, amounts = Meter.RUNNING if start <= ledger.now else state, list(measure(request))
                rows.append((key, Meter.SETTLED if has_ended else state, *payer, *amounts))
            Meter.objects.filter(pod_id__in=[row[0] for row in rows]).delete()
            insert_rows(Meter, ("pod_id", "state", *_PAYER, *MEASURES), rows)


def _seconds(moment: datetime) -> int:
    return int(moment.timestamp())
