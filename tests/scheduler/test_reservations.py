import json
from dataclasses import replace

import pytest

from batchyard_scheduler.cache.rooms import refusals
from batchyard_scheduler.model.queue import Queue
from batchyard_scheduler.model.reservation import Reservation
from batchyard_scheduler.model.selectors import equal_to
from batchyard_scheduler.queries.feasibility import check_feasibility
from batchyard_scheduler.queries.start_estimate import estimate_start
from batchyard_scheduler.simulation.codec import decode, encode
from batchyard_scheduler.simulation.recording import Recording, record, restore
from tests.scheduler.test_properties import no_swallowed_faults  # noqa: F401
from tests.scheduler.world import World, job, jobs, node, nodes, size

START, END = 3600, 7200
RACK = {"rack": "a"}
MODEL = "nvidia.com/gpu.product"


def room(gpus=8, name="launch", start=START, end=END, queue="a", **fields):
    return Reservation(name, start, end, queue, size(gpu=gpus), **fields)


def window(start=START, end=END, selector=RACK):
    return Reservation("firmware", start, end, selector=equal_to(selector))


def world(cluster, *reservations, queues=()):
    made = World(cluster, queues=[Queue("a"), Queue("b"), Queue("c"), *queues])
    made.cache.set_reservations(reservations)
    return made


def racks():
    return [node("n1", gpu=8, labels=RACK), node("n2", gpu=8)]


def evictions(w, name):
    return [(at, each.cause) for at, each in w.runs[name].evictions]


def risks(w, *reservations):
    w.settle()
    return refusals(w.cache.state, w.now, (), reservations, {})


def test_until_it_starts_the_room_is_lent_to_those_who_will_be_gone():
    w = world(nodes(1, gpu=8), room())
    w.submit(
        job("long", queue="b", gpu=2, time_limit=3590), job("fixed", queue="b", gpu=2, preemptible=False)
    )
    w.submit(
        job("short", queue="b", gpu=2, time_limit=3000, preemptible=False), job("open", queue="b", gpu=2)
    )
    assert w.settle(100) == {"short": 1, "open": 1}
    assert w.reason("long") == (
        "0 of 1 nodes fit: 1 is kept for reservation launch from 1h until 2h; "
        "with a time limit that ends before then, it could start now"
    )
    assert estimate_start(w.scheduler, "long", w.now).starts_by == END
    assert (
        check_feasibility(w.scheduler, job("new", queue="b", gpu=1, time_limit=9999), w.now).outcome
        == "Waits"
    )
    w.settle(END)
    assert (w.started("long"), w.started("fixed")) == (END, END)


@pytest.mark.parametrize("grace", [0, 30, 900])
def test_a_borrower_is_gone_at_the_start_however_long_it_may_take_to_stop(grace):
    stubborn = Queue("b", deserved=size(gpu=8), reclaimable=False, reclaim_min_runtime=99_999)
    w = world(nodes(1, gpu=8), room(), queues=[stubborn])
    w.submit(job("borrower", queue="b", gpu=8, grace_seconds=grace), stop_seconds=grace)
    w.submit(job("owner", queue="a", gpu=8), at=START + 5)
    assert w.settle(END - 1) == {"owner": 1}
    assert (evictions(w, "borrower"), w.started("owner")) == ([(START - grace - 15, "Reserved")], START + 5)


def test_only_what_is_in_the_way_is_evicted_and_spare_pods_first():
    w = world(nodes(1, gpu=8), room(3))
    w.submit(job("elastic", queue="b", gpu=1, replicas=4, minimum=3), *jobs("small", 2, queue="b", gpu=1))
    w.submit(job("ending", queue="b", gpu=2, time_limit=3000))
    assert w.settle(START) == {"elastic": 3, "small0": 1, "small1": 1}


