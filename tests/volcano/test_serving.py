"""Volcano's own CRDs and examples on a real API server. The tests play the kubelet, and Volcano's past."""

import json
from datetime import timedelta

import pytest
import yaml
from django.utils import timezone

from batchyard.controller.objects.status import timestamp
from batchyard.controller.volcano.manifests import ACCESS, JOB_ID, phase_of
from batchyard.doctor.parts import check_volcano
from batchyard.jobs.models import Job
from batchyard_jobflow.models import Schedule
from tests.support.chart import DEPLOY
from tests.support.kube import COMPANIONS, PODS, path_of
from tests.support.manifests import OPEN, job, node, queue
from tests.support.objects import Objects
from tests.support.operators import external_pod, owned_by
from tests.support.volcano import as_volcanos, vcjob
from tests.support.waiting import eventually

pytestmark = [pytest.mark.apiserver, pytest.mark.foreign, pytest.mark.xdist_group("Volcano's CRDs")]

RESTARTS = {"policies": [{"event": "PodFailed", "action": "RestartJob"}]}


@pytest.fixture
def start(kube, control, flow_worker, caplog):
    large = node("n1", cpu=256, gpu=8, pods=200, labels={"kubernetes.io/os": "linux"})
    large["status"]["allocatable"]["ephemeral-storage"] = "100Gi"
    kube.add_nodes(large)
    yield lambda: control.on_cluster(kube.config)
    control.stop()
    assert not [each.message for each in caplog.get_records("call") if each.levelname == "ERROR"]


def play_kubelet(kube):
    """Each pod succeeds, or stops if it is being deleted."""
    for pod in kube.pods():
        if "deletionTimestamp" in pod["metadata"]:
            kube.confirm_deletion(pod)
        elif pod["status"]["phase"] in ("Pending", "Running"):
            kube.finish(pod)


def job_of_the_argo_step():
    page = (DEPLOY.parent / "docs" / "admins" / "taking-over.md").read_text()
    workflow = yaml.safe_load(page.partition("```yaml")[2].partition("```")[0])
    return yaml.safe_load(workflow["spec"]["templates"][0]["resource"]["manifest"])


def test_volcanos_examples_end_with_the_phase_that_an_argo_step_waits_for(volcano, kube, api, start):
    api.apply(queue("default", access=OPEN | {"allow": ["hostPath"], "secrets": ["default-secret"]}))
    start()
    made = {}
    for number, each in enumerate([*volcano.examples("*.yaml"), job_of_the_argo_step()]):
        if each["kind"] == "Job" and "name" in each["metadata"]:
            each["metadata"]["name"] += f"-{number}"  # some examples have one name
        item = volcano.create(each)
        made[item["kind"], item["metadata"]["name"]] = item
    wanted = {
        key: "Succeed" if key[0] == "JobFlow" else "Failed" if "disallow" in key[1] else "Completed"
        for key in made
        if key[0] in ("Job", "JobFlow")
    }

    def phases():
        play_kubelet(kube)
        listings = (kube.call("GET", volcano.collection(kind))["items"] for kind in ("Job", "JobFlow"))
        return {
            (each["kind"], each["metadata"]["name"]): phase_of(each) for items in listings for each in items
        }

    assert len(wanted) > 20
    eventually(phases, lambda found: found == wanted, seconds=180)
    flow = volcano.status(made["JobFlow", "test"])
    assert sorted(flow["completedJobs"]) == sorted(flow["conditions"]) == [f"test-{each}" for each in "abcde"]
    assert volcano.status(made["Queue", "test"]) == {"state": "Open"}
    assert api.get("queues/test/")["spec"]["capability"] == {"cpu": "2"}
    assert Schedule.objects.get().name == "volcano-cronjob-example"
    refusals = [volcano.status(made[key])["state"]["message"] for key in wanted if wanted[key] == "Failed"]
    assert [each.partition(":")[0] for each in refusals] == [
        "spec.policies[1]",
        "spec.tasks[1].name",
        "spec.minAvailable",
    ]


