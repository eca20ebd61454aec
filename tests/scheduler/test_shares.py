"""Worked examples from the documentation and tests of KAI Scheduler and Volcano."""

import pytest

from batchyard_scheduler.fairness.division import QueueDemand, divide
from batchyard_scheduler.fairness.overpromises import overpromises
from batchyard_scheduler.fairness.reclaim import QueueStatus, is_left_worse_off, may_take, request_reclaim
from batchyard_scheduler.fairness.shares import Share, work_out_shares
from batchyard_scheduler.fairness.usage import UsageHistory
from batchyard_scheduler.model.queue import ROOT, Queue, QueueTree
from tests.scheduler.world import World, job, jobs, node, nodes, size
from tests.support.manifests import GPU

ONE = {GPU: 1}


def queue(name, deserved=None, guarantee=None, capability=None, **fields):
    return Queue(name, size(gpu=capability), size(gpu=guarantee), size(gpu=deserved), **fields)


def shares_of(total, demands, *queues):
    demand = {each.name: {GPU: amount * 1000} for each, amount in zip(queues, demands, strict=True)}
    shares = work_out_shares(QueueTree(queues), {GPU: total * 1000}, demand)
    return [shares[each.name] for each in queues]


EXAMPLES = {
    "1: weights": (100, [100, 100], [queue("a", 10, weight=3), queue("b", 10)], [70, 30]),
    "2: the larger fraction": (11, [10, 10], [queue("a", 2), queue("b", 2, weight=4)], [3, 8]),
    "2: the older queue": (11, [6, 6], [queue("a", 2), queue("b", 2)], [6, 5]),
    "3: priority": (6, [6, 6], [queue("a", 2, weight=100, priority=1), queue("b", 2, priority=2)], [2, 4]),
    "3: nothing spare": (
        4,
        [6, 6],
        [queue("a", 2, weight=100, priority=1), queue("b", 2, priority=2)],
        [2, 2],
    ),
    "3: a limit": (12, [6, 6], [queue("a", 2, capability=5), queue("b", 2)], [5, 6]),
    "4: oversubscribed": (
        10000,
        [7000, 2000, 2000],
        [queue(name, 5000) for name in "abc"],
        [6000, 2000, 2000],
    ),
    "4: scaled to fit": (
        10000,
        [7000, 5000, 2000],
        [queue(name, 5000) for name in "abc"],
        [4000, 4000, 2000],
    ),
    "an idle guarantee is not lent": (8, [0, 8], [queue("a", guarantee=3), queue("b")], [3, 5]),
    "an idle entitlement is": (8, [0, 8], [queue("a", 3), queue("b")], [0, 8]),
    "weight 0 gets no surplus": (8, [8, 2], [queue("a", 1, weight=0), queue("b")], [1, 2]),
}


@pytest.mark.parametrize(("total", "demands", "queues", "expected"), EXAMPLES.values(), ids=EXAMPLES)
def test_fair_shares_match_the_worked_examples(total, demands, queues, expected):
    assert [share.fair.get(GPU, 0) / 1000 for share in shares_of(total, demands, *queues)] == expected


@pytest.mark.parametrize("name", [name for name in EXAMPLES if name[0] in "123"])
def test_queues_end_up_running_their_share_whoever_came_first(name):
    total, demands, queues, expected = EXAMPLES[name]
    for step in (1, -1):
        world = World([node(gpu=total)], queues=queues)
        for each, demand in list(zip(queues, demands, strict=True))[::step]:
            world.submit(*jobs(each.name, demand, gpu=1, queue=each.name))
            world.settle()
        assert [world.pods_by_queue()[each.name] for each in queues] == expected