def test_a_long_job_may_have_the_part_of_a_node_that_is_not_reserved():
    w = world(nodes(1, gpu=8), room(4))
    w.submit(
        job("short", queue="b", gpu=4, time_limit=600), *jobs("long", 5, queue="b", gpu=1, time_limit=9999)
    )
    assert len(w.settle(10)) == 5
    assert len(w.settle(START)) == 4


def test_shares_of_a_gpu_keep_off_the_room_too():
    w = world(nodes(1, gpu=2), room(1))
    w.submit(*jobs("half", 3, queue="b", gpu=0.5, time_limit=9999), *jobs("open", 2, queue="b", gpu=0.5))
    assert w.settle(10).keys() == {"half0", "half1", "open0", "open1"}
    assert w.settle(START).keys() == {"half0", "half1"}


def test_the_room_moves_to_nodes_that_have_come_free():
    w = world(nodes(2, gpu=8), room())
    w.submit(job("first", queue="b", gpu=8), duration=600)
    w.submit(job("second", queue="b", gpu=8))
    assert (w.settle(START), w.evicted()) == ({"second": 1}, {})


def test_the_room_is_on_top_of_the_share_and_its_jobs_are_ordinary_at_the_end():
    w = world(nodes(3, gpu=8), room(), queues=[Queue(name, deserved=size(gpu=12)) for name in "ab"])
    w.submit(*jobs("a", 24, queue="a", gpu=1), *jobs("b", 24, queue="b", gpu=1))
    for until, expected in ((START - 60, 12), (START + 60, 16), (END - 1, 16), (END + 60, 12)):
        w.settle(until)
        assert w.pods_by_queue() == {"a": expected, "b": 24 - expected}


def test_what_a_queues_admin_reserves_comes_out_of_what_it_deserves():
    w = world(nodes(3, gpu=8), room(within="a"), queues=[Queue(name, deserved=size(gpu=12)) for name in "ab"])
    w.submit(*jobs("a", 24, queue="a", gpu=1), *jobs("b", 24, queue="b", gpu=1), at=START)
    w.settle(START + 600)
    assert w.pods_by_queue() == {"a": 12, "b": 12}


def test_a_gang_may_have_its_room_and_its_share_together():
    w = world(nodes(2, gpu=8), room(start=0), queues=[Queue("a", deserved=size(gpu=8))])
    w.submit(*jobs("b", 2, queue="b", gpu=8))
    w.submit(job("gang", queue="a", gpu=8, replicas=2), at=100)
    assert w.settle(200) == {"gang": 2}


@pytest.mark.parametrize("lends", [True, False])
def test_unused_room_is_lent_unless_it_says_not_and_is_taken_back_at_once(lends):
    w = world(
        nodes(1, gpu=8), room(lends=lends), queues=[Queue("b", deserved=size(gpu=8), reclaimable=False)]
    )
    w.submit(job("borrower", queue="b", gpu=8), job("limited", queue="b", gpu=8, time_limit=60), at=START + 1)
    assert w.settle(5000) == ({"borrower": 1} if lends else {})
    w.submit(job("owner", queue="a", gpu=8))
    assert (w.settle(END - 1), w.started("owner")) == ({"owner": 1}, 5000)
    assert evictions(w, "borrower") == [(5000, "Reserved")] * lends
    assert w.settle(END).keys() & {"borrower", "limited"}


def test_the_owner_evicts_what_holds_the_cpus_beside_its_gpus():
    w = world(nodes(1, gpu=8, cpu=8), room(), queues=[Queue("b", deserved=size(cpu=8))])
    w.submit(job("cpus", queue="b", cpu=8))
    w.submit(job("owner", queue="a", gpu=8, cpu=4), at=START)
    assert w.settle(START) == {"owner": 1}


