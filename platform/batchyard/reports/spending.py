"""Charges budgets for pods' time. It is part of the metering's ledger, and shares its lock."""

from django.db.models import F, Sum

from batchyard.core.bulk import chunks
from batchyard.queues.budgets import Burn, account_of
from batchyard.queues.models import Spending
from batchyard.reports.models import HOUR, Bucket
from batchyard.webhooks.outbox import Ending, announce
from batchyard_scheduler.model.quantity import is_gpu
from batchyard_scheduler.model.queue import QueueTree
from batchyard_scheduler.model.resources import Resources

_Key = tuple[str, str, str]  # a queue, a user or "" for all, and a resource


class Spender:
    def __init__(self, tree: QueueTree, counted_until: float, now: float) -> None:
        """Drops the accounts of past periods and budgets, and opens those of the present ones."""
        self._tree, self._counted_until = tree, counted_until or now
        self._periods = {
            (name, resource): budget.period_at(now)
            for name, budget in tree.budgets.items()
            for resource in {*budget.hours, *budget.hours_per_user}
        }
        self.queues = {leaf for name in tree.budgets for leaf in tree.leaves(name)}
        self._rows: dict[_Key, Spending] = {}
        self._stored: dict[_Key, tuple[object, ...]] = {}
        outdated = []
        for row in Spending.objects.all():
            if self._periods.get((row.queue, row.resource)) == (row.start, row.end):
                key = row.queue, row.username, row.resource
                self._rows[key], self._stored[key] = row, _state_of(row)
            else:
                outdated.append(row.pk)
        for some in chunks(outdated, 900):
            Spending.objects.filter(pk__in=some).delete()
        for queue, resource in self._periods:
            if (queue, "", resource) not in self._rows:
                self._open(queue, resource)

    def spend(
        self, leaf: str, user: str, request: Resources, since: float, until: float, pods: int = 1
    ) -> None:
        """Backwards in time it is a refund."""
        for queue in self._tree.path(leaf) if leaf in self.queues else ():
            for resource, amount in request.items():
                if period := self._periods.get((queue.name, resource)):
                    seconds = max(until, period[0]) - max(since, period[0])
                    self._add(queue.name, user, resource, amount * pods * seconds)

    def save(self) -> None:
        news = []
        for (queue, user, resource), row in self._rows.items():
            burn = Burn(self._tree.budgets[queue], account_of(row))
            level = burn.level if resource in burn.budget.limits(user or None) else ""
            row.spent_at = (row.spent_at or self._counted_until) if level == "spent" else None
            if level and row.announced not in (level, "spent"):
                details = {"queue": queue, "user": user or None, **burn.figures(), "message": burn.message}
                news.append(Ending("budget", details, event=level))
            row.announced = level
        changed = [row for key, row in self._rows.items() if self._stored.get(key) != _state_of(row)]
        for row in changed:
            row.pk = None
        Spending.objects.bulk_create(
            changed,
            batch_size=100,
            update_conflicts=True,
            unique_fields=["queue", "username", "resource"],
            update_fields=["seconds", "spent_at", "announced"],
        )
        announce(news)

    def _open(self, queue: str, resource: str) -> None:
        """A budget that is set in the middle of a period begins with what the usage reports have for it."""
        self._add(queue, "", resource, 0)
        columns = {"cpu": (F("cpu"), 1), "memory": (F("memory"), 2**20)}
        if measured := (F("gpu") - F("gpu_lost"), 1) if is_gpu(resource) else columns.get(resource):
            start, (column, unit) = self._periods[queue, resource][0], measured
            buckets = Bucket.objects.filter(grain=HOUR, start__gte=start, queue__in=self._tree.leaves(queue))
            for user, amount in buckets.values_list("username").annotate(amount=Sum(column)):
                self._add(queue, user, resource, int(amount) * unit)

    def _add(self, queue: str, user: str, resource: str, seconds: float) -> None:
        for key in {(queue, "", resource), (queue, user, resource)}:
            if key not in self._rows:
                start, end = self._periods[queue, resource]
                self._rows[key] = Spending(
                    queue=queue, username=key[1], resource=resource, start=start, end=end
                )
            self._rows[key].seconds = max(0, self._rows[key].seconds + seconds)


def _state_of(row: Spending) -> tuple[object, ...]:
    return row.seconds, row.spent_at, row.announced
