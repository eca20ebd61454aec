"""The random histories again, with reservations, maintenance and budgets. PROPERTY_SEEDS=2000 runs more."""

import json
from dataclasses import replace

import pytest

from batchyard_scheduler.cache.rooms import refusals
from batchyard_scheduler.model.budget import Budget
from batchyard_scheduler.model.reservation import Reservation
from batchyard_scheduler.model.selectors import equal_to
from batchyard_scheduler.simulation.codec import decode, encode
from batchyard_scheduler.simulation.recording import Recording, cycle_result, record, replay
from tests.scheduler.test_device_properties import DeviceHistory
from tests.scheduler.test_properties import SEEDS, History, no_swallowed_faults  # noqa: F401
from tests.scheduler.world import World, size
from tests.support.manifests import GPU


class PlannedHistory(History):
    def __init__(self, seed):
        super().__init__(seed)
        chance, self.planned = self.chance, []
        for name in chance.sample(sorted(self.queues), 2):
            budget = Budget("day", size(gpu=chance.choice([0.1, 0.5, 2])), uses_idle=chance.random() < 0.5)
            self.queues[name] = replace(self.queues[name], budget=budget)
        self.set_queues(*self.queues.values())
        for number in range(6):
            start, zone = chance.randrange(150, 900), equal_to({"zone": chance.choice("ab")})
            each = Reservation(f"r{number}", start, start + chance.randrange(50, 600), selector=zone)
            if chance.random() < 0.75:
                amounts = size(gpu=chance.choice([1, 3, 4, 8, 12]), cpu=chance.choice([None, None, 5]))
                fields = {"selector": chance.choice([(), (), zone]), "lends": chance.random() < 0.7}
                each = replace(each, queue=chance.choice(sorted(self.queues)), resources=amounts, **fields)
            if not refusals(self.cache.state, 0, self.planned, [*self.planned, each], {}):
                self.planned.append(each)
        self.cache.set_reservations(self.planned)
        self.starts_checked = 0

    def submit(self, *jobs, stop_seconds=0, **behaviour):
        slow = (replace(each, grace_seconds=stop_seconds) for each in jobs)
        super().submit(*slow, stop_seconds=stop_seconds, **behaviour)

    def change_node(self):
        """A node that shrinks, or gets another label, breaks a promise through nobody's fault."""

    change_queue = add_other = change_node

    def apply(self, decision):
        if any(
            each.cause in ("Reserved", "Maintenance") and each.job == decision.job
            for each in decision.evictions
        ):
            self.decisions.append((self.now, decision))
            World.apply(self, decision)
            run = self.runs[decision.job]
            assert self.is_whole(run) or not self.nodes_of(decision.job), "a partial gang was left"
            assert run.job.preemptible
        else:
            super().apply(decision)

    def guarantee_shortfall(self):
        return {}

    def _pass_time(self, until):
        nodes = self.cache.state.nodes
        for each in self.planned:
            there = [
                one.name
                for one in nodes.nodes
                if all(rule.holds(one.labels[rule.key]) for rule in each.selector)
            ]
            if not each.queue and each.start < until and self.now < each.end:
                assert not self.held(lambda pod, there=there: pod.node in there), (
                    "a maintained node runs a pod"
                )
            elif each.queue and self.now < each.start <= until:
                self.check_room(each, there)
        super()._pass_time(until)

    def check_room(self, reservation, there):
        room, is_own = self.cache.calendar.places[reservation.name], self.below(reservation.queue)
        state = self.cache.state
        assert room.keys() <= set(there)
        for name, amount in reservation.resources.items():
            assert sum(each.get(name, 0) for each in room.values()) == amount
            for node, amounts in room.items():
                others = [pod for pod in state.pods_on(node) if pod.occupies_now and not is_own(pod)]
                size = state.nodes.allocatable[state.nodes.rows[name], state.nodes.columns[node]]
                assert taken_by(others, name) + amounts.get(name, 0) <= size, "the room is not free"
        self.starts_checked += GPU in reservation.resources


def taken_by(pods, resource):
    """A GPU that is shared or claimed is taken whole. The fabric's is no part of a node."""
    if resource != GPU:
        return sum(pod.request.get(resource, 0) for pod in pods)
    named = {use.device for pod in pods for use in pod.devices if "fabric" not in use.device}
    return 1000 * len(named) + sum(pod.request.get(GPU, 0) for pod in pods if not pod.devices)


CLOSE_CALLS = (46, 49, 58, 72, 75, 159, 267, 288, 305, 312, 455)


@pytest.mark.parametrize("seed", sorted({*SEEDS, *CLOSE_CALLS}))
def test_rooms_are_free_at_their_start_maintained_nodes_are_empty_and_the_cluster_settles(seed):
    history = PlannedHistory(seed)
    history.run(until=3000)
    assert history.starts_checked == sum(bool(each.queue) for each in history.planned)
    history.run(until=20_000)
    assert history.now == 20_000 and not any(batch.decisions for batch in history.cycle())


class PlannedDeviceHistory(PlannedHistory, DeviceHistory):
    pass


@pytest.mark.parametrize("seed", sorted({*SEEDS[::12], 40, 47, 96}))
def test_rooms_are_free_by_device(seed):
    history = PlannedDeviceHistory(seed)
    history.run(until=1600)
    assert history.starts_checked == sum(bool(each.queue) for each in history.planned)


@pytest.mark.parametrize("seed", SEEDS[::3])
def test_a_snapshot_of_any_moment_decides_alike(seed):
    history = PlannedHistory(seed)
    history.run(until=history.chance.randrange(1000))
    history.now += 20
    history.cache.waiting.start_afresh()
    recording = decode(Recording, json.loads(json.dumps(encode(record(history.scheduler, history.now)))))
    assert (
        replay(recording).decisions
        == cycle_result(
            history.scheduler, [each for batch in history.cycle() for each in batch.decisions]
        ).decisions
    )
