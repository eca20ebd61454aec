"""What each queue and user has spent of its budget, in the present period."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from math import inf
from typing import NamedTuple

from batchyard_scheduler.model.budget import HOUR, Budget
from batchyard_scheduler.model.job import Job
from batchyard_scheduler.model.queue import QueueTree
from batchyard_scheduler.model.reason import describe_time
from batchyard_scheduler.model.resources import Resources

Key = tuple[str, str | None, str]  # a queue, a user or None for all, and a resource
_ROUNDING = 1 - 1e-9


@dataclass(slots=True)
class Account:
    queue: str
    user: str | None
    resource: str
    start: float
    end: float
    seconds: float = 0.0  # times the amount
    spent_at: float | None = None


class Spent(NamedTuple):
    budget: Budget
    account: Account

    @property
    def message(self) -> str:
        each = self.account
        figures = self.budget.describe(each.queue, each.user, each.resource, each.seconds)
        return f"{figures}; the budget renews at {describe_time(each.end)}"


class Spending:
    """It counts on from the last figures that it was given, by what the queues hold."""

    def __init__(self) -> None:
        self.accounts: dict[Key, Account] = {}
        self.rates: Mapping[Key, int] = {}
        self.allows_idle_use = False  # whether any budget that allows it is spent
        self._at = 0.0
        self._spent: set[Key] = set()

    def load(self, accounts: Iterable[Account], at: float) -> None:
        self.accounts = {(each.queue, each.user, each.resource): replace(each) for each in accounts}
        self._at = at

    def advance(self, tree: QueueTree, now: float) -> bool:
        """Returns whether any budget has been spent or renewed."""
        self.accounts = {
            key: each for key, each in self.accounts.items() if now < each.end and _budget_of(tree, key)
        }
        for key, rate in self.rates.items():
            if budget := _budget_of(tree, key):
                account = self.accounts[key] = self._account(budget, key, now)
                account.seconds += rate * max(0, now - max(self._at, account.start))
        self._at, before, self._spent = now, self._spent, set()
        for key, account in self.accounts.items():
            if self._left(tree, key) > 0:
                account.spent_at = None
            else:
                account.spent_at = now if account.spent_at is None else account.spent_at
                self._spent.add(key)
        spent = {queue for queue, _, _ in self._spent}
        self.allows_idle_use = any(
            budget.uses_idle
            and (name in spent or 0 in (*budget.hours.values(), *budget.hours_per_user.values()))
            for name, budget in tree.budgets.items()
        )
        return before != self._spent

    def refund(self, tree: QueueTree, job: Job, request: Resources, since: float, now: float) -> None:
        for _, key in keys_for(tree, job.queue, job.user, request):
            if account := self.accounts.get(key):
                account.seconds -= request[key[2]] * (now - max(since, account.start))

    def next_change(self, tree: QueueTree) -> float:
        """When a budget is next spent or renewed, if the queues go on as they do now."""
        ends = (self.accounts[key].end for key in self._spent if key in self.accounts)
        using = ((key, rate) for key, rate in self.rates.items() if key not in self._spent)
        spent = (
            self._at + self._left(tree, key) / _ROUNDING / rate + 1e-3
            for key, rate in using
            if _budget_of(tree, key)
        )
        return min((*ends, *spent), default=inf)

    def spent_for(self, tree: QueueTree, job: Job) -> Spent | None:
        """Of the spent budgets on what the job asks for, the one that holds it back most."""
        names = {name for task in job.tasks for name in task.shape.request}
        spent = [
            Spent(budget, self._account(budget, key, self._at))
            for budget, key in keys_for(tree, job.queue, job.user, sorted(names))
            if self._left(tree, key) <= 0
        ]
        return max(spent, key=lambda each: (not each.budget.uses_idle, each.account.end), default=None)

    def is_over_budget(self, tree: QueueTree, job: Job) -> bool:
        """Whether the job runs, or would run, only on idle room. One that began in time is ordinary work."""
        if not self.allows_idle_use or not (spent := self.spent_for(tree, job)):
            return False
        return job.running_since is None or job.running_since >= (spent.account.spent_at or -inf)

    def _account(self, budget: Budget, key: Key, now: float) -> Account:
        return self.accounts.get(key) or Account(*key, *budget.period_at(now))

    def _left(self, tree: QueueTree, key: Key) -> float:
        limit = tree.budgets[key[0]].limits(key[1])[key[2]] * HOUR * _ROUNDING
        return limit - (self.accounts[key].seconds if key in self.accounts else 0)


def keys_for(tree: QueueTree, leaf: str, user: str, resources: Iterable[str]) -> Iterator[tuple[Budget, Key]]:
    """The accounts that a user's work in this queue is charged to."""
    for queue in tree.path(leaf):
        if budget := queue.budget:
            for who in (None, user):
                yield from (
                    (budget, (queue.name, who, each)) for each in resources if each in budget.limits(who)
                )


def _budget_of(tree: QueueTree, key: Key) -> Budget | None:
    budget = tree.budgets.get(key[0])
    return budget if budget and key[2] in budget.limits(key[1]) else None
