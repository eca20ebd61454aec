from dataclasses import replace

from batchyard_scheduler.model.queue import Queue
from tests.scheduler.world import World, job, jobs, node, nodes, size
from tests.support.manifests import GPU

HALVES = [Queue("a", deserved=size(gpu=4)), Queue("b", deserved=size(gpu=4))]


def borrowed(work, queues=HALVES, cluster=None):
    world = World(cluster or [node(gpu=8)], work, queues)
    world.settle()
    return world


def test_freed_space_goes_to_its_preemptor_and_nothing_loops():
    queues = [Queue("q1", deserved=size(cpu=3)), Queue("q2", deserved=size(cpu=5))]
    world = World([node(cpu=8)], [job("small", cpu=1, queue="q2")], queues)
    world.submit(job("borrower", cpu=4, queue="q1"), stop_seconds=10)
    world.settle()
    world.submit(job("owner", cpu=4, queue="q2"))
    for second in range(50):
        world.settle(until=second)
    assert (world.settle(), world.evicted()) == ({"small": 1, "owner": 1}, {"borrower": 1})
    assert world.started("owner") == 10


def test_reclaim_reaches_across_the_tree():
    queues = [
        Queue("org1"),
        Queue("org2"),
        Queue("t1", parent="org1"),
        Queue("t2", deserved=size(cpu=50), parent="org2"),
    ]
    world = borrowed(jobs("b", 10, cpu=10, queue="t1"), queues, [node(cpu=100)])
    world.submit(job("owner", replicas=5, cpu=10, queue="t2"))
    assert (world.settle()["owner"], len(world.evicted())) == (5, 5)


def test_an_eviction_says_for_whom_and_why():
    world = borrowed([job("borrower", replicas=8, minimum=1, gpu=1, queue="a")])
    world.submit(job("owner", replicas=4, gpu=1, queue="b"))
    assert world.settle() == {"borrower": 4, "owner": 4}
    [(_, eviction)] = world.runs["borrower"].evictions
    assert (
        eviction.message
        == f"reclaimed for job owner of queue b: queue a held 8 {GPU}, and its fair share is 4"
    )
    assert sorted(pod.replica for pod in world.runs["borrower"].pods.values()) == [0, 1, 2, 3]


def test_a_gang_beyond_its_queues_share_takes_nothing():
    world = borrowed(jobs("a", 8, gpu=1, queue="a"))
    world.submit(job("greedy", replicas=5, gpu=1, queue="b"))
    assert (len(world.settle(until=600)), world.evicted()) == (8, {})
    assert world.reason("greedy").endswith(f"queue b would hold 5 {GPU}, and its fair share is 4")


def test_queues_that_are_short_of_different_resources_do_not_take_turns():
    world = World(
        [node(gpu=8)],
        jobs("a", 4, gpu=2, memory="128Gi", queue="a"),
        [Queue("a"), Queue("d", deserved=size(gpu=8))],
    )
    world.submit(*jobs("d", 8, gpu=1, memory="128Gi", queue="d"), at=10, stop_seconds=5)
    world.settle(until=1000)
    assert (world.pods_by_queue(), sum(world.evicted().values())) == ({"d": 4}, 4)


def test_work_within_deserved_is_not_taken_for_the_cpus_that_go_with_it():
    queues = [Queue("urgent", priority=1), Queue("d", deserved=size(gpu=8))]
    work = [
        job("wide", replicas=8, minimum=1, gpu=1, cpu=16, queue="urgent"),
        job("gang", replicas=4, gpu=1, cpu=4, queue="urgent"),
    ]
    world = World([node(gpu=8)], queues=queues)
    world.submit(*work, stop_seconds=5)
    world.submit(job("entitled", gpu=4, cpu=32, queue="d"), at=10, stop_seconds=5)
    assert ("entitled" in world.settle(until=1000), "entitled" in world.evicted()) == (True, False)


def test_a_small_job_goes_before_a_large_gang_that_is_only_a_little_newer():
    world = borrowed([job("small", gpu=1, queue="a")], cluster=[node(gpu=16)])
    world.submit(job("gang", replicas=15, gpu=1, queue="a"), at=5)
    world.submit(job("owner", gpu=1, queue="b"), at=9)
    world.settle(until=9)
    assert world.evicted() == {"small": 1}