def test_guarantees_and_capabilities_set_the_ceilings_and_shares():
    queues = [queue("a", guarantee=5), queue("b"), queue("c", capability=10)]
    three = shares_of(30, [30] * 3, *queues)
    assert [(each.ceiling[GPU] / 1000, each.fair[GPU] / 1000) for each in three] == [
        (30, 14),
        (25, 8),
        (10, 8),
    ]
    four = shares_of(30, [30] * 4, *queues, queue("d", guarantee=10, weight=2))
    assert [(each.ceiling[GPU] / 1000, each.fair[GPU] / 1000) for each in four] == [
        (20, 8),
        (15, 3),
        (10, 3),
        (25, 16),
    ]


def queue_status(deserved, fair, allocated):
    return QueueStatus(
        Share(deserved={GPU: deserved}, fair={GPU: fair}, ceiling={GPU: 100}), {GPU: allocated}
    )


@pytest.mark.parametrize(
    ("a", "b", "allowed"),
    [
        ((3, 3, 2), (2, 2, 3), True),
        ((3, 3, 2), (2, 2, 2), False),
        ((3, 3, 2), (2, 3, 3), True),
        ((3, 3, 3), (2, 2, 3), False),
    ],
)
def test_a_queue_reclaims_only_within_its_share_and_from_a_borrower(a, b, allowed):
    reclaim = request_reclaim(queue_status(*a), ONE, scarce=[GPU], dominant=GPU)
    assert (reclaim is not None and may_take(reclaim, queue_status(*a), queue_status(*b), ONE)) == allowed


def test_a_reclaim_must_not_leave_the_reclaimer_further_above_its_share():
    reclaim = request_reclaim(queue_status(3, 1, 0), ONE, scarce=[GPU], dominant=GPU)
    assert may_take(reclaim, queue_status(4, 4, 4), queue_status(3, 3, 7), ONE)
    assert not is_left_worse_off(queue_status(4, 4, 5), queue_status(3, 3, 6), ONE)
    assert may_take(reclaim, queue_status(1, 1, 1), queue_status(1, 1, 2), {GPU: 2})
    assert is_left_worse_off(queue_status(1, 1, 2), queue_status(1, 1, 0), ONE)


def test_past_usage_lowers_a_queues_weight():
    history = UsageHistory()
    for hour, held in ((0, 4), (6, 0), (10, 0)):
        history.advance(hour * 3600, half_life=1e12)
        history.rates = {"a": {GPU: held}, ROOT: {GPU: 10}}
    assert history.parts["a"][GPU] == 0.24
    assert divide(100, [QueueDemand(100, usage=0.24), QueueDemand(100)]) == [43, 57]


def test_usage_fades_by_half_in_a_half_life():
    history = UsageHistory(at=0, totals={"a": {GPU: 80.0}}, rates={"a": {}})
    history.advance(3600, half_life=3600)
    assert history.totals["a"][GPU] == pytest.approx(40)


def test_a_queue_that_has_used_much_gets_less_of_the_surplus_for_a_while():
    def pods(**config):
        world = World(
            [node(gpu=100)],
            [job("a", replicas=100, minimum=1, gpu=1, queue="a")],
            [queue("a"), queue("b")],
            **config,
        )
        world.submit(job("b", replicas=100, minimum=1, gpu=1, queue="b"), at=1000)
        return world.settle(until=2000)["a"], world.settle(until=20_000)["a"]

    assert pods() == (50, 50)
    soon, later = pods(usage_half_life_seconds=1000)
    assert soon < 45 < 49 <= later <= 50


def test_an_idle_entitlement_is_lent_and_taken_back():
    queues = [Queue("a", deserved=size(cpu=2, memory="8Gi")), Queue("b", deserved=size(cpu=6, memory="24Gi"))]
    world = World([node(cpu=8, memory="32Gi")], queues=queues)
    world.submit(job("a", replicas=8, minimum=1, cpu=1, memory="4Gi", queue="a"))
    assert world.settle() == {"a": 8}
    world.submit(job("b", replicas=8, minimum=1, cpu=1, memory="4Gi", queue="b"))
    assert (world.settle(), world.evicted()) == ({"a": 2, "b": 6}, {"a": 6})


