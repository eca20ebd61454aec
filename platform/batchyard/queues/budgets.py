"""Reads what has been spent of budgets. `reports.spending` counts it."""

from collections.abc import Collection, Iterable, Iterator
from datetime import UTC, datetime
from typing import Any, NamedTuple

from django.utils import timezone

from batchyard.queues.models import Spending
from batchyard_scheduler.fairness.spending import Account
from batchyard_scheduler.model.budget import HOUR, WARNING_PART, Budget, format_hours
from batchyard_scheduler.model.quantity import format_amount
from batchyard_scheduler.model.queue import QueueTree
from batchyard_scheduler.model.reason import describe_time
from batchyard_scheduler.model.resources import Resources


class Burn(NamedTuple):
    """One limit of a budget, and what has been used of it."""

    budget: Budget
    account: Account

    @property
    def limit(self) -> float:
        return self.budget.limits(self.account.user)[self.account.resource] * HOUR

    @property
    def part(self) -> float:
        return max(0, self.account.seconds) / self.limit if self.limit else 1

    @property
    def level(self) -> str:
        return "spent" if self.part >= 1 else "warning" if self.part >= WARNING_PART else ""

    @property
    def message(self) -> str:
        each = self.account
        figures = self.budget.describe(each.queue, each.user, each.resource, each.seconds)
        then = "run only on idle room" if self.budget.uses_idle else "wait"
        when = "new jobs" if self.part >= 1 else "once that is spent, new jobs"
        return f"{figures}; {when} {then} until the budget renews at {describe_time(each.end)}"

    def runs_out_at(self, held: Resources) -> datetime | None:
        """At the present rate of use, or at the period's mean if that is higher. None if it lasts."""
        each, now = self.account, timezone.now().timestamp()
        rate = max(held.get(each.resource, 0), each.seconds / max(HOUR, now - each.start))
        at = now + (self.limit - each.seconds) / rate if rate else each.end
        return _moment(at) if now < at < each.end else None

    def figures(self) -> dict[str, Any]:
        each = self.account
        return {
            "resource": each.resource,
            "period": self.budget.period,
            "hours": format_amount(each.resource, self.budget.limits(each.user)[each.resource]),
            "usedHours": format_hours(each.resource, each.seconds / HOUR),
            "usedPart": round(self.part, 4),
            "renewsAt": _moment(each.end),
        }


def account_of(row: Spending) -> Account:
    return Account(
        row.queue, row.username or None, row.resource, row.start, row.end, row.seconds, row.spent_at
    )


def burns(tree: QueueTree, queues: Iterable[str], users: Collection[str] | None = ()) -> Iterator[Burn]:
    """Of these queues' own budgets: those for all together, and for these users. None means every user."""
    if not (budgets := {name: tree.budgets[name] for name in queues if name in tree.budgets}):
        return
    now = timezone.now().timestamp()
    rows = Spending.objects.filter(queue__in=budgets, end__gt=now).order_by("-seconds", "username")
    rows = rows if users is None else rows.filter(username__in=["", *users])
    accounts = {(each.queue, each.user, each.resource): each for each in map(account_of, rows)}
    for name, budget in budgets.items():
        for key in ((name, user, each) for user in (None, *(users or ())) for each in budget.limits(user)):
            accounts.setdefault(key, Account(*key, *budget.period_at(now)))
    for (queue, user, resource), account in accounts.items():
        if resource in budgets[queue].limits(user):
            yield Burn(budgets[queue], account)


def warnings_for(tree: QueueTree, queue: str, user: str) -> list[str]:
    return [
        each.message for each in burns(tree, (each.name for each in tree.path(queue)), [user]) if each.level
    ]


def _moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(round(seconds), UTC)