def test_a_jobs_status_follows_it_through_commands_until_its_time_to_live_ends(volcano, kube, api, start):
    start()
    item = volcano.create(vcjob("train", replicas=2, spec=RESTARTS | {"ttlSecondsAfterFinished": 3600}))
    kube.run(*(pods := volcano.pods("train", 2)))
    status = volcano.status(
        item, running=2, minAvailable=2, taskStatusCount={"worker": {"phase": {"Running": 2}}}
    )
    assert status["controlledResources"] == {JOB_ID: str(Job.objects.get().id)}
    assert "pending" not in status

    volcano.command("AbortJob", item)
    assert volcano.reaches(item, "Aborting")["terminating"] == 2
    volcano.pods("train", 0)
    kube.confirm_deletion(*pods)
    volcano.reaches(item, "Aborted")
    [(reason, message)] = Objects(kube).events(volcano.command("SyncJob", item))
    assert reason == "Invalid" and "must be one of AbortJob" in message
    volcano.command("ResumeJob", item)
    kube.finish(*volcano.pods("train", 2))
    status = volcano.reaches(item, "Completed")
    assert (status["succeeded"], status["conditions"][-1]["status"]) == (2, "Completed")

    brief = volcano.create(vcjob("brief", spec={"ttlSecondsAfterFinished": 0}))
    volcano.pods("brief", 1)
    volcano.command("CompleteJob", brief)
    eventually(lambda: play_kubelet(kube) or kube.status("GET", volcano.path(brief)) == 404)
    assert Job.objects.get(name="brief").phase == "Completed"
    assert volcano.get(item)["status"] == status


def test_work_that_volcano_has_begun_goes_on_and_runs_once(volcano, kube, api, control, start):
    volcano.create(as_volcanos("Queue", "closing", {}), state="Closing")
    running = volcano.create(
        vcjob("running", replicas=3, queue="closing", spec={"plugins": {"ssh": [], "svc": []}}),
        "Running",
        retryCount=1,
    )
    pods = [volcano.pod(running, index, "n1") for index in range(3)]
    kube.run(*pods[:2])
    kube.finish(pods[2])
    group = volcano.group(running, "Running")
    secret = {"metadata": {"name": "running-ssh"} | owned_by(running), "stringData": {"id_rsa": "old"}}
    secret = kube.create(COMPANIONS["secrets"], secret)
    failing = volcano.create(vcjob("failing", spec=RESTARTS | {"maxRetry": 2}), "Running", retryCount=1)
    kube.run(failing_pod := volcano.pod(failing, node="n1"))
    waiting = volcano.create(vcjob("waiting", replicas=2), "Pending")
    unbound = {volcano.pod(waiting, index)["metadata"]["uid"] for index in range(2)}
    volcano.group(waiting, "Inqueue")
    queued, aborted = volcano.create(vcjob("queued"), "Pending"), volcano.create(vcjob("aborted"), "Aborted")
    refused = volcano.create(vcjob("refused", pod={"hostPID": True}), "Running", running=1)
    kube.run(refused_pod := volcano.pod(refused, node="n1"))
    finished = [
        volcano.create(vcjob(phase.lower()), phase) for phase in ("Completed", "Failed", "Terminated")
    ]
    start()

    assert volcano.status(running, running=2, succeeded=1, retryCount=1)["state"]["phase"] == "Running"
    volcano.status(group, phase="Running", running=2, succeeded=1)
    eventually(lambda: api.get("queues/closing/")["status"]["state"] == "Closing")
    kept = eventually(
        lambda: kube.ours(COMPANIONS["secrets"])["running-ssh"], lambda each: "config" in each["data"]
    )
    assert (kept["metadata"]["uid"], kept["data"]["id_rsa"]) == (
        secret["metadata"]["uid"],
        secret["data"]["id_rsa"],
    )
    eventually(lambda: unbound.isdisjoint(each["metadata"]["uid"] for each in kube.pods()))
    kube.finish(*volcano.pods("waiting", 2), *volcano.pods("queued", 1))
    kube.finish(failing_pod, code=1)
    volcano.status(failing, retryCount=2)
    control.restart()

    status = eventually(lambda: volcano.status(refused), lambda each: "message" in each["state"])
    assert (status["state"]["phase"], status["running"]) == ("Running", 1)
    assert "access.allow" in status["state"]["message"]
    api.apply(queue("default", access=OPEN | {"allow": ["hostNamespaces"]}))
    kube.finish(*pods[:2], refused_pod)
    for item in (running, waiting, queued, refused):
        volcano.reaches(item, "Completed")
    volcano.status(group, phase="Completed", succeeded=3)
    volcano.reaches(aborted, "Aborted")
    assert [volcano.get(each) for each in finished] == finished
    rows = {each.name: each for each in Job.objects.all()}
    assert Job.objects.count() == 6 and rows["aborted"].phase == "Aborted"
    assert {pod.uid for pod in rows["running"].pods.all()} == {pod["metadata"]["uid"] for pod in pods}
    assert [rows[name].pods.count() for name in ("waiting", "queued", "refused", "aborted")] == [2, 1, 1, 0]


