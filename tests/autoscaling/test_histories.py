"""Random jobs and queues, under an autoscaler that adds a node for each placeholder that does not fit."""

from random import Random

import pytest

from batchyard_scheduler.model.queue import Queue
from tests.autoscaling.world import Autoscaled
from tests.scheduler.world import job, node, size
from tests.support.manifests import GPU


def scale(world, names):
    """Every pod takes a whole node."""
    state = world.cache.state
    idle = [each.name for each in state.nodes.nodes if not state.pods_on(each.name)]
    scale_ups = world.scheduler.autoscaling.scale_ups.values()
    wanted = sum(group.replicas for each in scale_ups for group in each.placeholders)
    for name in idle[wanted:]:
        world.cache.remove_node(name)
    if wanted > len(idle):
        world.cache.set_node(node(next(names), gpu=8))


@pytest.mark.parametrize("seed", range(3))
def test_every_job_runs_and_the_cluster_stays_within_the_quotas_and_ends_at_zero(seed):
    random = Random(seed)
    queues = [
        Queue("lab", capability=size(gpu=48)),
        Queue("a", parent="lab", capability=size(gpu=32), deserved=size(gpu=24)),
        Queue("b", parent="lab", weight=2, max_running_jobs=2),
    ]
    world, names = Autoscaled([], queues=queues, most=5), map("n{}".format, range(10_000))
    for number in range(10):
        fields = {
            "queue": random.choice("ab"),
            "user": random.choice("xy"),
            "priority": random.choice([0, 0, 1]),
        }
        each = job(f"j{number}", replicas=random.randint(1, 3), gpu=8, **fields)
        world.submit(each, at=random.uniform(0, 200), duration=random.uniform(20, 150))
    while world.now < 200 or world.cache.state.jobs or world.cache.state.nodes:
        assert world.now < 5000, {name: world.reason(name) for name in world.cache.waiting.asking_for_nodes}
        world.advance(world.now + 10)
        scale(world, names)
        assert sum(each.allocatable[GPU] for each in world.cache.state.nodes.nodes) <= 48_000
    assert {run.phase for run in world.runs.values()} == {"Completed"}
