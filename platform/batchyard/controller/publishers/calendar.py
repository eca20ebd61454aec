"""Gives the scheduler the reservations and what budgets have spent, and stores the rooms that it chooses."""

from django.db.models import Subquery

from batchyard.controller.clock import Clock
from batchyard.controller.periodic import Interval, sync_period
from batchyard.leadership.lease import Term
from batchyard.queues.budgets import account_of
from batchyard.queues.models import Room, Spending
from batchyard.queues.scheduling import Policy
from batchyard.reports.models import Clock as MeteringClock
from batchyard_scheduler.scheduler import Scheduler


class CalendarSync:
    def __init__(self, term: Term, scheduler: Scheduler, clock: Clock) -> None:
        self._term, self._scheduler = term, scheduler
        self._stored = {each.reservation: (each.nodes, each.risk) for each in Room.objects.all()}
        scheduler.cache.calendar.places = {name: nodes for name, (nodes, _) in self._stored.items()}
        self._rooms: object = None
        self._policy: Policy | None = None
        self._counted_until = 0
        self._interval = Interval(clock, sync_period())

    def read(self, policy: Policy) -> None:
        self._scheduler.cache.set_reservations(policy.reservations)
        if policy.tree.budgets and (self._interval.has_elapsed() or policy is not self._policy):
            # One statement, so that the figures are as of that time.
            rows = list(Spending.objects.annotate(at=Subquery(MeteringClock.objects.values("at")[:1])))
            if rows and (rows[0].at != self._counted_until or policy is not self._policy):
                self._counted_until = rows[0].at
                self._scheduler.spending.load(map(account_of, rows), rows[0].at)
        self._policy = policy

    def store(self) -> None:
        if (current := self._scheduler.cache.calendar.rooms) is self._rooms:
            return
        rooms = {each.reservation.name: (each.by_node, each.risk) for each in current}
        if changed := [name for name in {*rooms, *self._stored} if rooms.get(name) != self._stored.get(name)]:
            with self._term.fenced():
                Room.objects.filter(reservation__in=changed).delete()
                Room.objects.bulk_create(
                    Room(name, rooms[name][0], rooms[name][1]) for name in changed if name in rooms
                )
        self._stored, self._rooms = rooms, current
