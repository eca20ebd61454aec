from dataclasses import replace

from batchyard_scheduler.model.queue import Queue
from tests.scheduler.world import World, job, node, nodes, task


def gpu_nodes(count, gpu=1):
    return [node(f"n{number}", gpu=gpu) for number in range(1, count + 1)]


def test_two_gangs_never_split_the_cluster():
    world = World(gpu_nodes(4), [job("a", replicas=4, gpu=1), job("b", replicas=4, gpu=1)])
    assert world.settle() == {"a": 4}
    world.end("a")
    assert world.settle() == {"b": 4}


def test_each_role_gets_its_minimum_first():
    tasks = [task("worker", 6, minimum=2, gpu=1), task("ps", 2, minimum=2, gpu=1)]
    world = World(gpu_nodes(5), [job("a", tasks, min_available=5)])
    world.settle()
    assert world.tasks_of("a") == {"worker": 3, "ps": 2}


def test_a_task_does_not_stand_in_for_pods_that_fit_nowhere():
    tasks = [task("plain", 2, gpu=1), task("special", 5, gpu=1, pod={"nodeSelector": {"disk": "none"}})]
    for others in ([], [job("low", gpu=8, priority=-1)]):
        world = World(gpu_nodes(1, gpu=8), others)
        world.settle()
        world.submit(job("mixed", tasks, min_available=6))
        assert ("mixed" in world.settle(until=600), world.evicted()) == (False, {})
        assert world.reason("mixed").startswith("there is room for 2 of the 6 pods")


def test_a_gang_one_gpu_short_holds_nothing_and_says_so():
    world = World(gpu_nodes(2), [job("a", replicas=3, gpu=1), job("b", gpu=1)])
    assert world.settle() == {"b": 1}
    assert world.reason("a").startswith("there is room for 2 of the 3 pods that must start together")


def test_a_role_that_cannot_start_holds_back_the_others():
    tasks = [task("worker", 4, minimum=1, cpu=1), task("ps", 1, gpu=1)]
    assert World([node()], [job("a", tasks)]).settle() == {}


def test_a_job_minimum_below_the_tasks_sets_theirs_aside():
    assert World(gpu_nodes(3), [job("a", replicas=8, gpu=1, min_available=2)]).settle() == {"a": 3}


def test_every_minimum_comes_before_any_spare_pod():
    jobs = [job("elastic", replicas=4, minimum=1, gpu=1), job("gang", replicas=2, gpu=1)]
    assert World(gpu_nodes(4), jobs).settle() == {"elastic": 2, "gang": 2}


def test_a_large_pod_is_not_crowded_out_by_its_own_small_peers():
    tasks = [task("small", 2, cpu=1), task("large", 1, cpu=4)]
    world = World([node("n1", cpu=4), node("n2", cpu=2)], [job("a", tasks)])
    assert world.settle() == {"a": 3}


def test_finished_pods_count_towards_the_gang_and_do_not_run_again():
    assert World(gpu_nodes(3), [job("a", replicas=3, finished=2, gpu=1)]).settle() == {"a": 1}


def test_a_broken_gang_is_made_whole_before_an_older_job_starts():
    older = job("older", gpu=1)
    world = World(gpu_nodes(3), [job("gang", replicas=3, gpu=1)])
    world.settle()
    world.lose_pod("gang", "n3")
    world.submit(older)
    assert world.settle() == {"gang": 3}


def test_a_job_that_is_not_placeable_is_left_alone():
    assert World([node()], [replace(job("a"), placeable=False)]).settle() == {}


def test_a_large_elastic_job_grows_at_once_unless_another_job_competes():
    alone = World(nodes(10, cpu=100), [job("elastic", replicas=900, minimum=1, cpu=1)])
    assert len([each for batch in alone.cycle() for each in batch.decisions]) < 100
    assert len(alone.nodes_of("elastic")) == 900
    rivals = [job(name, queue=name, replicas=900, minimum=1, cpu=1) for name in "ab"]
    assert World(nodes(10, cpu=100), rivals, [Queue("a"), Queue("b")]).settle() == {"a": 500, "b": 500}


def test_a_job_within_its_share_does_not_wait_for_a_large_jobs_spare_pods():
    w = World(nodes(10, cpu=100), [job("old", queue="b", replicas=9, cpu=1)], [Queue("a"), Queue("b")])
    w.settle()
    w.submit(job("elastic", queue="a", replicas=900, minimum=100, cpu=1), job("small", queue="b", cpu=1))
    assert [each.job for batch in w.cycle() for each in batch.decisions] == ["elastic", "small", "elastic"]
