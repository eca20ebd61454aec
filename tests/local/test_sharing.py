"""Fairness, evictions and explanations through the API, with real processes."""

import json
from datetime import UTC, datetime, timedelta

import pytest
from django.utils import timezone

from batchyard.controller.cycle import CycleRunner
from batchyard.insights.scenarios import load_recording
from batchyard.jobs.models import Job
from batchyard.leadership.models import Installation
from batchyard_scheduler.scheduler import Scheduler
from batchyard_scheduler.simulation.recording import replay
from tests.support.manifests import GPU, job, node, priority_class, queue
from tests.support.waiting import eventually

FOREVER = "trap 'echo told; exit 0' TERM; echo up; sleep 999 & wait"
HALVES = [queue(name, deserved={GPU: 4}) for name in "ab"]


def running(api, manifest):
    job_id = api.submit(manifest)
    api.reaches(job_id, "Running")
    return job_id


def why(api, job_id):
    return api.get(f"jobs/{job_id}/why/")


def test_the_reason_names_the_parent_and_its_numbers(control, api):
    control.on_local_nodes(node("n1", gpu=64))
    api.apply(
        queue("org", capability={GPU: 8}),
        queue("a", parent="org"),
        queue("b", parent="org"),
    )
    running(api, job("sibling", FOREVER, queue="a", gpu=6))
    job_id = api.submit(job(queue="b", gpu=4))
    assert api.waits(job_id, "QueueCapability").startswith(f"queue org allows 8 {GPU}: 6 in use, 4 asked")
    control.idle()
    assert why(api, job_id)["reason"] == api.job(job_id)["reason"]


def test_a_preempted_job_is_told_why_requeues_and_uses_no_retry(control, api):
    control.on_local_nodes(node("n1", gpu=2))
    api.apply(priority_class("high", 10))
    low = running(api, job("low", FOREVER, replicas=2, gpu=1))
    api.prints(low, "[worker-1] up")
    api.prints(low, "[worker-0] up")
    high = api.submit(job("high", gpu=1, spec={"priorityClassName": "high"}))
    api.reaches(high, "Completed")
    assert api.reaches(low, "Running").items() >= {"evictions": 1, "retries": 0}.items()
    assert api.logs(low, "attempt=1").count("told") == 2
    [eviction] = why(api, low)["evictions"]
    assert (
        eviction.items()
        >= {
            "cause": "Preempted",
            "forJob": {"id": high, "name": "high"},
            "pods": 2,
            "outcome": "Done",
        }.items()
    )


@pytest.mark.parametrize(
    ("low", "high"),
    [
        ({"spec": {"preemptible": False}}, {}),
        ({"namespace": "kube-system"}, {}),
        ({"pod": {"priorityClassName": "system-node-critical"}}, {}),
        ({}, {"pod": {"preemptionPolicy": "Never"}}),
        ({}, {"spec": {"priorityClassName": "polite"}}),
    ],
)
def test_what_keeps_a_job_from_being_preempted(control, api, low, high):
    control.on_local_nodes(node("n1", gpu=1))
    api.apply(priority_class("high", 10), priority_class("polite", 10, preemptionPolicy="Never"))
    api.allow(namespaces=["*"], allow=["criticalPriority"])
    victim = running(api, job("low", FOREVER, gpu=1, **low))
    api.waits(api.submit(job("high", gpu=1, **{"spec": {"priorityClassName": "high"}} | high)), "NoNodeFits")
    control.idle()
    assert why(api, victim)["evictions"] == []


def test_a_movable_job_is_moved(control, api):
    control.configure(scoring={"seed": 0})
    control.on_local_nodes(node("n1", gpu=4), node("n2", gpu=4))
    movable = running(api, job("movable", FOREVER, gpu=2, spec={"movable": True}))
    api.allow(allow=["nodeName"])
    running(api, job("fixed", FOREVER, gpu=2, pod={"nodeName": "n2"}))
    api.reaches(api.submit(job("whole", gpu=4)), "Completed")
    eventually(lambda: [pod["node"] for pod in api.pods(movable)] == ["n1", "n2"])


def test_a_time_limit_is_enforced(control, api):
    control.on_local_nodes(node("n1"))
    job_id = api.submit(job(script=FOREVER, spec={"activeDeadlineSeconds": 1}))
    assert api.reaches(job_id, "Failed")["message"] == "it reached its time limit of 1 s"
    api.prints(job_id, "told")


def test_a_waiting_job_has_a_place_in_line_and_a_start_estimate(control, api):
    control.on_local_nodes(node("n1", gpu=1))
    limited = {"gpu": 1, "spec": {"activeDeadlineSeconds": 1000}}
    running(api, job("running", FOREVER, **limited))
    _, second = api.apply(job("first", **limited), job("second", gpu=1))
    answer = why(api, second)
    assert (answer["position"], answer["ahead"], answer["reasonCode"]) == (2, ["first"], "NoNodeFits")
    assert (
        1900 < (datetime.fromisoformat(answer["estimatedStart"]) - datetime.now(UTC)).total_seconds() <= 2000
    )
    control.stop()
    assert why(api, second).items() >= {"position": None, "reason": answer["reason"]}.items()
    assert "no scheduler is running" in why(api, second)["note"]


