"""Other operators' pods from their arrival to their end, on a real API server."""

import json
import threading

import pytest
from django.test import Client

from batchyard.accounts.models import User
from batchyard.controller.adoption import ending
from batchyard.jobs.models import BindRequest, Job
from batchyard.reports import models as reports
from batchyard.retention import purge_deleted_jobs
from tests.support.kube import PODS, path_of, refusal, until
from tests.support.manifests import GPU, OPEN, job, node, priority_class, queue
from tests.support.operators import COSCHEDULING, Operators, external_pod, path_for
from tests.support.waiting import eventually

pytestmark = pytest.mark.apiserver


@pytest.fixture
def operators(kube, proxy, control, api):
    kube.add_nodes(node("n1", gpu=4))
    control.on_cluster(proxy.config)
    return Operators(kube, api)


def gpus_on_node():
    """Of jobs, and of other schedulers' pods."""
    return [
        each.get(GPU, 0) / 1000 for each in reports.Node.objects.values_list("used", "others").first() or ()
    ]


def test_a_job_runs_in_waves_through_a_restart(kube, proxy, control, operators, api):
    writes, may_list = [], threading.Event()
    may_list.set()

    async def note(request, body, forward):
        if request.method != "GET":
            writes.append(request.path.rpartition("/")[2])
        elif request.path == "/apis/batch/v1/jobs":
            await until(may_list)

    proxy.rule = note
    blocker = operators.add(external_pod("blocker", gpu=1, spec={"schedulerName": "other", "nodeName": "n1"}))
    owner = operators.batch_job("waves", parallelism=2, completions=3)
    secret = {"env": [{"name": "KEY", "value": "hunter2"}], "script": "echo hunter2"}
    first = operators.add(
        *(external_pod(f"w{n}", owner, None, {"a": "hunter2"}, gpu=2, **secret) for n in range(2))
    )
    job_id = operators.job("waves")
    for pod in first:
        assert "room for 1 of the 2 pods" in operators.told(pod["metadata"]["name"], "Unschedulable")
        eventually(lambda pod=pod: "FailedScheduling" in operators.events(pod))
    control.idle()
    count = len(writes)
    may_list.clear()  # a new leader that has not read the owners yet must leave their pods' conditions alone
    control.restart()
    control.idle(12)
    may_list.set()
    control.idle(12)
    assert (len(writes), Job.objects.count()) == (count, 1)
    assert "hunter2" not in json.dumps(list(Job.objects.values()), default=str)

    kube.confirm_deletion(*blocker)
    kube.run(*operators.bound("w0", "w1"))
    api.reaches(job_id, "Running")
    eventually(lambda: "Scheduled" in operators.events(first[0]))
    control.restart()
    control.idle()
    eventually(lambda: (gpus_on_node(), operators.used("default").get(GPU)) == ([4, 0], "4"))

    kube.finish(first[1], code=1)
    operators.add(external_pod("replacement", owner, gpu=2))
    kube.finish(first[0], *operators.bound("replacement"))
    operators.add(external_pod("last", owner, gpu=2))
    kube.finish(*operators.bound("last"))
    eventually(lambda: api.job(job_id)["pods"]["succeeded"] == 3)
    assert api.job(job_id)["finishedAt"] is None
    kube.call("DELETE", f"{path_for('batch/v1', 'Job')}/waves", {"propagationPolicy": "Background"})
    assert eventually(lambda: api.job(job_id), lambda each: each["finishedAt"])["retries"] == 0
    assert [pod["name"] for pod in api.pods(job_id)] == ["w0", "w1", "replacement", "last"]

    api.ok("DELETE", f"jobs/{job_id}/", status=204)
    eventually(lambda: purge_deleted_jobs() or not Job.objects.exists())
    assert [pod["metadata"].get("finalizers") for pod in kube.live_pods()] == [None] * 4
    assert set(writes) == {"status", "events", "binding"}