def test_siblings_with_no_entitlement_split_their_parents_ceiling():
    queues = [Queue("org", size(gpu=8)), Queue("a", parent="org"), Queue("b", parent="org")]
    world = borrowed(jobs("a", 8, gpu=1, queue="a"), queues, nodes(3, gpu=8))
    world.submit(*jobs("b", 8, gpu=1, queue="b"))
    world.settle()
    assert world.pods_by_queue() == {"a": 4, "b": 4}


def test_a_queue_that_is_not_reclaimable_keeps_what_it_borrowed():
    world = borrowed(jobs("a", 8, gpu=1, queue="a"), [replace(HALVES[0], reclaimable=False), HALVES[1]])
    world.submit(job("owner", gpu=1, queue="b"))
    assert "owner" not in world.settle()
    assert world.reason("owner").endswith("; no eviction is possible: queue a is not reclaimable")
    world.set_queues(*HALVES)
    assert "owner" in world.settle()


def test_victims_come_from_one_node_when_a_whole_node_is_needed():
    queues = [Queue("a", deserved=size(gpu=24)), Queue("b", deserved=size(gpu=8))]
    world = World(nodes(4, gpu=8), queues=queues)
    for number in range(32):  # the newest are spread over all four
        world.submit(job(f"a{number}", gpu=1, queue="a", pod={"nodeName": f"n{number % 4 + 1}"}))
        world.settle(until=number)
    world.submit(job("owner", gpu=8, queue="b"))
    assert (world.settle()["owner"], len(world.evicted())) == (1, 8)


def test_a_sibling_reclaims_under_a_full_parent_even_with_nodes_idle():
    queues = [Queue("org", size(gpu=8)), *(replace(each, parent="org") for each in HALVES)]
    world = borrowed(jobs("a", 8, gpu=1, queue="a"), queues, nodes(3, gpu=8))
    world.submit(job("owner", replicas=4, gpu=1, queue="b"))
    world.settle()
    assert (world.pods_by_queue(), len(world.evicted())) == ({"a": 4, "b": 4}, 4)


def test_the_borrower_in_another_organisation_goes_before_its_thrifty_sibling():
    queues = [
        Queue("org"),
        Queue("thrifty", deserved=size(gpu=2), parent="org"),
        Queue("greedy", parent="org"),
        HALVES[1],
    ]
    world = borrowed(jobs("greedy", 6, gpu=1, queue="greedy"), queues)
    world.submit(*jobs("thrifty", 2, gpu=1, queue="thrifty"))
    world.settle(until=1)
    world.submit(job("owner", replicas=4, gpu=1, queue="b"))
    world.settle()
    assert (world.pods_by_queue(), len(world.evicted())) == ({"greedy": 2, "thrifty": 2, "b": 4}, 4)


def test_an_entitlement_to_gpus_is_not_denied_for_the_cpus_that_go_with_them():
    world = borrowed(jobs("a", 100, gpu=1, cpu=4, queue="a"), [Queue("a"), Queue("b", deserved=size(gpu=6))])
    world.submit(job("owner", replicas=6, gpu=1, cpu=8, queue="b"))
    assert (world.settle(until=600)["owner"], len(world.evicted())) == (6, 6)


def test_a_job_that_could_never_run_earns_its_queue_no_share():
    queues = [Queue("a"), Queue("b"), Queue("c", weight=100)]
    world = borrowed(
        [*jobs("a", 8, gpu=1, queue="a"), job("never", gpu=8, queue="c", pod={"nodeName": "x"})], queues
    )
    world.submit(*jobs("b", 8, gpu=1, queue="b"))
    world.settle()
    assert world.pods_by_queue() == {"a": 4, "b": 4}


def test_a_job_that_is_not_preemptible_must_fit_within_deserved():
    world = borrowed(jobs("a", 6, gpu=1, queue="a", preemptible=False))
    assert world.pods_by_queue() == {"a": 4}
    assert (
        world.reason("a5")
        == f"it is not preemptible, and queue a deserves 4 {GPU}: 4 in use by such jobs, 1 asked"
    )


def test_a_gang_is_safe_for_its_minimum_runtime_and_no_longer():
    world = borrowed(
        [job("borrower", replicas=8, gpu=1, queue="a")],
        [replace(HALVES[0], reclaim_min_runtime=100), HALVES[1]],
    )
    world.submit(job("owner", gpu=1, queue="b"), at=10)
    assert world.settle(until=99) == {"borrower": 8}
    assert "job borrower is within its minimum runtime of 100 s" in world.reason("owner")
    assert (world.settle(until=500), world.started("owner")) == ({"owner": 1}, 100)