def test_running_jobs_count_against_their_quota_before_any_waiting_job_may_start(volcano, kube, api, start):
    api.apply(queue("default", access=OPEN, capability={"cpu": 2}))
    waiting = [volcano.create(vcjob("new", cpu=2)), volcano.create(vcjob("pending", cpu=2), "Pending")]
    running = volcano.create(vcjob("running", cpu=2), "Running")
    kube.run(volcano.pod(running, node="n1"))
    start()
    for item in waiting:
        eventually(lambda item=item: volcano.status(item)["state"].get("reason") == "QueueCapability")
    assert [each["metadata"]["name"] for each in kube.pods()] == ["running-worker-0"]


def test_a_flow_and_a_schedule_go_on_from_where_volcano_was(volcano, kube, api, start):
    api.apply(queue("lab", access=OPEN))
    templates = [volcano.create(as_volcanos("JobTemplate", name, job(queue="lab")["spec"])) for name in "abc"]
    steps = [
        {"name": "a"},
        {"name": "b", "dependsOn": {"targets": ["a"]}},
        {"name": "c", "dependsOn": {"targets": ["b"]}, "patch": {"jobSpec": {"minAvailable": 1}}},
    ]
    flow = volcano.create(as_volcanos("JobFlow", "flow", {"flows": steps}), "Running")
    done = volcano.create(as_volcanos("JobFlow", "done", {"flows": steps}), "Succeed")
    volcano.create(vcjob("flow-a", owner=flow), "Completed")
    step = volcano.create(vcjob("flow-b", owner=flow), "Running")
    spec = {"schedule": "@yearly", "concurrencyPolicy": "Forbid", "jobTemplate": {"spec": job()["spec"]}}
    cron = volcano.create(as_volcanos("CronJob", "cron", spec))
    run = volcano.create(vcjob("cron-1", owner=cron), "Running")
    long_ago = timestamp(timezone.now() - timedelta(days=400))
    status = {"active": [{"name": "cron-1", "uid": run["metadata"]["uid"]}], "lastScheduleTime": long_ago}
    kube.call("PATCH", f"{volcano.path(cron)}/status", {"status": status})
    kube.run(*(pods := [volcano.pod(each, node="n1") for each in (step, run)]))
    start()

    volcano.status(flow, completedJobs=["flow-a"], runningJobs=["flow-b"], state={"phase": "Running"})
    eventually(lambda: Schedule.objects.filter(message__contains="waits for cron-1").exists())
    kube.finish(*pods)
    kube.finish(*volcano.pods("flow-c", 1))
    volcano.status(flow, completedJobs=["flow-a", "flow-b", "flow-c"], state={"phase": "Succeed"})
    volcano.reaches(step, "Completed")
    volcano.status(templates[2], jobDependsOnList=["flow-c"])
    status = eventually(lambda: volcano.status(cron), lambda each: each["lastScheduleTime"] != long_ago)
    [missed] = (each["name"] for each in status["active"])
    assert dict(Job.objects.values_list("name", "queue")) == {
        **dict.fromkeys(("flow-b", "cron-1", missed), "default"),
        "flow-c": "lab",
    }
    assert volcano.get(done) == done