@pytest.mark.parametrize("order", ["bc", "cb"])
@pytest.mark.parametrize("limit", [None, 99_999])
@pytest.mark.parametrize("at", [0, START])
def test_it_never_comes_before_a_guarantee(order, limit, at):
    w = world(
        nodes(2, gpu=8), room(), queues=[Queue("b", guarantee=size(gpu=8)), Queue("c", deserved=size(gpu=8))]
    )
    for delay, name in enumerate(order):
        w.submit(job(name, queue=name, gpu=8, time_limit=limit if name == "b" else None), at=at + delay)
    w.submit(job("owner", queue="a", gpu=8), at=START + 10)
    assert (w.settle(START + 10), evictions(w, "b")) == ({"b": 1, "owner": 1}, [])
    assert w.started("b") <= at + 1


def test_its_queue_may_run_what_cannot_be_evicted_until_the_end():
    w = world(nodes(1, gpu=8), room(start=0), queues=[Queue("b", deserved=size(gpu=8))])
    w.submit(
        *(
            job(name, queue="a", gpu=4, preemptible=False, time_limit=limit)
            for name, limit in (("beyond", END + 1), ("within", END))
        )
    )
    assert w.settle() == {"within": 1}


@pytest.mark.parametrize(("deserved", "running"), [(None, {}), (4, {"fixed": 1})])
def test_a_reservation_admits_no_job_that_is_not_preemptible_to_other_nodes(deserved, running):
    cluster = [node(name, gpu=8, labels={"rack": name}) for name in "ab"]
    queues = [Queue("a", deserved=size(gpu=deserved)), Queue("b", deserved=size(gpu=16 - (deserved or 0)))]
    w = world(cluster, room(start=0, selector=equal_to(RACK)), queues=queues)
    elsewhere = {"nodeSelector": {"rack": "b"}}
    w.submit(job("fixed", queue="a", gpu=2, preemptible=False, time_limit=END, pod=elsewhere))
    assert w.settle() == running
    assert running or "1 is outside the reservation that it needs" in w.reason("fixed")


def test_a_model_is_reserved_on_its_nodes_and_other_rooms_make_way():
    cluster = [
        node(name, gpu=8, labels={MODEL: model})
        for name, model in (("n1", "NVIDIA-H100"), ("n2", "NVIDIA-T4"))
    ]
    w = world(cluster, room(name="any", queue="b"))
    w.settle()
    assert list(w.cache.calendar.places["any"]) == ["n1"]
    w.cache.set_reservations([*w.cache.calendar.reservations, room(gpu_model="H100")])
    w.settle()
    assert {name: list(each) for name, each in w.cache.calendar.places.items()} == {
        "any": ["n2"],
        "launch": ["n1"],
    }


def test_what_cannot_be_kept_is_refused_with_the_numbers():
    w = world(nodes(4, gpu=8), queues=[Queue("b", guarantee=size(gpu=4))])
    asks = "it asks for {} nvidia.com/gpu, and {} can be kept: its nodes have 32, "
    guarantees = "4 needed for other queues' guarantees"
    assert risks(w, room(28), room(28, "later", END, 9000)) == {}
    assert risks(w, room(29)) == {"launch": asks.format(29, 28) + guarantees}
    assert risks(w, room(16), room(16, "second", END - 1, 9000)) == {
        "second": asks.format(16, 12) + f"16 in other reservations or maintenance at that time, {guarantees}"
    }
    w.submit(job("fixed", queue="c", gpu=6, preemptible=False, time_limit=5000))
    assert risks(w, room(28))["launch"].endswith("6 held by jobs that cannot be evicted")
    assert risks(w, room(28, start=6000), window(selector={"rack": "z"})) == {
        "firmware": "it selects no node"
    }


def test_it_is_at_risk_while_the_cluster_is_too_small():
    w = world(nodes(2, gpu=8), room(16))
    w.settle()
    w.cache.remove_node("n2")
    w.settle()
    assert (
        w.cache.calendar.rooms[0].risk == "it asks for 16 nvidia.com/gpu, and 8 can be kept: its nodes have 8"
    )
    w.cache.set_node(node("n3", gpu=8))
    w.settle()
    assert (w.cache.calendar.rooms[0].risk, list(w.cache.calendar.places["launch"])) == ("", ["n1", "n3"])


