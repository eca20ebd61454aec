"""Which jobs ask for new nodes, and who gets the nodes that come."""

import json
import math
from dataclasses import replace

import pytest

from batchyard_scheduler.autoscaling.scale_ups import DAEMON_SET_SECONDS
from batchyard_scheduler.model.autoscaling import SCALE_UP_SECONDS, Autoscaling, ScaleUp
from batchyard_scheduler.model.job import Pod
from batchyard_scheduler.model.queue import Queue
from batchyard_scheduler.model.selectors import equal_to
from batchyard_scheduler.queries.feasibility import check_feasibility
from batchyard_scheduler.simulation.codec import decode, encode
from batchyard_scheduler.simulation.recording import Recording, cycle_result, record, replay
from tests.autoscaling.world import Autoscaled
from tests.scheduler.world import World, job, jobs, node, nodes, size
from tests.support.manifests import GPU, container

A100 = f"{GPU}@A100"
MODEL = "nvidia.com/gpu.product"


def gang(name="gang", replicas=2, **fields):
    return job(name, replicas=replicas, gpu=8, **fields)


def capped(gpu, name="default", **fields):
    return Queue(name, capability=size(gpu=gpu), **fields)


@pytest.mark.parametrize("present", [[], nodes(1), nodes(1, gpu=8)], ids=["no node", "no GPU", "a part fits"])
def test_a_whole_gang_asks_until_it_starts(present):
    world = Autoscaled(present, [gang()])
    assert world.asking() == {"gang": 2}
    assert world.cache.waiting.class_of("gang").reason.code == "WaitingForNodes"
    assert world.reason("gang").startswith("it waits for new nodes: ") and "even if" not in world.reason(
        "gang"
    )
    world.add_nodes("a", "b")
    assert (world.running(), world.asking()) == ({"gang": 2}, {})


def test_with_autoscaling_off_nothing_asks_and_no_node_is_kept():
    world = Autoscaled([], [gang()])
    world.asking()
    world.scheduler.set_autoscaling(None)
    world.cache.set_node(node(gpu=8))
    world.submit(job("small", gpu=1))
    assert world.settle() == {"small": 1}
    assert world.reason("gang").endswith("(it would not fit even if no other job ran)")


ON_A100 = {"pod": {"nodeSelector": {MODEL: "A100"}}}
OBJECTIONS = {
    "queue default allows 8 nvidia.com/gpu: 0 in use, 16 asked": ([capped(8)], {}),
    "queue top allows 8": ([capped(8, "top"), Queue("default", parent="top")], {}),
    "8 guaranteed to other queues": (
        [capped(16, "top"), Queue("default", parent="top"), Queue("b", guarantee=size(gpu=8), parent="top")],
        {},
    ),
    "queue default deserves 8": ([Queue("default", deserved=size(gpu=8))], {"preemptible": False}),
    "would keep 8 nvidia.com/gpu if every queue": ([Queue("other")], {"preemptible": False}),
    "queue default is closed": ([Queue("default", closed=True)], {}),
    "limits running jobs to 0": ([Queue("default", max_running_jobs=0)], {}),
    "allows 8 nvidia.com/gpu@A100": ([Queue("default", model_capability={A100: 8 * 1000})], ON_A100),
    "namespace tight leaves 8 nvidia.com/gpu: 16 asked": ([], {"namespace": "tight"}),
    "no new node could meet": ([], {"pod": {"nodeSelector": {"kubernetes.io/hostname": "gone"}}}),
    "could meet the constraints": ([Queue("default", pool=equal_to({MODEL: "H100"}))], ON_A100),
    "it needs 11 of at most 10 placeholders": ([], {"replicas": 11}),
}


@pytest.mark.parametrize("present", [[], nodes(1)], ids=["no node", "no GPU"])
@pytest.mark.parametrize("words", OBJECTIONS)
def test_a_job_that_new_nodes_would_not_start_asks_for_none_and_says_why(words, present):
    queues, fields = OBJECTIONS[words]
    world = Autoscaled(present, [gang(**fields)], queues, most=10, quota_room={"tight": size(gpu=8)})
    assert world.asking() == {}
    assert words in world.reason("gang") and "waits for new nodes" not in world.reason("gang")


