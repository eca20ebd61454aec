"""The scheduler alone, with no database or cluster: how long its cycles take.

    python benchmarks/cycles.py [CASE...] [--runs N] [--reservations N]

The configuration is the default, except that the budget is lifted so that one cycle does all the work.
"""

import argparse
import random
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import replace

from batchyard.core.garbage_collection import collect_rarely
from batchyard_scheduler.config import Config
from batchyard_scheduler.model.decisions import Decision
from batchyard_scheduler.model.job import Job, Pod, Task
from batchyard_scheduler.model.node import Node
from batchyard_scheduler.model.queue import Queue
from batchyard_scheduler.model.reason import Change
from batchyard_scheduler.model.reservation import Reservation
from batchyard_scheduler.model.selectors import equal_to
from batchyard_scheduler.model.shape import PodShape
from batchyard_scheduler.scheduler import Scheduler

GPU, GIB, NOW = "nvidia.com/gpu", 2**30, 1000.0
NODE = {"cpu": 96_000, "memory": 768 * GIB, GPU: 8000, "pods": 110}

Check = Callable[[list[Decision]], bool]


RESERVATIONS = 0


def cluster(nodes: int, leaves: int) -> Scheduler:
    """Ten leaves to a parent, each deserving an equal part of the GPUs."""
    scheduler = Scheduler(Config(cycle_budget=10**9))
    parents = [Queue(f"org-{number}") for number in range((leaves + 9) // 10)]
    deserved = {GPU: nodes * 8 // leaves * 1000}
    scheduler.cache.set_queues(
        parents + [Queue(f"q{each}", deserved=deserved, parent=f"org-{each // 10}") for each in range(leaves)]
    )
    for number in range(nodes):
        scheduler.cache.set_node(Node(f"n{number}", NODE, {"kubernetes.io/hostname": f"n{number}"}))
    _ = scheduler.cache.state  # a scheduler has its table of nodes before any job comes
    return scheduler


def reserve(scheduler: Scheduler, count: int) -> None:
    """Each has 60 GPUs for a day. A tenth have begun, and a tenth are maintenance of one node.

    On a full cluster, those that have begun are for a queue with no work, so that the case decides the same.
    """
    if not count or scheduler.cache.calendar.reservations:
        return
    state, reservations = scheduler.cache.state, []
    leaves, is_full = state.queues.leaves(""), any(state.running_jobs())
    scheduler.cache.set_queues([*state.queues.given, Queue("idle")])
    for number in range(count):
        start = NOW + 3600 * (number if number % 10 else -1)
        queue = "idle" if is_full and start < NOW else leaves[number % len(leaves)]
        each = Reservation(f"r{number}", start, start + 86_400, queue, {GPU: 60_000})
        window = replace(
            each, queue="", resources={}, selector=equal_to({"kubernetes.io/hostname": f"n{number}"})
        )
        reservations.append(window if number % 10 == 5 else each)
    scheduler.cache.set_reservations(reservations)
    scheduler.catch_up(NOW)  # rooms are chosen when a reservation is made, and not in each cycle


def job(name: str, queue: int, replicas: int, millicores: int, gib: int, gpus: int) -> Job:
    request = {"cpu": millicores, "memory": gib * GIB} | ({GPU: gpus * 1000} if gpus else {}) | {"pods": 1}
    task = Task("worker", PodShape(request), replicas, replicas, labels={"batchyard.io/job": name})
    return Job(name, name, f"q{queue}", (task,), replicas, user=f"user-{queue}", submitted_at=NOW)


def run_on(scheduler: Scheduler, running: Job, nodes: Iterator[int]) -> None:
    [task] = running.tasks
    pods = [
        Pod(
            f"{running.id}-{each}", f"n{next(nodes)}", task.shape.request, running.id, task.name, replica=each
        )
        for each in range(task.replicas)
    ]
    scheduler.cache.set_job(running, pods)


def gang_of_shape(name: str, queue: int, shape: int, replicas: int = 10) -> Job:
    """Of 20 shapes, 7 have a GPU."""
    return job(name, queue, replicas, 1000 + 250 * shape, 2 + shape, int(shape % 3 == 0))


def gangs(count: int = 10_000, nodes: int = 5000, queues: int = 200) -> tuple[Scheduler, Check]:
    scheduler, chance = cluster(nodes, queues), random.Random(1)
    for number in range(count):
        scheduler.cache.set_job(gang_of_shape(f"j{number}", chance.randrange(queues), chance.randrange(20)))
    return scheduler, lambda decisions: len(decisions) >= min(count, nodes)


def sizes(count: int = 10_000, nodes: int = 5000) -> tuple[Scheduler, Check]:
    scheduler = cluster(nodes, 1)
    for number in range(count):
        scheduler.cache.set_job(job(f"j{number}", 0, 1, 1000 + number, 4 + number % 60, number % 3))
    return scheduler, lambda decisions: len(decisions) >= min(count, nodes)


def devices(is_shared: bool, count: int = 10_000, nodes: int = 5000) -> tuple[Scheduler, Check]:
    """One-pod jobs of ten queues. Each asks for one GPU, or for one of five parts of a GPU."""
    scheduler, chance = cluster(nodes, 10), random.Random(1)
    for number in range(count):
        each, share = (
            job(f"j{number}", chance.randrange(10), 1, 2000, 8, 0),
            chance.choice([200, 250, 330, 500, 700]),
        )
        [task] = each.tasks
        if is_shared:
            shape = replace(task.shape.resized(task.shape.request, {GPU: share}), share=share)
        else:
            shape = PodShape({**task.shape.request, GPU: 1000})
        scheduler.cache.set_job(replace(each, tasks=(replace(task, shape=shape),)))
    return scheduler, lambda decisions: len(decisions) == count


def reclaim(nodes: int = 1000) -> tuple[Scheduler, Check]:
    """Every GPU is taken by a one-pod job of one queue, and the gang needs 64 whole nodes."""
    scheduler = cluster(nodes, 2)
    for number in range(nodes * 8):
        run_on(scheduler, job(f"j{number}", 0, 1, 4000, 32, 1), iter([number % nodes]))
    scheduler.cache.set_job(job("claimant", 1, 64, 32_000, 256, 8))
    return scheduler, lambda decisions: sum(len(each.evictions) for each in decisions) == 512


def backlog(waiting: int = 100_000, nodes: int = 5000, queues: int = 200) -> Scheduler:
    """Ten pods run on each node and take all its GPUs, and every waiting job wants one."""
    scheduler, chance = cluster(nodes, queues), random.Random(1)
    for number in range(nodes):
        run_on(scheduler, job(f"gpu{number}", number % queues, 8, 4000, 32, 1), iter([number] * 8))
        run_on(scheduler, job(f"cpu{number}", number % queues, 2, 4000, 8, 0), iter([number] * 2))
    for number in range(waiting):
        scheduler.cache.set_job(
            gang_of_shape(f"j{number}", chance.randrange(queues), 3 * chance.randrange(7), 2)
        )
    reserve(scheduler, RESERVATIONS)
    cycle(scheduler)
    while scheduler.has_work_left:
        cycle(scheduler)
    return scheduler


def idle(**size: int) -> tuple[Scheduler, Check]:
    return backlog(**size), lambda decisions: not decisions


def review() -> tuple[Scheduler, Check]:
    """Every 30 s, as a safety net, cycles go through the waiting jobs again, a few classes each."""
    scheduler = backlog()
    scheduler.cache.waiting.review(Change.ANY, lambda equiv_class: True)
    cycle(scheduler)
    return scheduler, lambda decisions: not decisions and scheduler.has_work_left


def behind(**size: int) -> tuple[Scheduler, Check]:
    scheduler = backlog(**size)
    scheduler.cache.set_job(job("fits", 0, 1, 1000, 1, 0))
    return scheduler, lambda decisions: [each.job for each in decisions] == ["fits"]


def freed(**size: int) -> tuple[Scheduler, Check]:
    scheduler = backlog(**size)
    scheduler.cache.remove_job("gpu0")
    return scheduler, lambda decisions: len(decisions) == 4


CASES: dict[str, tuple[str, Callable[[], tuple[Scheduler, Check]]]] = {
    "gangs": ("100,000 pods in 10,000 gangs, 5,000 nodes, 200 queues", gangs),
    "sizes": ("10,000 one-pod jobs of different sizes, 5,000 nodes", sizes),
    "whole": ("10,000 one-pod jobs of one GPU, 5,000 nodes", lambda: devices(False)),
    "shares": ("10,000 one-pod jobs of part of a GPU, 5,000 nodes", lambda: devices(True)),
    "reclaim": ("a 64-pod gang reclaims on 1,000 full nodes", reclaim),
    "reclaim-5000": ("a 64-pod gang reclaims on 5,000 full nodes", lambda: reclaim(5000)),
    "idle": ("nothing new, with 50,000 pods running and 100,000 jobs waiting", idle),
    "review": ("nothing new, during the periodic review of that backlog", review),
    "behind": ("a job that fits, behind that backlog", behind),
    "alone": ("the same job, with no backlog", lambda: behind(waiting=0)),
    "freed": ("a node frees, with that backlog", freed),
}


def cycle(scheduler: Scheduler) -> list[Decision]:
    return [each for batch in scheduler.cycle(NOW) for each in batch.decisions]


def seconds(prepare: Callable[[], tuple[Scheduler, Check]]) -> float:
    scheduler, is_right = prepare()
    reserve(scheduler, RESERVATIONS)
    began = time.perf_counter()
    decisions = cycle(scheduler)
    took = time.perf_counter() - began
    assert is_right(decisions), (
        f"the cycle made {len(decisions)} decisions, which is not what the case expects"
    )
    return took


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--reservations", type=int, default=0)
    arguments = parser.parse_args()
    global RESERVATIONS
    RESERVATIONS = arguments.reservations
    collect_rarely()
    for name in arguments.cases:
        title, prepare = CASES[name]
        print(f"{name}...", end="\r", file=sys.stderr, flush=True)
        times = [seconds(prepare) * 1000 for _ in range(arguments.runs)]
        print(
            f"{title}: {statistics.median(times):,.1f} ms ({min(times):,.1f} to {max(times):,.1f})",
            flush=True,
        )


if __name__ == "__main__":
    main()
