"""The random histories again, with shares and claims. PROPERTY_SEEDS=2000 runs more of them."""

import json
import math
from collections import Counter, defaultdict
from dataclasses import replace

import pytest

from batchyard_scheduler.framework import ranking
from batchyard_scheduler.model.devices import GPU, SHARE, node_of_shared_gpu
from batchyard_scheduler.model.dra import PodClaim
from batchyard_scheduler.model.queue import ROOT
from batchyard_scheduler.model.reason import Change
from batchyard_scheduler.simulation.codec import decode, encode
from batchyard_scheduler.simulation.recording import Recording, cycle_result, record, replay
from tests.scheduler.test_properties import SEEDS, SETTLED_BY, History, no_swallowed_faults  # noqa: F401
from tests.scheduler.world import node, with_share
from tests.support import devices

HARD_SEEDS = (86, 104, 147)  # these have a gang with spare claims, or stuck sharers


class DeviceHistory(History):
    def __init__(self, seed):
        super().__init__(seed)
        self.cache.set_node(node("dra", cpu=32, labels={"zone": "a"}))
        self.add_objects(
            devices.device_class(),
            devices.resource_slice("dra", devices.gpus(self.chance.choice([2, 4, 8]))),
            devices.resource_slice("fabric", devices.gpus(1), allNodes=True),
            devices.claim_template("one"),
            devices.claim_template(
                "some", devices.first_available(two=devices.wish(count=2), one=devices.wish())
            ),
            devices.claim("common"),
            devices.allocated(devices.claim("theirs"), "dra", "gpu-1"),
        )

    def submit(self, *jobs, **behaviour):
        super().submit(
            *(replace(each, tasks=tuple(map(self.with_devices, each.tasks))) for each in jobs), **behaviour
        )

    def with_devices(self, task):
        shape, chance = task.shape, self.chance
        rest = {name: amount for name, amount in shape.request.items() if name != GPU}
        if (kind := chance.random()) < 0.5:
            return with_share(task, chance.choice([100, 250, 300, 500, 700]))
        if kind < 0.7:
            entry = chance.choice(
                [PodClaim("a", template="one"), PodClaim("a", template="some"), PodClaim("a", "common")]
            )
            shape = replace(shape.resized(rest, {}), claims=(entry,))
        return replace(task, shape=shape)

    def change_node(self):
        """A node that shrinks is overfilled through nobody's fault."""
        self.has_changed = True
        self.cache.set_node(node(f"new{self.chance.randrange(2)}", gpu=4, labels={"zone": "b"}))

    def add_other(self):
        """Another scheduler's pod may take a GPU that is in use."""

    def apply(self, decision):
        super().apply(decision)
        pods = [(run.job, pod) for run in self.runs.values() for pod in run.pods.values()]
        for is_there in (lambda pod: pod.occupies_now, lambda pod: pod.is_allocated):
            self.check_devices([(job, pod) for job, pod in pods if is_there(pod)])

    def check_devices(self, pods):
        users, whole = defaultdict(list), Counter()
        for job, pod in pods:
            assert bool(pod.devices) >= bool(
                job.task(pod.task).shape.share or job.task(pod.task).shape.claims
            )
            whole[pod.node] += 0 if pod.devices else pod.request.get(GPU, 0) // 1000
            for use in pod.devices:
                users[use.device].append((job, use))
                assert (
                    use.device.startswith((f"{pod.node}#", f"{devices.DRIVER}/{pod.node}/"))
                    or "fabric" in use.device
                )
        assert f"{devices.DRIVER}/dra/gpu-1" not in users
        for device, uses in users.items():
            whole[node_of_shared_gpu(device)] += 1
            if all(use.claim == SHARE for _, use in uses):
                assert sum(use.amount for _, use in uses) <= 1000
                assert len({job.queue for job, _ in uses}) == 1
            else:
                assert len(uses) == 1 or {use.shared_claim for _, use in uses} == {"default/common"}
        for name, each in self.cache.nodes.items():
            assert whole[name] * 1000 <= each.allocatable.get(GPU, 0)


@pytest.mark.parametrize("seed", sorted({*SEEDS, *HARD_SEEDS}))
def test_no_device_is_overfilled_or_given_twice_and_the_cluster_settles(seed):
    history = DeviceHistory(seed)
    history.advance(3000)
    assert all(at < 2500 for at, _ in history.decisions)
    history.advance(2 * SETTLED_BY)
    assert all(at < SETTLED_BY for at, _ in history.decisions)
    for run in list(history.runs.values()):
        history.finish(run)
    state = history.cache.state
    assert not any(state.usage_on(None, lambda each: each.remainders(ROOT)).values())
    assert state.devices.users.keys() == {f"{devices.DRIVER}/dra/gpu-1"}
    assert (state.free == state.emptied().free).all()
    assert not any(each.any() for each in (state.devices.room, *state.devices.remainders.values()))


@pytest.mark.parametrize("seed", SEEDS[::4])
def test_a_job_is_retried_whenever_it_could_start(seed):
    history = DeviceHistory(seed)
    for time in range(0, 400, 13):
        history.cache.waiting._flush_at = math.inf
        history.advance(time)
        before = len(history.decisions)
        history.cache.waiting.notice(Change.ANY | Change.PARTICULAR)
        history.cycle()
        assert history.decisions[before:] == []


@pytest.mark.parametrize("seed", SEEDS[::6])
def test_keeping_scores_changes_no_decision(seed, monkeypatch):
    def decisions():
        history = DeviceHistory(seed)
        history.advance(500)
        return history.decisions

    with_kept_scores = decisions()
    monkeypatch.setattr(ranking, "_kind_of", lambda cycle_state: None)
    assert decisions() == with_kept_scores


@pytest.mark.parametrize("seed", SEEDS[::4])
def test_a_snapshot_replays_to_the_same_decisions(seed):
    history = DeviceHistory(seed)
    history.advance(150)
    history.finish(min(history.runs.values(), key=lambda run: -len(run.pods)))
    history.cache.waiting.start_afresh()
    stored = json.loads(json.dumps(encode(record(history.scheduler, history.now))))
    decisions = [each for batch in history.cycle() for each in batch.decisions]
    assert replay(decode(Recording, stored)).decisions == cycle_result(history.scheduler, decisions).decisions