def test_a_job_that_is_not_placeable_or_whose_resource_quotas_are_unread_does_not_ask():
    world = Autoscaled([], [gang("held", placeable=False), gang("unread", namespace="unread")])
    assert (world.asking(), world.scheduler.scale_ups.namespaces) == ({}, {"unread"})
    world.scheduler.scale_ups.set_quota_room("unread", {})
    assert world.asking() == {"unread": 2}


@pytest.mark.parametrize(
    ("queue", "fields"),
    [
        (capped(40), {}),
        (Queue("default", max_running_jobs_per_user=2), {}),
        (Queue("default", model_capability={A100: 32 * 1000}), ON_A100),
        (Queue("default", deserved=size(gpu=32)), {"preemptible": False}),
        (Queue("default"), {"namespace": "tight"}),
    ],
)
def test_jobs_count_against_a_quota_together(queue, fields):
    waiting = jobs("j", 5, replicas=2, gpu=8, **fields)
    world = Autoscaled([], waiting, [queue], quota_room={"tight": size(gpu=32)})
    assert world.asking() == {"j0": 2, "j1": 2}
    assert "no new nodes are asked for it: counting the jobs that ask before it, " in world.reason("j2")
    world.add_nodes("a", "b", labels={MODEL: "A100"})
    assert (world.running(), world.asking()) == ({"j0": 2}, {"j1": 2})
    world.end("j1")
    assert world.asking() == {"j2": 2}


def test_queues_share_the_placeholders_by_weight_and_a_queues_users_equally():
    greedy = jobs("greedy", 50, gpu=1, user="ann")
    others = jobs("bob", 9, gpu=1, user="bob") + jobs("heavy", 9, gpu=1, queue="heavy")
    world = Autoscaled([], greedy, [Queue("heavy", weight=2)], most=12)
    assert len(world.asking()) == 12
    world.submit(*others)
    counts = [sum(name.startswith(each) for name in world.asking()) for each in ("greedy", "bob", "heavy")]
    assert counts == [2, 2, 8]
    assert "which are taken by jobs ahead of it" in world.reason("greedy20")


def test_a_job_for_which_no_node_comes_takes_turns_with_those_behind_it():
    typo = jobs("typo", 3, replicas=2, gpu=8, pod={"nodeSelector": {"pool": "gpuu"}})
    world = Autoscaled([], [*typo, gang()], [capped(16)])
    assert world.asking() == {"typo0": 2}
    assert world.asking(after=SCALE_UP_SECONDS + 60) == {"gang": 2}
    assert world.asking(after=SCALE_UP_SECONDS + 60) == {"typo0": 2}
    world.end("gang")
    since = world.scheduler.scale_ups.state.scale_ups["typo0"].since
    world.asking(after=4 * SCALE_UP_SECONDS)
    assert world.scheduler.scale_ups.state.scale_ups["typo0"].since == since


def test_only_the_minimum_of_an_elastic_job_asks_but_all_pods_of_an_adopted_one():
    elastic = {"replicas": 6, "minimum": 2}
    waiting = [gang(**elastic), gang("adopted", queue="other", is_adopted=True, **elastic)]
    world = Autoscaled([], waiting, [capped(32, "other")])
    assert world.asking() == {"gang": 2, "adopted": 0}
    assert world.scheduler.scale_ups.state.scale_ups["adopted"].counts == {"worker": 4}
    world.add_nodes(*"abcde")
    assert (world.running(), world.asking()) == ({"gang": 2, "adopted": 3}, {"adopted": 0})
    assert world.scheduler.scale_ups.state.scale_ups["adopted"].counts == {"worker": 1}


def test_an_adopted_job_has_placeholders_if_its_own_pods_do_not_show_its_pool():
    pooled = Queue("default", pool=equal_to({"pool": "gpu"}))
    world = Autoscaled(
        [], [job("own", gpu=1), gang(replicas=9, minimum=2, is_adopted=True)], [pooled], most=5
    )
    assert world.asking() == {"own": 1, "gang": 4}


