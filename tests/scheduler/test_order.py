from batchyard_scheduler.model.queue import Queue
from tests.scheduler.world import World, job, node


def test_the_drf_papers_example():
    jobs = [
        job("a", replicas=9, minimum=1, cpu=1, memory="4G", queue="a"),
        job("b", replicas=9, minimum=1, cpu=3, memory="1G", queue="b"),
    ]
    assert World([node(cpu=9, memory="18G")], jobs, [Queue("a"), Queue("b")]).settle() == {"a": 3, "b": 2}


def test_the_drf_papers_example_as_single_pod_jobs():
    jobs = [job(f"a{number}", cpu=1, memory="4G", queue="a") for number in range(9)]
    jobs += [job(f"b{number}", cpu=3, memory="1G", queue="b") for number in range(9)]
    placed = World([node(cpu=9, memory="18G")], jobs, [Queue("a"), Queue("b")]).settle()
    assert sorted(placed) == ["a0", "a1", "a2", "b0", "b1"]


def test_priority_comes_before_age():
    jobs = [job("old", gpu=1), job("urgent", gpu=1, priority=5), job("late", gpu=1, priority=5)]
    assert World([node(gpu=1)], jobs).settle() == {"urgent": 1}


def test_elastic_jobs_of_one_queue_share_evenly():
    jobs = [job(name, replicas=8, minimum=1, gpu=1) for name in "ab"]
    assert World([node(gpu=8)], jobs).settle() == {"a": 4, "b": 4}


def test_pods_pack_onto_the_fullest_node_and_leave_whole_ones_free():
    world = World([node("n1", gpu=8), node("n2", gpu=8)], [job(name, gpu=2) for name in "abc"])
    world.settle()
    world.submit(job("whole", gpu=8))
    assert world.settle()["whole"] == 1


def test_a_budget_ends_a_cycle_between_gangs_and_the_next_goes_on():
    world = World([node()], [job(f"j{number}", replicas=3) for number in range(4)], cycle_budget=5)
    world.cycle()
    assert [len(run.pods) for run in world.runs.values()] == [3, 3, 0, 0]
    assert world.scheduler.has_work_left
    assert sum(world.settle().values()) == 12


def test_an_unchanged_backlog_yields_nothing():
    world = World([node(gpu=1)], [job(f"j{number}", gpu=1) for number in range(50)])
    world.settle()
    assert world.cycle() == []
    assert world.reason("j49") == "0 of 1 nodes fit: 1 lacks free nvidia.com/gpu (1 asked, none free)"


def test_a_reason_says_what_a_pod_asks_for_and_the_most_that_a_node_which_could_take_it_has_free():
    cluster = [node("n1", gpu=4), node("n2", gpu=4, memory="8Gi"), node("n3", gpu=8, unschedulable=True)]
    world = World(cluster, [job("a", gpu=3, memory="500Gi"), job("b", gpu=2, memory="1Gi")])
    world.settle()
    world.submit(job("gpus", gpu=3), job("memory", memory="16Gi"))
    world.settle()
    assert [world.reason(name).removeprefix("0 of 3 nodes fit: ") for name in ("gpus", "memory")] == [
        "2 lack free nvidia.com/gpu (3 asked, at most 2 free), 1 is cordoned",
        "2 lack free memory (16Gi asked, at most 12Gi free), 1 is cordoned",
    ]


def test_a_change_in_what_is_free_rewrites_few_diagnoses_per_cycle_and_all_in_the_end():
    world = World([node(cpu=64)], [job("big", cpu=60), job("small", cpu=1)])
    world.settle()
    world.submit(*(job(f"j{number}", cpu=10 + number) for number in range(45)))
    world.settle()
    world.end("small")
    told = [
        [each.reason.message for batch in world.cycle() for each in batch.diagnoses]
        for world.now in (0, 30, 30, 30, 30)
    ]
    assert len(told[0]) == 20 and not told[-1]
    assert len({each.partition(";")[0] for cycle in told for each in cycle if "at most 4 free" in each}) == 45