def test_shares_are_divided_down_the_queue_tree():
    queues = [Queue("sci"), Queue("eng"), Queue("dev", parent="eng"), Queue("prod", parent="eng")]
    asks = {"sci": {"cpu": 1, "memory": "1G"}, "dev": {"cpu": 1}, "prod": {"memory": "1G"}}
    work = [job(name, replicas=10, minimum=1, queue=name, **ask) for name, ask in asks.items()]
    world = World([node(cpu=10, memory="10G")], work, queues)
    assert (world.settle(), world.evicted()) == ({"sci": 5, "dev": 5, "prod": 5}, {})


def test_guarantees_shrink_in_proportion_with_a_warning():
    queues = [queue("a", guarantee=8), queue("b", guarantee=8)]
    world = World(nodes(2, gpu=8), queues=queues)
    assert overpromises(world.cache.state.queues, world.cache.state.total()) == {}
    world.cache.remove_node("n2")
    world.submit(*jobs("a", 8, gpu=1, queue="a"))
    world.settle()
    assert world.pods_by_queue() == {"a": 4}
    world.submit(job("b", replicas=4, gpu=1, queue="b"))
    assert (world.settle()["b"], world.evicted()) == (4, {})
    assert overpromises(world.cache.state.queues, world.cache.state.total())["a"] == [
        f"guarantees add up to 16 {GPU}, but the cluster has 8, so they shrink in proportion"
    ]


def test_two_borrowers_together_stay_off_an_idle_guarantee():
    work = jobs("b", 8, gpu=1, queue="b") + jobs("c", 8, gpu=1, queue="c")
    world = World([node(gpu=8)], work, [queue("a", guarantee=2), queue("b"), queue("c")])
    world.settle()
    assert world.pods_by_queue() == {"b": 3, "c": 3}
    assert world.reason("b7").startswith(
        f"the cluster has 8 {GPU}: 6 in use, 2 guaranteed to other queues, 1 asked"
    )


def test_a_guarantee_is_kept_under_a_parents_ceiling():
    queues = [queue("org", capability=4), queue("a", guarantee=1, parent="org"), queue("b", parent="org")]
    assert World([node(gpu=8)], [job("b", replicas=8, minimum=1, gpu=1, queue="b")], queues).settle() == {
        "b": 3
    }


def test_a_tree_may_be_very_deep():
    line = [queue("q0", capability=1)] + [
        queue(f"q{level}", parent=f"q{level - 1}") for level in range(1, 1100)
    ]
    assert World([node(gpu=8)], jobs("j", 2, gpu=1, queue="q1099"), line).settle() == {"j0": 1}


def test_users_of_one_queue_share_it():
    world = World([node(gpu=4)], jobs("alice", 8, gpu=1, user="alice") + jobs("bob", 8, gpu=1, user="bob"))
    assert sorted(world.settle()) == ["alice0", "alice1", "bob0", "bob1"]


@pytest.mark.parametrize(
    ("limits", "running"),
    [({"max_running_jobs": 3}, ["a0", "a1", "b0"]), ({"max_running_jobs_per_user": 1}, ["a0", "b0"])],
)
def test_limits_on_running_jobs_hold_for_a_whole_subtree(limits, running):
    work = jobs("a", 3, user="a", queue="team") + jobs("b", 3, user="b", queue="team")
    world = World([node()], work, [Queue("org", **limits), Queue("team", parent="org")])
    assert sorted(world.settle()) == running
    assert world.reason("a2").startswith("queue org limits running jobs to")
    world.end("a0")
    assert len(world.settle()) == len(running)


def test_closing_a_parent_holds_its_childrens_jobs_and_leaves_running_ones():
    world = World([node()], [job("old", queue="team")], [Queue("org"), Queue("team", parent="org")])
    world.settle()
    world.set_queues(Queue("org", closed=True), Queue("team", parent="org"))
    world.submit(job("new", queue="team"))
    assert (world.settle(), world.reason("new")) == ({"old": 1}, "queue org is closed")
