"""What must hold on any cluster, whatever happens to it. Each seed is one history.

PROPERTY_SEEDS=2000 runs more of them.
"""

import json
import logging
import math
import os
import random
from collections import Counter
from dataclasses import replace

import pytest

from batchyard_scheduler.framework.statement import Victim
from batchyard_scheduler.model.job import Pod, SchedulingState
from batchyard_scheduler.model.queue import ROOT, Queue
from batchyard_scheduler.model.resources import sum_of
from batchyard_scheduler.simulation.codec import decode, encode
from batchyard_scheduler.simulation.recording import Recording, cycle_result, record, replay
from tests.scheduler.world import World, job, node, size, task
from tests.support.manifests import GPU

SEEDS = range(int(os.environ.get("PROPERTY_SEEDS", 12)))
# These come close to a loop or a broken promise.
HARD_SEEDS = (100, 129, 378, 410, 424, 459, 577, 1058, 1203, 1216)
SETTLED_BY = 30 * 86_400  # large gangs take turns, which double in length, before they stop evicting


def random_node(chance, name):
    return node(
        name,
        cpu=chance.choice([8, 16, 32]),
        gpu=chance.choice([0, 4, 8, 8]),
        labels={"zone": chance.choice("ab")},
    )


def random_queue(chance, name, parent):
    def quota(odds, most):
        amounts = {"gpu": chance.randint(1, most), "cpu": chance.randint(1, 3 * most)}
        return size(**{key: amount for key, amount in amounts.items() if chance.random() < odds})

    return Queue(
        name,
        capability={key: amount * 4 for key, amount in quota(0.25, 5).items()},
        guarantee=quota(0.2, 1),
        deserved=quota(0.5, 12),
        parent=parent,
        weight=chance.choice([0, 1, 1, 1, 3]),
        priority=chance.choice([0, 0, 0, 1]),
        reclaimable=chance.random() < 0.9,
        reclaim_min_runtime=chance.choice([None, None, 40]),
        max_running_jobs=chance.choice([None] * 6 + [3]),
    )


def random_job(chance, name, queue):
    def random_task(name):
        replicas = chance.choice([1, 1, 2, 3, 6])
        return task(
            name,
            replicas,
            minimum=chance.choice([replicas, chance.randint(1, replicas)]),
            gpu=chance.choice([0, 1, 1, 2, 4, 8]),
            cpu=chance.choice([1, 2, 6]),
            pod={"nodeSelector": {"zone": "a"}} if chance.random() < 0.1 else None,
        )

    tasks = [random_task(name) for name in "xy"[: chance.choice([1, 1, 2])]]
    return job(
        name,
        tasks,
        min_available=chance.choice([None, None, chance.randint(1, sum(each.replicas for each in tasks))]),
        queue=queue,
        user=chance.choice("uv"),
        priority=chance.choice([0, 0, 1, 2]),
        preemptible=chance.random() < 0.9,
        movable=chance.random() < 0.3,
        may_evict=chance.random() < 0.9,
        time_limit=chance.choice([None, None, 150, 400]),
    )