def test_maintenance_is_backfilled_and_what_would_cross_it_goes_elsewhere_or_waits():
    w = world(racks(), window())
    w.submit(*jobs("long", 2, queue="b", gpu=8, time_limit=20_000))
    w.submit(job("short", queue="b", gpu=4, time_limit=1000), job("open", queue="b", gpu=1), at=600)
    w.settle(600)
    assert [w.nodes_of(each) for each in w.runs] == [["n2"], [], ["n1"], ["n1"]]
    assert "1 is kept empty for maintenance firmware from 1h until 2h" in w.reason("long1")
    assert w.settle(END - 1) == {"long0": 1}
    assert evictions(w, "open") == [(START - 45, "Maintenance")]
    assert w.settle(END).keys() > {"long0"}


def test_maintenance_evicts_even_what_is_not_preemptible():
    w = world(racks()[:1])
    w.submit(job("fixed", preemptible=False, cpu=1))
    w.settle(10)
    w.cache.set_reservations([window()])
    assert (w.settle(START), w.settle(END)) == ({}, {"fixed": 1})


def test_nodes_in_maintenance_are_no_part_of_the_shares():
    w = world(racks(), window(start=0))
    w.submit(*jobs("a", 8, queue="a", gpu=1))
    w.submit(*jobs("b", 8, queue="b", gpu=1), at=10)
    w.settle(60)
    assert w.pods_by_queue() == {"a": 4, "b": 4}


def test_the_owners_estimate_is_the_start_of_its_reservation():
    w = world(nodes(1, gpu=8), room(), queues=[Queue("b", deserved=size(gpu=8))])
    w.submit(job("borrower", queue="b", gpu=8))
    w.submit(job("owner", queue="a", gpu=8), at=5)
    w.settle(10)
    assert estimate_start(w.scheduler, "owner", w.now).starts_by == START


@pytest.mark.parametrize("at", [START - 100, START - 20, START + 1, START + 400, END - 1])
def test_a_restart_across_a_start_or_an_end_changes_nothing(at):
    def running(each):
        each.run(END + 100)
        return {
            key: (sorted(pod.node for pod in run.pods.values()), run.job.running_since)
            for key, run in each.runs.items()
            if run.pods
        }

    w = world([*racks(), node("n3", gpu=8)], room(12), window(start=START + 200, end=END))
    w.submit(*jobs("open", 5, queue="b", gpu=4), job("long", queue="c", gpu=4, time_limit=50_000))
    w.settle(at)
    successor = restore(decode(Recording, json.loads(json.dumps(encode(record(w.scheduler, w.now))))))
    assert running(successor) == running(w)


def test_a_scheduler_that_was_down_across_the_start_clears_the_room_at_once():
    w = world(nodes(1, gpu=8), room())
    w.submit(job("borrower", queue="b", gpu=8))
    w.settle(10)
    successor = restore(replace(record(w.scheduler, w.now), now=START + 60))
    successor.run(START + 60)
    assert evictions(successor, "borrower") == [(START + 60, "Reserved")]


@pytest.mark.parametrize("gpu", [0.51, 1])
def test_a_gang_that_is_larger_than_its_room_and_a_queue_within_its_quota_do_not_take_turns(gpu):
    cluster = [node("n1", gpu=4, labels=RACK), node("no-cpus", gpu=8, cpu=1)]
    w = world(cluster, room(1, start=0, selector=equal_to(RACK)), queues=[Queue("d", deserved=size(gpu=4))])
    w.submit(job("owner", queue="a", gpu=gpu, cpu=2, replicas=4), at=400)
    w.submit(job("other", queue="d", gpu=2, cpu=2, replicas=2), at=500)
    assert w.settle(until=1000) == {"owner": 4}
    assert w.evicted() == {}
