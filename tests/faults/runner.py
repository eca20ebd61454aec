"""One run: a seeded plan of faults, dealt out under a steady load.

The seed fixes the faults, their order and the jobs. What a fault happens to hit is up to the machine.
"""

import threading
import time
from collections import Counter
from functools import partial
from random import Random

from tests.faults.faults import KINDS

_OVERLAP = 16  # a fault waits for those that are further ahead of it in the plan than this
_NODES_PER_PLANNER = 4  # each keeps one node from most work
_SLOWEST, _FASTEST = 3, 25  # submissions a second


def plan(seed, faults):
    """Every kind once, if there is room, and the rest in proportion to the weights."""
    random = Random(seed)
    kinds = random.sample(KINDS, min(faults, len(KINDS)))
    counts = Counter(kinds)
    while len(kinds) < faults:
        kinds.append(min(KINDS, key=lambda kind: counts[kind] / kind.weight))
        counts[kinds[-1]] += 1
    random.shuffle(kinds)
    return kinds


class Runner:
    def __init__(self, rig, seed, faults, jobs, say=print):
        self.struck = Counter()
        self.failovers = []  # the kind's name, and seconds
        self._rig, self._seed, self._jobs, self._say = rig, seed, jobs, say
        self._plan = plan(seed, faults)
        self._is_done = [False] * faults
        self._complaints = []
        self._over = threading.Event()
        self._began = time.monotonic()

    def run(self):
        """Gives the records."""
        users = [self._start(self._submit), self._start(self._preempt)]
        planning = self._rig.planning
        planners = [planning.plan_windows] * (self._rig.nodes // _NODES_PER_PLANNER)
        for work in (self._rig.autoscaling.run_gangs, planning.spend_budget, *planners):
            users.append(self._start(partial(work, self._over)))
        for lane in [self._start(partial(self._strike, name)) for name in {kind.lane for kind in self._plan}]:
            lane.join()
        while self._rig.load.size < self._jobs and not self._over.wait(0.1):
            pass
        self._over.set()
        self._report("the faults are over")
        for user in users:
            user.join()
        records = self._rig.settle()
        records.complaints += self._complaints
        return records

    def _start(self, work):
        def guarded():
            try:
                work()
            except Exception as error:
                self._complaints.append(" ".join([repr(error), *getattr(error, "__notes__", ())]))
                self._report(self._complaints[-1])
                self._over.set()

        (thread := threading.Thread(target=guarded, daemon=True)).start()
        return thread

    def _submit(self):
        """Faster while it is behind the faults, so that the jobs are spread over them."""
        random, load = Random(f"{self._seed} load"), self._rig.load
        while not self._over.is_set():
            load.submit_something(random)
            due = self._jobs * (self.struck.total() + _OVERLAP / 2) / len(self._plan)
            time.sleep(1 / (_FASTEST if load.size < min(due, self._jobs) else _SLOWEST))

    def _preempt(self):
        while not self._over.is_set():
            self._rig.load.preempt()

    def _strike(self, lane):
        for place, kind in enumerate(self._plan):
            if kind.lane != lane:
                continue
            while not all(self._is_done[: max(0, place - _OVERLAP)]) and not self._over.wait(0.1):
                pass
            random = Random(f"{self._seed} fault {place}")
            if lane == "core":  # some work gets done between two outages
                self._rig.processes.leader()
            if self._over.wait(random.uniform(0.1, 0.4) * self._rig.lease_seconds):
                return
            try:
                seconds = kind.strike(self._rig, random)
            except Exception as error:
                error.add_note(f"in fault {place}, {kind.name}")
                raise
            self._is_done[place] = True
            self.struck[kind.name] += 1
            if seconds is not None:
                self.failovers.append((kind.name, seconds))
            self._report(kind.name + ("" if seconds is None else f": failover in {seconds:.1f} s"))

    def _report(self, news):
        figures = f"{self.struck.total():3} faults {self._rig.load.size:4} jobs"
        self._say(f"{time.strftime('%X')} {time.monotonic() - self._began:4.0f} s {figures}  {news}")