def test_what_holds_a_pod_back_is_told_to_it(kube, operators, api):
    api.apply(
        queue("small", capability={GPU: 1}, access=OPEN | {"maxPriority": 5}), priority_class("high", 50)
    )
    api.apply(queue("elsewhere", access={"namespaces": ["other"]}))

    def to(name):
        return {"batchyard.io/queue": name}

    owner = operators.batch_job("gang", parallelism=2)
    claims = {"resourceClaims": [{"name": "gpu", "resourceClaimName": "one"}]}
    lost, *_ = operators.add(
        external_pod("lost", labels=to("nowhere")),
        external_pod("foreign", labels=to("elsewhere")),
        external_pod("proud", labels=to("small") | {"priorityClassName": "high"}),
        external_pod("large", labels=to("small"), gpu=2),
        external_pod("claims", spec=claims),
        external_pod("share", annotations={"gpu-fraction": "0.5"}),
        external_pod("gated", owner, spec={"schedulingGates": [{"name": "example.com/wait"}]}),
        external_pod("mate", owner),
        external_pod("squatter", labels=to("nowhere"), spec={"nodeName": "n1"}, gpu=1),
    )
    assert operators.told("lost", "QueueMissing") == "there is no queue nowhere"
    eventually(lambda: operators.events(lost) == ["FailedScheduling"])
    assert "the namespace default" in operators.told("foreign", "NamespaceNotAllowed")
    assert "priority 50, above 5" in operators.told("proud", "PriorityNotAllowed")
    assert "queue small" in operators.told("large", "QueueCapability")
    assert "there is no ResourceClaim one" in operators.told("claims", "Unschedulable")
    assert "batchyard.io/gpu" in operators.told("share", "Unsupported")
    assert "example.com/wait" in api.waits(operators.job("gang"), "SchedulingGated")
    operators.told("mate", "AwaitingPods")
    operators.told("gated", "SchedulingGated")
    assert [name for name, where in operators.nodes().items() if where] == ["squatter"]
    eventually(lambda: gpus_on_node() == [0, 1])

    api.apply(queue("nowhere", access=OPEN))
    kube.call("PATCH", f"{PODS}/gated", {"spec": {"schedulingGates": None}})
    operators.bound("lost", "gated", "mate")
    eventually(lambda: gpus_on_node() == [1, 0])


def test_each_pod_goes_where_its_own_shape_was_placed(kube, proxy, control, operators, api, monkeypatch):
    monkeypatch.setattr(ending, "QUIET_SECONDS", 0)
    kube.add_nodes(node("n2", labels={"disk": "ssd"}))
    operators.install((COSCHEDULING, "PodGroup"))
    operators.make(COSCHEDULING, "PodGroup", "mixed", {"minMember": 3})
    group, refused = {"scheduling.x-k8s.io/pod-group": "mixed"}, []

    async def hang(request, body, forward):
        if request.path.endswith("/binding"):
            await until(threading.Event())

    async def refuse_once(request, body, forward):
        if request.path.endswith("/b/binding") and not refused:
            refused.append(True)
            return refusal(403)
        return None

    proxy.rule = hang
    ssd = {"nodeSelector": {"disk": "ssd"}}
    operators.add(
        external_pod("a", None, group, gpu=2),
        external_pod("b", None, group, spec=ssd),
        external_pod("c", None, group, gpu=2),
    )
    eventually(lambda: BindRequest.objects.count() == 3)
    control.stop()
    proxy.rule = refuse_once
    control.start()
    pods, job_id = operators.bound(*"abc"), operators.job("mixed")
    assert operators.nodes() == {"a": "n1", "b": "n2", "c": "n1"}
    assert sorted((pod["name"], pod["attempt"]) for pod in api.pods(job_id)) == [
        ("a", 1),
        ("b", 1),
        ("b", 2),
        ("c", 1),
    ]
    kube.finish(*pods)
    api.reaches(job_id, "Completed")


@pytest.mark.parametrize("cause", ["Preempted", "Reclaimed"])
def test_a_gang_is_evicted_and_its_replacements_start_later(kube, operators, api, cause):
    api.apply(priority_class("high", 50), queue("team", deserved={GPU: 4}, access=OPEN))
    owner = operators.batch_job("victim", parallelism=2)
    operators.add(*(external_pod(name, owner, gpu=2) for name in "ab"))
    kube.run(*(victims := operators.bound(*"ab")))
    api.reaches(job_id := operators.job("victim"), "Running")
    if cause == "Preempted":
        operators.add(external_pod("urgent", labels={"priorityClassName": "high"}, gpu=4))
    else:
        api.submit(job("urgent", queue="team", gpu=4))
    eventually(lambda: not operators.nodes().keys() & {"a", "b"})
    for pod in victims:
        conditions = kube.call("GET", path_of(pod))["status"]["conditions"]
        assert "EvictionByEvictionAPI" in [each.get("reason") for each in conditions]
    kube.confirm_deletion(*victims)
    operators.add(*(external_pod(name, owner, gpu=2) for name in "ab"))  # under the same names
    (urgent,) = eventually(lambda: [name for name, where in operators.nodes().items() if where])
    assert urgent.startswith("urgent")
    kube.finish(operators.pod(urgent))
    kube.run(*operators.bound(*"ab"))
    eventually(lambda: api.job(job_id)["pods"]["running"] == 2)
    assert (api.job(job_id)["evictions"], cause in api.events(job_id)) == (1, True)