class History(World):
    """Checks every decision as it is applied, from the pods alone."""

    def __init__(self, seed, plugins=()):
        chance = self.chance = random.Random(seed)
        parents = {"org1": ROOT, "org2": ROOT, "a": "org1", "b": "org1", "c": "org2", "d": ROOT}
        self.queues = {name: random_queue(chance, name, parent) for name, parent in parents.items()}
        cluster = [random_node(chance, f"n{number}") for number in range(chance.randint(1, 5))]
        super().__init__(cluster, queues=self.queues.values(), plugins=plugins)
        self.decisions = []
        self.has_changed = False  # in its queues, or in what they share
        for number in range(chance.randint(5, 30)):
            each = replace(random_job(chance, f"j{number}", chance.choice("abcd")), submitted_at=number)
            duration, stop = chance.choice([math.inf, math.inf, 30, 200]), chance.choice([0, 0, 10, 100])
            self.submit(each, at=chance.randrange(300), duration=duration, stop_seconds=stop)
        for _ in range(chance.randint(0, 6)):
            self.at(
                chance.randrange(300),
                chance.choice([self.change_node, self.change_queue, self.lose_any_pod, self.add_other]),
            )

    def _settle(self):
        assert super()._settle(), "the scheduler never runs out of work"
        return True

    def _pass_time(self, until):
        pods = [pod for run in self.runs.values() for pod in run.pods.values()]
        if all(pod.is_allocated for pod in pods):
            assert all(pod.occupies_now for pod in pods), "a nomination waits, though no pod is leaving"
        super()._pass_time(until)

    def change_node(self):
        self.has_changed = True
        self.cache.set_node(
            replace(
                random_node(self.chance, f"n{self.chance.randrange(6)}"), cordoned=self.chance.random() < 0.3
            )
        )

    def change_queue(self):
        self.has_changed = True
        name = self.chance.choice(list(self.queues))
        self.queues[name] = random_queue(self.chance, name, self.queues[name].parent)
        self.set_queues(*self.queues.values())

    def lose_any_pod(self):
        if pods := [
            (run, pod.key) for run in self.runs.values() for pod in run.pods_in(SchedulingState.ACTIVE)
        ]:
            self.remove_pod(*self.chance.choice(pods))

    def add_other(self):
        self.has_changed = True
        self.cache.set_other_pod(Pod(f"other{self.now}", "n0", size(cpu=4, pods=1)))

    def held(self, test, states=None):
        pods = [pod for run in self.runs.values() for pod in run.pods.values()] + list(
            self.cache.other_pods.values()
        )
        return sum_of(
            (pod.request, 1)
            for pod in pods
            if test(pod) and (pod.state in states if states else pod.occupies_now)
        )

    def below(self, queue):
        return lambda pod: pod.job and self.cache.state.queues.is_within(self.runs[pod.job].job.queue, queue)

    def apply(self, decision):
        self.decisions.append((self.now, decision))
        short_before = self.guarantee_shortfall()
        super().apply(decision)
        run, state = self.runs[decision.job], self.cache.state
        for each in map(self.runs.get, decision.jobs):
            pods = Counter(pod.task for pod in each.pods.values() if pod.is_allocated)
            assert all(pods[one.name] <= one.replicas for one in each.job.tasks), "more pods than replicas"
        for _, name, request, _ in decision.placements:
            where, held = (
                state.nodes.nodes[state.nodes.columns[name]],
                self.held(lambda pod, name=name: pod.node == name),
            )
            assert not where.cordoned
            has_devices = any(pod.devices for pod in state.pods_on(name))  # those are checked one by one
            on_node = [each for each in request if not (has_devices and each == GPU)]
            assert all(held[each] <= where.allocatable.get(each, 0) for each in on_node), (
                "a node is overfilled"
            )
            for queue in state.queues.path(run.job.queue):
                held = self.held(self.below(queue.name))
                assert all(held[each] <= queue.capability.get(each, math.inf) for each in request), (
                    "over its capability"
                )
        if decision.placements:
            assert self.is_whole(run), "a partial gang was started"
            assert all(
                amount <= short_before.get(key, 0) for key, amount in self.guarantee_shortfall().items()
            )
        for eviction in decision.evictions:
            victim = self.runs[eviction.job]
            assert self.is_whole(victim) or not victim.pods_in(SchedulingState.ACTIVE), (
                "a partial gang was left"
            )
            if eviction.cause != "StaleGang":
                assert run.job.may_evict
                has_too_much = self.has_changed or "remainders of its shared GPUs" in eviction.message
                assert victim.job.preemptible or (eviction.cause == "Reclaimed" and has_too_much)
                assert self.is_whole(run, SchedulingState.NOMINATED), "evicted for a gang that does not fit"

    def is_whole(self, run, *also):
        pods = Counter(pod.task for pod in run.pods.values() if pod.state in (SchedulingState.ACTIVE, *also))
        roles = not run.job.task_minimums_apply or all(
            pods[each.name] >= each.min_available for each in run.job.tasks
        )
        return roles and pods.total() >= run.job.min_available

    def guarantee_shortfall(self):
        """By how much the unused guarantees exceed what is unallocated."""
        shares, tree = self.scheduler.shares(), self.cache.state.queues
        held = {
            name: self.held(self.below(name), (SchedulingState.ACTIVE, SchedulingState.NOMINATED))
            for name in shares
        }

        def claim(queue, name):
            below = sum(claim(each.name, name) for each in tree.children.get(queue, ()))
            return max(
                below, held[queue].get(name, 0), shares[queue].guarantee.get(name, 0) * (queue != ROOT)
            )

        return {
            name: max(0, claim(ROOT, name) - total)
            for name, total in shares[ROOT].fair.items()
            if claim(ROOT, name) > held[ROOT].get(name, 0)
        }


@pytest.fixture(autouse=True)
def no_swallowed_faults(caplog):
    yield
    assert [each.message for each in caplog.get_records("call") if each.levelno >= logging.ERROR] == []


@pytest.mark.parametrize("seed", sorted({*SEEDS, *HARD_SEEDS}))
def test_every_decision_is_sound_and_the_cluster_settles(seed):
    history = History(seed)
    history.run(until=4000)
    assert all(
        history.is_whole(run) or not run.pods_in(SchedulingState.ACTIVE) for run in history.runs.values()
    )
    history.run(until=2 * SETTLED_BY)
    settled = len(history.decisions)
    for _ in range(50):
        history.now += 1
        history.cache.waiting.start_afresh()
        history.cycle()
    assert history.decisions[settled:] == []
    assert all(at < SETTLED_BY for at, _ in history.decisions)


