"""The random histories again, with rules among the pods. PROPERTY_SEEDS=2000 runs more of them."""

import math
from dataclasses import replace

import pytest

from batchyard_scheduler.framework import ranking
from batchyard_scheduler.model.job import SchedulingState
from batchyard_scheduler.model.neighbours import HostPort, PodTerm, Spread
from batchyard_scheduler.model.reason import Change
from batchyard_scheduler.model.selectors import equal_to, selects
from batchyard_scheduler.model.topology import Level, Topology
from tests.scheduler.test_device_properties import DeviceHistory
from tests.scheduler.test_properties import SEEDS, SETTLED_BY, History, no_swallowed_faults  # noqa: F401


class ConstrainedHistory(History):
    def __init__(self, seed):
        super().__init__(seed)
        self.scheduler.config = replace(self.scheduler.config, topology_levels=(Level("zone", "zone"),))

    def submit(self, *jobs, **behaviour):
        super().submit(*map(self.constrained, jobs), **behaviour)

    def change_node(self):
        """Rules hold when a pod is placed, so relabelling its node proves nothing."""

    def constrained(self, job):
        chance = self.chance
        topologies = [None] * 5 + [Topology("zone"), Topology("", "zone")]

        def constrain(task):
            selector = equal_to({"app": chance.choice("pqr")})
            rules = chance.choice(
                [
                    *[{}] * 4,
                    {"pod_terms": (PodTerm(selector, "zone", repels=True),)},
                    {"pod_terms": (PodTerm(selector, "zone"),)},
                    {"spreads": (Spread(selector, "zone"),)},
                    {"ports": (HostPort(80),)},
                ]
            )
            labels, topology = {"app": chance.choice("pqr")}, chance.choice([None] * 9 + topologies)
            return replace(task, shape=replace(task.shape, **rules), labels=labels, topology=topology)

        return replace(job, tasks=tuple(map(constrain, job.tasks)), topology=chance.choice(topologies))

    def apply(self, decision):
        super().apply(decision)
        zones = {each.name: each.labels["zone"] for each in self.cache.state.nodes.nodes}
        pods = [
            (pod, run.job, run.job.task(pod.task))
            for run in self.runs.values()
            for pod in run.pods.values()
            if pod.occupies_now
        ]
        for pod, job, task in pods:
            others = [each for each in pods if each[0] is not pod]
            near = [theirs for other, _, theirs in others if zones[other.node] == zones[pod.node]]
            for term in task.shape.pod_terms:
                assert not (term.repels and any(selects(term.selector, each.labels) for each in near))
            for other, their_job, theirs in others:
                assert not (other.node == pod.node and task.shape.ports and theirs.shape.ports)
                if their_job is job and pod.state is other.state is SchedulingState.ACTIVE:
                    must = Topology("zone") in (job.topology, task.topology if theirs is task else None)
                    assert not must or zones[other.node] == zones[pod.node]


@pytest.mark.parametrize("seed", [*SEEDS[::2], 308])
def test_every_rule_holds_and_the_cluster_settles(seed):
    history = ConstrainedHistory(seed)
    history.advance(2 * SETTLED_BY)
    assert all(at < SETTLED_BY for at, _ in history.decisions)


class ConstrainedDeviceHistory(ConstrainedHistory, DeviceHistory):
    pass


@pytest.mark.parametrize("seed", sorted({*SEEDS[::12], 22, 74}))
def test_every_rule_holds_with_shares_and_claims(seed):
    history = ConstrainedDeviceHistory(seed)
    history.advance(3000)
    assert all(at < 2500 for at, _ in history.decisions)


@pytest.mark.parametrize("seed", SEEDS[::4])
def test_an_unschedulable_job_is_retried_whenever_it_could_start(seed):
    history = ConstrainedHistory(seed)
    for time in range(0, 400, 13):
        history.cache.waiting._flush_at = math.inf
        history.advance(time)
        before = len(history.decisions)
        history.cache.waiting.notice(Change.ANY | Change.PARTICULAR)
        history.cycle()
        assert history.decisions[before:] == []


@pytest.mark.parametrize("seed", SEEDS[::6])
@pytest.mark.parametrize("kind", [History, ConstrainedHistory])
def test_keeping_scores_changes_no_decision(kind, seed, monkeypatch):
    def decisions():
        history = kind(seed)
        history.advance(500)
        return history.decisions

    with_kept_scores = decisions()
    monkeypatch.setattr(ranking, "_kind_of", lambda cycle_state: None)
    assert decisions() == with_kept_scores