def test_new_nodes_are_kept_until_the_gang_is_whole_but_old_ones_are_not():
    world = Autoscaled(nodes(1, gpu=1), [gang(replicas=3)])
    world.asking()
    world.submit(*jobs("small", 2, gpu=1, user="other"))
    world.add_nodes("a", "b")
    assert world.running() == {"small0": 1}
    assert "2 are new and kept for job gang" in world.reason("small1")
    world.add_nodes("c")
    assert (world.running(), world.asking()) == ({"small0": 1, "gang": 3}, {"small1": 1})


def test_a_node_is_kept_only_for_a_while_and_not_from_a_job_that_outranks_the_gang():
    world = Autoscaled([], [gang(replicas=3)])
    world.asking()
    world.add_nodes("a", "b")
    world.submit(gang("urgent", 1, priority=5), gang("small", 1))
    assert world.running() == {"urgent": 1}
    assert world.running(after=SCALE_UP_SECONDS) == {"urgent": 1, "small": 1}


def test_the_hold_does_not_take_the_nodes_that_came_for_another_gang():
    world = Autoscaled([node("old", gpu=8)], [gang("first", 1)])
    world.running()
    world.submit(gang("pooled", 1, pod={"nodeSelector": {"pool": "new"}}))
    world.asking()
    world.submit(gang("starving", 2, user="other"))
    world.running(after=100)
    world.add_nodes("a", labels={"pool": "new"})
    assert world.running() == {"first": 1, "pooled": 1}


def test_two_gangs_do_not_split_the_nodes_between_them():
    world = Autoscaled([], [gang("first", 3, user="ann")])
    world.asking()
    world.submit(gang("second", 2, user="bob"))
    world.asking()
    world.add_nodes("a", "b")
    assert world.running() == {}
    world.add_nodes("c")
    assert world.running() == {"first": 3}


def test_a_job_whose_own_nodes_may_come_does_not_at_once_reclaim_those_of_another():
    world = Autoscaled([], [gang()], [Queue("b", deserved=size(gpu=8))])
    world.asking()
    world.submit(gang("later", 1, queue="b"))
    world.asking()
    world.add_nodes("a", "b")
    assert (world.running(), world.evicted()) == ({"gang": 2}, {})
    assert "job gang runs on nodes that have just come for it" in world.reason("later")
    assert world.running(after=SCALE_UP_SECONDS) == {"later": 1}


def test_a_gang_whose_nodes_are_arriving_keeps_its_quota():
    world = Autoscaled(nodes(1, gpu=1), [gang()], [capped(16)])
    world.asking()
    world.add_nodes("a")
    world.submit(job("small", gpu=1))
    assert world.running() == {}
    assert "16 kept for job gang" in world.reason("small")


def test_daemon_sets_get_room_on_a_new_node_first():
    world = Autoscaled([], jobs("j", 4, cpu=1))
    world.asking()
    world.cache.set_node(node(cpu=4, ready=False))
    assert world.running(after=60) == {}
    world.cache.set_node(node(cpu=4))
    assert world.running(after=DAEMON_SET_SECONDS - 1) == {}
    assert "1 is new and left to DaemonSets first" in world.reason("j0")
    world.scheduler.scale_ups.set_daemon_pods(
        (Pod("agent", "n1", size(cpu=1)), Pod("huge", "n1", size(cpu=9)))
    )
    assert len(world.running()) == 3
    world.scheduler.scale_ups.set_daemon_pods(())
    assert len(world.running()) == 4


def test_a_gpu_node_takes_no_pod_until_it_reports_its_gpus():
    labels = {"cloud.google.com/gke-accelerator": "nvidia-h100-80gb"}
    world = Autoscaled([], [job("gpus", gpu=8, cpu=60), job("cpus", cpu=60, user="other")])
    world.asking()
    world.cache.set_node(node(labels=labels))
    assert world.running(after=120) == {}
    world.cache.set_node(node(gpu=8, labels=labels))
    assert world.running() == {"gpus": 1}