def test_a_running_gang_is_taken_over_and_released_only_if_a_replacement_has_no_room(
    kube, control, operators, api
):
    control.configure(staleGangAfter="0s")
    control.restart()
    owner = operators.batch_job("old", parallelism=2)
    pods = operators.add(*(external_pod(name, owner, spec={"nodeName": "n1"}, gpu=2) for name in "ab"))
    kube.run(*pods)
    api.reaches(job_id := operators.job("old"), "Running")
    kube.call("PATCH", f"{path_for('batch/v1', 'Job')}/old", {"spec": {"parallelism": 3}})
    (third,) = operators.add(external_pod("c", owner, gpu=2))
    operators.told("c", "Unschedulable")
    kube.confirm_deletion(third)
    eventually(lambda: api.job(job_id)["pods"]["total"] == 2)
    kube.finish(pods[1], code=1)
    api.waits(job_id, "AwaitingPods")
    control.idle()
    assert (sorted(operators.nodes()), gpus_on_node()[1], api.job(job_id)["evictions"]) == (["a", "b"], 0, 0)
    operators.add(external_pod("d", owner, gpu=3))
    eventually(lambda: "a" not in operators.nodes())
    assert "StaleGang" in api.events(job_id)


def test_a_queue_that_is_full_or_no_longer_allows_the_namespace(kube, operators, api):
    api.apply(queue("team", maxWaitingJobs=1, access=OPEN))
    waiting = api.submit(job(queue="team", gpu=99))
    owner = operators.batch_job("next", metadata={"labels": {"kai.scheduler/queue": "team"}})
    operators.add(external_pod("first", owner))
    operators.told("first", "QueueFull")
    api.cancel(waiting)
    operators.bound("first")
    api.apply(queue("team", access={"namespaces": ["other"]}))
    api.allow(namespaces=["other"])
    operators.add(external_pod("second", owner), external_pod("alone"))
    operators.told("second", "NamespaceNotAllowed")
    operators.told("alone", "NoQueue")


def test_it_is_shown_like_any_job_but_takes_no_commands(kube, operators, api):
    api.apply(priority_class("high", 50))
    api.submit(job("train", gpu=99))
    odd = {
        "preference": {"matchExpressions": [{"key": "k", "operator": "Gt", "values": ["abc"]}]},
        "weight": 1,
    }
    affinity = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [odd]}}
    operators.add(
        external_pod("train", annotations={"volcano.sh/task-spec": "a\0b"}, spec={"affinity": affinity})
    )
    kube.run(*operators.bound("train"))
    job_id = str(Job.objects.get(source="Pod/train").id)
    assert api.reaches(job_id, "Running")["owner"] == "namespace:default"
    assert api.get(f"jobs/{job_id}/why/")["name"].startswith("train-")
    commands = {"scale": {"replicas": 2}, "priority": {"priorityClassName": "high"}}
    for name in ("cancel", "suspend", "resume", "restart", "clone", *commands):
        assert (
            "delete Pod train in Kubernetes"
            in api.command(job_id, name, 409, **commands.get(name, {}))["detail"]
        )
    assert api.send("DELETE", f"jobs/{job_id}/").status == 409
    assert [each["active"] for each in api.get("users/")["results"]] == [True, False]

    browser = Client()
    browser.force_login(User.objects.get(username="admin"))
    for tab in ("logs", "pods", "events", "manifest"):
        page = browser.get(f"/jobs/{job_id}/?tab={tab}").text
        assert ("Pod/train" in page, 'id="clone"' in page, 'id="cancel"' in page) == (True, False, False)
    for path in ("/", "/jobs/", "/nodes/n1/", "/queues/default/", "/usage/", "/account/users/"):
        assert browser.get(path).status_code == 200