def test_nothing_is_done_while_volcano_runs_also_if_it_comes_back(volcano, kube, api, control, start, caplog):
    volcano.start_controller()
    item = volcano.create(vcjob("large", gpu=9))
    volcano.create(
        as_volcanos("CronJob", "cron", {"schedule": "@yearly", "jobTemplate": {"spec": job()["spec"]}})
    )
    group = volcano.create(as_volcanos("PodGroup", "group", {"minMember": 1}))
    joining = {"scheduling.k8s.io/group-name": "group"}
    pod = kube.call(
        "POST", PODS, external_pod("pod", None, {"a": "b"}, joining, {"schedulerName": "volcano"})
    )
    start()
    words = "Volcano's controller still holds its lease kube-system/vc-controller-manager"
    eventually(lambda: api.get("status/")["volcano"] == words)
    control.idle()
    assert words in next(check_volcano()).message and words in caplog.text
    assert api.get("status/")["scheduling"] and not Job.objects.exists()
    assert (volcano.get(item), volcano.get(group), kube.call("GET", path_of(pod))) == (item, group, pod)

    volcano.stop_controller()
    volcano.reaches(item, "Pending")
    volcano.status(group, phase="Running")
    kube.finish(pod)
    assert volcano.status(group, phase="Completed", succeeded=1)["conditions"][0]["type"] == "Scheduled"
    assert not list(check_volcano()) and not Schedule.objects.get().is_suspended

    volcano.start_controller()
    eventually(lambda: api.get("status/")["volcano"])
    kube.add_nodes(node("n2", gpu=16))
    later = volcano.create(vcjob("later"))
    control.idle()
    assert (
        volcano.pods("large", 0) == [] and volcano.get(later) == later and Schedule.objects.get().is_suspended
    )
    kube.run(volcano.pod(item, node="n2"))

    volcano.stop_controller()
    volcano.status(item, running=1)
    assert [each["metadata"]["name"] for each in volcano.pods("large", 1)] == ["large-worker-0"]
    eventually(lambda: not Schedule.objects.get().is_suspended)


def test_volcanos_queues_leave_ours_alone_and_give_a_namespace_no_more(volcano, kube, api, control, start):
    api.apply(queue("ours", capability={"cpu": 1}))
    before = {name: api.get(f"queues/{name}/")["spec"] for name in ("default", "ours")}
    access = {"annotations": {ACCESS: json.dumps({"namespaces": ["other"]})}}
    root, default, ours, below, team, others = (
        volcano.create(as_volcanos("Queue", name, spec, **metadata))
        for name, spec, metadata in [
            ("root", {"capability": {"cpu": 1}}, {}),
            ("default", {"parent": "root", "weight": 5}, {}),
            ("ours", {"capability": {"cpu": 9}}, {}),
            ("below", {"parent": "default"}, {}),
            ("team", {"parent": "root"}, {}),
            ("others", {}, access),
        ]
    )
    start()
    for item in (root, default, team, others):
        volcano.status(item, state="Open")
    for item in (ours, below):
        volcano.status(item, state="Unknown")
    assert (
        "access.namespaces"
        in volcano.reaches(volcano.create(vcjob("a", queue="others")), "Failed")["state"]["message"]
    )
    volcano.create(vcjob("b", queue="team", cpu=2))
    kube.run(*volcano.pods("b", 1))
    assert volcano.status(team, running=1)["allocated"]["cpu"] == "2"

    volcano.command("CloseQueue", team)
    volcano.command("CloseQueue", default)
    kube.call("PATCH", volcano.path(team), {"spec": {"weight": 2}})
    eventually(lambda: api.get("queues/team/")["spec"]["weight"] == 2)
    volcano.status(team, state="Closing")
    volcano.command("OpenQueue", team)
    volcano.status(team, state="Open")
    for item in (default, ours, others):
        kube.call("DELETE", volcano.path(item))
    eventually(
        lambda: {each["name"] for each in api.get("queues/")["results"]} == {"default", "ours", "team"}
    )
    assert {name: api.get(f"queues/{name}/")["spec"] for name in before} == before