class LopsidedHistory(History):
    """Any pods may make up a job's minimum, and one of its tasks often fits no node."""

    def submit(self, *jobs, **behaviour):
        super().submit(*map(self.lopsided, jobs), **behaviour)

    def lopsided(self, each):
        chance = self.chance
        picky = task("z", chance.randint(2, 5), gpu=1, pod={"nodeSelector": {"zone": chance.choice("abcc")}})
        tasks = chance.sample([*each.tasks, picky], len(each.tasks) + 1)
        minimum = chance.randint(1, sum(one.min_available for one in tasks) - 1)
        return replace(each, tasks=tuple(tasks), min_available=minimum)


@pytest.mark.parametrize("seed", SEEDS[::4])
def test_a_minimum_below_the_sum_never_gives_more_pods_than_replicas(seed):
    history = LopsidedHistory(seed)
    history.run(until=600)
    for name, run in history.runs.items():
        assert history.tasks_of(name) <= Counter({each.name: each.replicas for each in run.job.tasks})


def test_the_histories_reach_every_kind_of_eviction():
    unseen = {"Moved", "Reclaimed", "Preempted", "StaleGang"}
    for seed in range(40):
        (history := History(seed)).run(until=600)
        unseen -= {each.cause for _, decision in history.decisions for each in decision.evictions}
        if not unseen:
            break
    assert not unseen


@pytest.mark.parametrize("seed", SEEDS[::6])
def test_the_same_input_gives_the_same_decisions(seed):
    first, second = History(seed), History(seed)
    first.run(until=600)
    second.run(until=600)
    assert first.decisions == second.decisions


@pytest.mark.parametrize("seed", SEEDS[::3])
def test_a_recording_replays_to_the_same_decisions(seed):
    history = History(seed)
    for time in (100, 200, 300):
        history.run(until=time)
        history.submit(*(random_job(history.chance, f"{queue}{time}", queue) for queue in "abcd"))
        history.cache.waiting.start_afresh()
        stored = json.dumps(encode(record(history.scheduler, time)))
        live = cycle_result(
            history.scheduler, [each for batch in history.cycle() for each in batch.decisions]
        )
        assert replay(decode(Recording, json.loads(stored))) == live


def everything_in(snapshot):
    queue_usage, queues = snapshot.queue_usage, [ROOT, *(each.name for each in snapshot.queues.top_down)]
    allocations = {key: snapshot.allocation_of(key) for key in snapshot.jobs}
    return (
        snapshot.free.tolist(),
        snapshot.future_free.tolist(),
        [
            (
                dict(queue_usage.held(q)),
                dict(queue_usage.allocated(q)),
                dict(queue_usage.non_preemptible(q)),
                queue_usage.running_jobs(q),
            )
            for q in queues
        ],
        [dict(queue_usage.allocated_to(queue, user)) for queue in queues for user in "uv"],
        {
            key: (dict(h.pods), dict(h.active), dict(h.nominated), h.evicted, dict(h.allocated))
            for key, h in allocations.items()
        },
        [sorted(snapshot.pods_on(each.name)) for each in snapshot.nodes.nodes],
    )


@pytest.mark.parametrize("seed", SEEDS[::3])
def test_discard_restores_the_state_exactly(seed):
    history = History(seed)
    history.run(until=250)
    session, chance = history.scheduler.open_session(250), history.chance
    before, everyone = everything_in(session.snapshot), list(session.snapshot.jobs.values())
    with session.statement(chance.choice(everyone)) as statement:
        marks = [(statement.checkpoint(), before)]
        for _ in range(30):
            other = chance.choice(everyone)
            match chance.randrange(5):
                case 0:
                    statement.cycle_state(chance.choice(other.tasks), chance.random() < 0.5, other).place(2)
                case 1:
                    statement.evict(
                        Victim(
                            other,
                            tuple(session.snapshot.allocation_of(other.id).in_state(SchedulingState.ACTIVE)),
                            True,
                        )
                    )
                case 2:
                    statement.withdraw_nominations()
                case 3:
                    marks.append((statement.checkpoint(), everything_in(session.snapshot)))
                case 4:
                    statement.rollback(marks[-1][0])
                    assert everything_in(session.snapshot) == marks[-1][1]
    assert everything_in(session.snapshot) == before == everything_in(history.cache.state)


@pytest.mark.parametrize("seed", sorted({*SEEDS[::3], 231}))
def test_retrying_only_on_changes_misses_no_job_that_could_start(seed):
    history = History(seed)
    for time in range(0, 400, 7):
        history.scheduler.cache.waiting._flush_at = math.inf
        history.advance(time)
        before = len(history.decisions)
        history.cache.waiting.start_afresh()
        history.cycle()
        assert history.decisions[before:] == []
