"""Finds the nodes on which a user's jobs keep failing, and keeps that user's jobs off them for a while.

Only what is avoided is stored. A new leader counts the failures in a row from none.
"""

import re
from collections import OrderedDict
from collections.abc import Hashable
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any, NamedTuple, TypeVar
from uuid import UUID

from batchyard.controller.clock import Clock
from batchyard.jobs.scheduling import suspects
from batchyard.jobs.state import JobState, PodPhase, PodState
from batchyard.leadership.lease import Term
from batchyard.reports.models import Avoidance
from batchyard_scheduler.cache.live import Cache

T = TypeVar("T")

_IN_A_ROW = 5
_QUICKLY = timedelta(minutes=2)
_FIRST_PAUSE, _LONGEST_PAUSE = timedelta(minutes=10), timedelta(days=1)
_REMEMBERED_FOR = timedelta(days=1)
_MOST_REMEMBERED = 10_000
_NUMBER = re.compile(r"(?<!exit )(?<!exit\()\d+")  # an exit code is what makes a command fail


class _Place(NamedTuple):
    node: str
    owner: int


@dataclass(slots=True)
class _Runs:
    """What has become of one user's like jobs."""

    last_good: dict[str, datetime] = field(default_factory=dict)  # by node
    # By job: since when, and where.
    running: dict[UUID, tuple[datetime, set[str]]] = field(default_factory=dict)

    def went_well_beside(self, node: str, now: datetime) -> bool:
        return any(each != node and now - at < _REMEMBERED_FOR for each, at in self.last_good.items()) or any(
            now - since >= _QUICKLY and node not in nodes for since, nodes in self.running.values()
        )


class NodeFailures:
    def __init__(self, term: Term, cache: Cache, clock: Clock) -> None:
        self._term, self._cache, self._clock = term, cache, clock
        self._runs = OrderedDict[Hashable, _Runs]()
        self._streaks = OrderedDict[
            _Place, dict[UUID, Hashable]
        ]()  # the jobs that failed, each with its kind
        self._due: set[_Place] = set()  # with enough failures, and so far no like job that ran well elsewhere
        self._stored: dict[_Place, Avoidance] = {}
        self._recovered: set[_Place] = set()

    def see(self, before: JobState, job: JobState) -> None:
        if not (job.started_at or job.bind_failures or job.finished_at or job.retries) or not job.pods:
            return
        runs = _recent(self._runs, kind := _kind(job), _Runs())
        nodes = {pod.node for pod in job.pods.values() if pod.phase == PodPhase.RUNNING and pod.is_staying}
        if nodes and job.running_since:
            runs.running[job.id] = job.running_since, nodes
        else:
            runs.running.pop(job.id, None)
        for pod in job.pods.values():
            if (
                pod.has_ended
                and not (pod.id in before.pods and before.pods[pod.id].has_ended)
                and _went_well(pod)
            ):
                runs.last_good[pod.node] = self._clock.now()
                self._forgive(_Place(pod.node, job.owner_id))
        if failed := suspects(job):
            known = {pod.id for pod in suspects(before)}
            for pod in (each for each in failed if each.id not in known and not _went_well(each)):
                self._blame(_Place(pod.node, job.owner_id), job.id, kind)

    def sync(self) -> None:
        """Stores what has followed from the failures, and tells the scheduler what is avoided now."""
        now, rows = self._clock.now(), Avoidance.objects.select_related("owner")
        stored = {_Place(each.node, each.owner_id): each for each in rows}
        for place in self._stored.keys() - stored.keys():  # an admin has cleared the node
            self._forgive(place)
        self._stored = stored
        over = [each for place, each in stored.items() if self._is_over(place, each, now)]
        bad = [place for place in self._due if self._is_bad(place, now)]
        if over or bad:
            with self._term.fenced():
                Avoidance.objects.filter(id__in=[each.id for each in over]).delete()
                for place in bad:
                    self._avoid(place, now)
            self._stored = {_Place(each.node, each.owner_id): each for each in rows.all()}
        for place in bad:
            self._due.discard(place)
            del self._streaks[place]
        self._recovered.clear()
        self._tell_scheduler(now)

    def _forgive(self, place: _Place) -> None:
        self._streaks.pop(place, None)
        self._due.discard(place)
        if place in self._stored:
            self._recovered.add(place)

    def _blame(self, place: _Place, job: UUID, kind: Hashable) -> None:
        """A node that is being tried again gets one chance."""
        if (known := self._stored.get(place)) and known.until > self._clock.now():
            return
        streak = _recent(self._streaks, place, {})
        streak[job] = kind
        if len(streak) > _IN_A_ROW * 10:
            del streak[next(iter(streak))]
        if known or len(streak) >= _IN_A_ROW:
            self._due.add(place)

    def _is_over(self, place: _Place, avoidance: Avoidance, now: datetime) -> bool:
        has_recovered = place in self._recovered and avoidance.until <= now
        return has_recovered or now > avoidance.until + _REMEMBERED_FOR

    def _is_bad(self, place: _Place, now: datetime) -> bool:
        kinds = list(self._streaks.get(place, {}).values())
        sound = {
            kind
            for kind in set(kinds)
            if kind in self._runs and self._runs[kind].went_well_beside(place.node, now)
        }
        return sum(kind in sound for kind in kinds) >= (1 if place in self._stored else _IN_A_ROW)

    def _avoid(self, place: _Place, now: datetime) -> None:
        known = self._stored.get(place) or Avoidance(failures=0, times=0)
        pause = min(_FIRST_PAUSE * 2 ** min(known.times, 10), _LONGEST_PAUSE)
        failures = known.failures + len(self._streaks[place])
        values = {"failures": failures, "times": known.times + 1, "since": now, "until": now + pause}
        Avoidance.objects.update_or_create(node=place.node, owner_id=place.owner, defaults=values)

    def _tell_scheduler(self, now: datetime) -> None:
        avoided: dict[str, tuple[str, ...]] = {}
        for _, each in sorted(self._stored.items()):
            if each.until > now:
                avoided[each.owner.username] = (*avoided.get(each.owner.username, ()), each.node)
        for user in {*avoided, *self._cache.state.cluster_objects.avoided}:
            self._cache.set_cluster_object("avoided", user, avoided.get(user))


def _went_well(pod: PodState) -> bool:
    """A pod that fails after a long run says nothing against its node."""
    if pod.phase == PodPhase.SUCCEEDED:
        return True
    return bool(pod.started_at and pod.finished_at and pod.finished_at - pod.started_at >= _QUICKLY)


def _kind(job: JobState) -> Hashable:
    """Jobs are alike if they differ at most in the numbers that their commands have, as a sweep's do."""
    containers: list[dict[str, Any]] = [
        each for task in job.spec["tasks"] for each in task["template"]["spec"].get("containers", ())
    ]
    commands = " ".join(
        word for each in containers for key in ("command", "args") for word in each.get(key, ())
    )
    images = tuple(each.get("image") for each in containers)
    return job.owner_id, hash((images, _NUMBER.sub("", commands), str(job.spec.get("code"))))


def _recent(entries: "OrderedDict[Any, T]", key: Hashable, new: T) -> T:
    entry = entries.setdefault(key, new)
    entries.move_to_end(key)
    if len(entries) > _MOST_REMEMBERED:
        entries.popitem(last=False)
    return entry
