from datetime import datetime

import pytest

from batchyard_scheduler.model.budget import Budget
from batchyard_scheduler.model.queue import Queue
from batchyard_scheduler.queries.start_estimate import estimate_start
from tests.scheduler.test_properties import no_swallowed_faults  # noqa: F401
from tests.scheduler.world import World, job, jobs, nodes, size

HOUR, DAY = 3600, 86_400


def at(text):
    return datetime.fromisoformat(text).timestamp()


def world(budget, *queues, **fields):
    return World(nodes(1, gpu=8), queues=[Queue("a", budget=budget, **fields), Queue("b"), *queues])


def test_running_jobs_finish_and_new_ones_wait_for_the_renewal():
    w = world(Budget("day", size(gpu=4)))
    w.submit(job("first", queue="a", gpu=4), duration=2 * HOUR)
    w.submit(job("late", queue="a", gpu=1), job("cpus", queue="a", cpu=1), at=1.5 * HOUR, duration=60)
    assert w.settle(1.5 * HOUR) == {"first": 1, "cpus": 1}
    assert (
        w.reason("late")
        == "queue a has used 6 of 4 hours of nvidia.com/gpu for this day; the budget renews at 24h"
    )
    assert estimate_start(w.scheduler, "late", w.now).starts_by == DAY
    w.run()
    assert (w.runs["first"].finished_at, w.started("late")) == (2 * HOUR, DAY)


def test_an_elastic_job_stops_growing():
    w = world(Budget("day", size(gpu=1)), Queue("b", deserved=size(gpu=7)))
    w.submit(job("other", queue="b", gpu=7), duration=2 * HOUR)
    w.submit(job("elastic", queue="a", gpu=1, replicas=8, minimum=1), at=1)
    assert w.settle(3 * HOUR) == {"elastic": 1}


def test_it_is_held_at_every_ancestor_and_for_each_user():
    w = world(Budget("week", size(gpu=10), size(gpu=4)), Queue("x", parent="a"), Queue("y", parent="a"))
    w.submit(job("u1", queue="x", gpu=4, user="u"), duration=HOUR)
    w.submit(
        job("u2", queue="y", gpu=4, user="u"), job("v1", queue="y", gpu=6, user="v"), at=HOUR, duration=HOUR
    )
    assert w.settle(HOUR) == {"v1": 1}
    assert w.reason("u2").startswith("u in queue a has used 4 of 4 hours")
    w.submit(job("w1", queue="x", gpu=1, user="w"), at=2 * HOUR)
    assert w.settle(2 * HOUR) == {}
    assert w.reason("w1").startswith("queue a has used 10 of 10 hours")


def test_hours_that_are_lost_to_a_reclaim_are_given_back_and_those_lost_to_a_preemption_are_not():
    def left_after(claimant):
        w = world(Budget("day", size(gpu=7)), Queue("c", deserved=size(gpu=8)))
        w.submit(job("victim", queue="a", gpu=8))
        w.submit(claimant, at=0.75 * HOUR, duration=0.25 * HOUR)
        return w.settle(HOUR)

    assert left_after(job("other", queue="c", gpu=8)) == {"victim": 1}
    assert left_after(job("own", queue="a", gpu=8, priority=1)) == {}


def test_with_idle_use_new_jobs_evict_nobody_and_are_evicted_first():
    w = world(Budget("day", size(gpu=2), uses_idle=True), deserved=size(gpu=8), reclaimable=False)
    w.submit(job("early", queue="a", gpu=2))
    w.submit(
        *jobs("idle", 3, queue="a", gpu=2), job("fixed", queue="a", gpu=1, preemptible=False), at=2 * HOUR
    )
    assert len(w.settle(2 * HOUR)) == 4
    assert "only a job that can be evicted may run on idle room" in w.reason("fixed")
    w.submit(*jobs("b", 4, queue="b", gpu=2))
    assert w.settle(3 * HOUR).keys() == {"early", "b0", "b1", "b2"}
    assert "it runs only on idle room, as queue a has used" in w.reason("idle0")
    assert w.runs["idle0"].evictions[0][1].cause == "OverBudget"
    assert w.settle(DAY).keys() >= {"idle0", "idle1"}


def test_a_budget_of_nothing_lets_nothing_start_and_the_simulation_end():
    w = world(Budget("month", size(gpu=0)))
    w.submit(job("never", queue="a", gpu=1))
    w.run()
    assert "has used 0 of 0 hours" in w.reason("never")


@pytest.mark.parametrize(
    ("period", "zone", "now", "renewal"),
    [
        ("day", "Europe/Oslo", "2027-03-28T00:00+01:00", "2027-03-29T00:00+02:00"),  # of 23 hours
        ("day", "Europe/Oslo", "2027-10-31T00:00+02:00", "2027-11-01T00:00+01:00"),  # of 25
        (
            "day",
            "America/Havana",
            "2027-03-13T10:00-05:00",
            "2027-03-14T01:00-04:00",
        ),  # which has no midnight
        ("week", "America/New_York", "2027-03-10T12:00-05:00", "2027-03-15T00:00-04:00"),
        ("month", "UTC", "2028-02-28T12:00Z", "2028-03-01T00:00Z"),
        ("month", "Asia/Kolkata", "2027-01-31T20:00+05:30", "2027-02-01T00:00+05:30"),
        ("month", "UTC", "2026-12-31T20:00Z", "2027-01-01T00:00Z"),
    ],
)
def test_a_period_ends_at_local_midnight_and_a_run_across_it_is_charged_to_both(period, zone, now, renewal):
    w = world(Budget(period, size(gpu=1), zone=zone))
    w.now = at(now)
    w.submit(job("long", queue="a", gpu=1))
    w.submit(job("second", queue="a", gpu=1), at=w.now + 2 * HOUR, duration=1)
    w.submit(job("third", queue="a", gpu=1), at=at(renewal) + HOUR - 60, duration=1)
    w.submit(job("fourth", queue="a", gpu=1), at=at(renewal) + HOUR)
    assert w.settle(at(renewal) + HOUR) == {"long": 1}
    assert (w.started("second"), w.started("third")) == (at(renewal), at(renewal) + HOUR - 60)


@pytest.mark.parametrize(
    ("fields", "is_moved"),
    [({}, True), ({"budget": Budget("day", size(gpu=1))}, False), ({"closed": True}, False)],
)
def test_a_job_is_moved_only_if_it_may_start_again(fields, is_moved):
    w = World(nodes(2, gpu=8), queues=[Queue("a", budget=fields.get("budget")), Queue("b")])
    w.submit(job("left", queue="a", gpu=4, movable=True), job("filler", gpu=4), job("right", gpu=4))
    w.settle()
    w.end("filler")
    w.set_queues(
        Queue("a", deserved=size(gpu=4), **fields), Queue("b"), Queue("default", deserved=size(gpu=4))
    )
    w.submit(job("whole", queue="b", gpu=8), at=HOUR)
    assert w.settle(HOUR).keys() == ({"left", "right", "whole"} if is_moved else {"left", "right"})