def test_a_running_job_says_why_its_spare_pods_wait(control, api):
    control.on_local_nodes(node("n1", gpu=1))
    job_id = running(api, job(script=FOREVER, replicas=3, minimum=1, gpu=1))
    assert api.waits(job_id, "NoNodeFits").startswith("2 of its 3 pods wait: 0 of 1 nodes fit")


def test_a_guarantee_beyond_the_cluster_is_flagged(control, api):
    control.on_local_nodes(node("n1", gpu=8))
    eventually(lambda: "fairShare" in api.get("queues/default/")["status"])
    [warning] = api.ok("POST", "queues/", queue("a", guarantee={GPU: 100}), 201)["warnings"]
    assert f"guarantees add up to 100 {GPU}, but the cluster has 8" in warning
    status = eventually(lambda: api.get("queues/a/")["status"], lambda status: status.get("warnings"))
    assert status["guarantee"] == {GPU: "8"}


def test_a_preview_tells_what_a_change_would_do_and_saves_nothing(control, api, alice):
    control.on_local_nodes(node("n1", gpu=8))
    api.apply(queue("a", deserved={GPU: 8}), queue("b"))
    borrower = running(api, job("borrower", FOREVER, queue="a", replicas=8, minimum=1, gpu=1))
    owner = api.submit(job("owner", FOREVER, queue="b", replicas=4, gpu=1))
    api.waits(owner, "NoNodeFits")
    preview = api.ok("POST", "preview/", HALVES)
    assert [(each["name"], each["pods"]) for each in preview["start"] + preview["evict"]] == [
        ("owner", 4),
        ("borrower", 4),
    ]
    assert [preview["fairShares"]["a"][when][GPU] for when in ("before", "after")] == ["8", "4"]
    control.idle()
    assert (api.get("queues/b/")["spec"]["deserved"], api.job(borrower)["evictions"]) == ({}, 0)
    assert {alice.send("POST", "preview/", HALVES).status, alice.send("GET", "snapshot/").status} == {403}
    api.apply(*HALVES)
    api.reaches(owner, "Running")
    eventually(lambda: api.job(borrower)["pods"]["running"] == 4)


def test_a_snapshot_holds_no_secret_and_replays_to_the_same_decisions(control, api, monkeypatch, tmp_path):
    control.settings.CYCLE_SECONDS = 3600
    control.on_local_nodes(node("n1", gpu=8))
    api.apply(*HALVES)
    secret = {"env": [{"name": "KEY", "value": "hush"}], "args": ["hush"]}
    borrower = running(api, job("borrower", FOREVER, queue="a", replicas=8, gpu=1, **secret))
    eventually(lambda: api.job(borrower)["pods"]["running"] == 8)
    with monkeypatch.context() as patch:  # so that the recorded cycle is the first to see these
        patch.setattr("batchyard.jobs.submission.wake_scheduler_on_commit", lambda: None)
        api.apply(job("owner", queue="b", gpu=4), job("small", cpu=1), job("huge", gpu=9))
    text = api.send("GET", "snapshot/").content
    (tmp_path / "snapshot.json").write_bytes(text)
    recording = load_recording(str(tmp_path / "snapshot.json"), None)
    assert b"hush" not in text
    assert [(bool(each.placements), bool(each.evictions)) for each in recording.outcome.decisions] == [
        (False, True),
        (True, False),
    ]
    assert replay(recording) == recording.outcome


def test_past_usage_outlasts_a_restart(control, api):
    control.configure(usageHalfLife="1h")
    usage = {"at": 0, "totals": {"default": {GPU: 3.0}, "": {GPU: 4.0}}}
    Installation.objects.update(usage=usage | {"at": datetime.now(UTC).timestamp()})
    control.on_local_nodes(node("n1", gpu=8))
    eventually(lambda: api.get("queues/default/")["status"].get("pastUsage") == {GPU: 0.75})
    eventually(lambda: "0.75" in json.dumps(Installation.objects.get().usage))


def test_a_new_leader_knows_that_the_cluster_is_busy(api):
    for number in range(8):
        ended = timezone.now() - timedelta(minutes=number)
        Job.objects.filter(id=api.submit(job(f"j{number}"))).update(
            phase="Completed", started_at=ended, finished_at=ended
        )
    scheduler = Scheduler()
    CycleRunner(None, scheduler, None, None, None, None)
    assert scheduler.open_session(timezone.now().timestamp()).is_busy