@pytest.mark.parametrize("idle", [0, 1])
def test_a_guarantee_keeps_the_nodes_that_exist_but_not_those_that_come_for_another_job(idle):
    world = Autoscaled(
        nodes(idle, gpu=8), [gang(replicas=3, minimum=2)], [Queue("b", guarantee=size(gpu=64))]
    )
    assert world.asking() == {"gang": 2 + idle}  # an autoscaler puts one of them on the idle node
    world.add_nodes("a", "b")
    assert (world.running(), world.asking()) == ({"gang": 2}, {})


def test_room_that_is_guaranteed_to_others_is_padded_once_and_by_the_jobs_own_rules():
    with_port = {"containers": [container(gpu=1, ports=[{"containerPort": 80, "hostPort": 80}])]}
    waiting = [job("port", pod=with_port), *jobs("plain", 2, gpu=1)]
    world = Autoscaled(nodes(1, gpu=8), waiting, [Queue("b", guarantee=size(gpu=8))])
    assert world.asking() == {"port": 1 + 1, "plain0": 1 + 7, "plain1": 1}


def test_a_job_that_is_not_preemptible_gets_what_its_queue_deserves_from_zero():
    queues = [Queue(name, deserved=size(gpu=16)) for name in ("default", "other")]
    world = Autoscaled([], [gang(preemptible=False, cpu=60)], queues)
    assert world.asking() == {"gang": 2}
    world.add_nodes("a", "b")
    assert world.running() == {"gang": 2}


def test_a_new_leader_keeps_the_nodes_that_are_younger_than_the_placeholders():
    present = [replace(node(name, gpu=8), created_at=at) for name, at in (("old", 50), ("new", 200))]
    world = World(present)
    world.now = 300
    world.submit(gang(replicas=3), *jobs("small", 2, gpu=8, user="other"))
    world.scheduler.set_autoscaling(Autoscaling(10, scale_ups={"gang": ScaleUp(100), "ended": ScaleUp(90)}))
    assert (world.settle(), world.nodes_of("small0")) == ({"small0": 1}, ["old"])
    assert world.scheduler.scale_ups.state.scale_ups["gang"].since == 100


def test_the_feasibility_check_tells_waiting_for_nodes_from_never_fitting():
    world = Autoscaled(nodes(1), queues=[capped(16)])
    world.asking()
    outcome, reason = check_feasibility(world.scheduler, gang(), world.now)
    assert outcome == "Waits" and reason.startswith("it waits for new nodes: ")
    outcome, reason = check_feasibility(world.scheduler, gang(replicas=3), world.now)
    assert (outcome, reason) == ("NeverFits", "queue default allows 16 nvidia.com/gpu: 0 in use, 24 asked")
    assert world.asking() == {}
    world.submit(gang("running", 1))
    world.add_nodes("a")
    outcome, reason = check_feasibility(world.scheduler, gang(), world.now)
    assert outcome == "Waits" and reason.startswith("queue default allows 16 nvidia.com/gpu: 8 in use")


def test_a_snapshot_replays_with_its_scale_ups():
    world = Autoscaled([], jobs("j", 2, replicas=2, gpu=8), [capped(24)])
    world.asking()
    world.add_nodes("a")
    world.submit(job("small", gpu=1))
    world.cache.waiting.start_afresh()
    recording = decode(Recording, json.loads(json.dumps(encode(record(world.scheduler, world.now)))))
    world.cycle()
    assert replay(recording) == cycle_result(world.scheduler, [])
    assert "kept for job j0" in world.reason("small")


def test_nothing_is_planned_or_reported_while_nothing_changes():
    world = Autoscaled([], jobs("j", 3, gpu=8), [capped(16)])
    world.asking()
    world.advance(world.now + 5)
    before = world.scheduler.scale_ups.state.plan_at
    world.now += 1
    assert (world.cycle(), world.scheduler.scale_ups.state.plan_at) == ([], before)
    assert (world.scheduler.next_wake() or math.inf) == math.inf
