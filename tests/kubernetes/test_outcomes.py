"""What a kubelet reports of a pod, in its status and its events, gives its job the true outcome."""

import socket
from datetime import UTC, datetime, timedelta
from itertools import count

import pytest

from batchyard.jobs.models import Job, Pod
from tests.support.kube import PODS, now, path_of
from tests.support.manifests import container, job, node
from tests.support.waiting import eventually

EVENTS = "/api/v1/namespaces/default/events"


@pytest.fixture
def cluster(kube, control):
    kube.add_nodes(node("n1", cpu=8, gpu=8))
    control.on_cluster(kube.config)


@pytest.fixture
def tell(kube):
    """Writes a pod's events, each a second later than the last."""
    numbers, start = count(), datetime.now(UTC)

    def tell(pod, reason, volume="data"):
        number, about = next(numbers), {key: pod["metadata"][key] for key in ("namespace", "name", "uid")}
        event = {
            "metadata": {"name": f"{about['name']}.{99 - number}"},  # a listing has the newest first
            "involvedObject": {"kind": "Pod"} | about,
            "reason": reason,
            "message": f'for volume "{volume}"\0',
            "lastTimestamp": (start + timedelta(seconds=number)).strftime("%Y-%m-%dT%H:%M:%SZ"),
        }
        kube.create(EVENTS, event)

    return tell


def ended(name="main", **end):
    return [{"name": name, "state": {"terminated": end}}]


@pytest.mark.apiserver
def test_a_failure_to_start_stands_until_the_pod_is_past_it(kube, control, cluster, api, tell):
    def start(name):
        job_id = api.submit(job(name))
        return job_id, kube.await_pods(job_id, 1)[0]

    def shows(job_id, text):
        eventually(lambda: api.job(job_id)["reason"], lambda reason: text in reason)

    (pulling, first), (attached, second), (sandboxed, third) = map(start, ("pull", "attach", "sandbox"))
    tell(first, "FailedMount")
    tell(second, "FailedAttachVolume", "one")
    tell(second, "FailedAttachVolume", "two")
    tell(third, "FailedCreatePodSandBox")
    shows(pulling, "FailedMount")
    shows(sandboxed, "FailedCreatePodSandBox")
    tell(second, "SuccessfulAttachVolume", "two")
    shows(attached, 'FailedAttachVolume: for volume "one"')

    tell(first, "Pulling")
    tell(second, "SuccessfulAttachVolume", "one")
    kube.set_status(third, conditions=[{"type": "PodReadyToStartContainers", "status": "True"}])
    for job_id in (pulling, attached, sandboxed):
        shows(job_id, "its pods are placed and starting")
    control.restart()
    control.idle()
    reasons = {api.job(each)["reason"] for each in (pulling, attached, sandboxed)}
    assert reasons == {"its pods are placed and starting"}


@pytest.mark.apiserver
def test_a_pull_that_is_under_way_after_a_failed_one_is_not_cut_short(kube, control, cluster, api, tell):
    [pod] = kube.await_pods(job_id := api.submit(job()), 1)
    kube.set_status(
        pod, containerStatuses=[{"name": "main", "state": {"waiting": {"reason": "ErrImagePull"}}}]
    )
    for reason in ("Pulling", "Failed", "Pulling"):
        tell(pod, reason)
    eventually(lambda: "being pulled again" in api.job(job_id)["reason"])
    Pod.objects.update(troubled_since=datetime.now(UTC) - timedelta(hours=1))
    Job.objects.update(due_at=datetime.now(UTC))
    control.idle()
    assert api.job(job_id)["phase"] == "Pending"
    tell(pod, "Failed")
    assert api.reaches(job_id, "Failed")["message"].endswith("300 s: container main: ErrImagePull")


@pytest.mark.apiserver
def test_a_gang_whose_pod_gets_no_volume_or_sandbox_fails_and_frees_its_gpus(kube, cluster, api, tell):
    reasons = ("FailedAttachVolume", "FailedCreatePodSandBox", "FailedMapVolume", "FailedMount")
    ids = api.apply(
        *(job(each.lower(), replicas=2, gpu=1, spec={"startTimeoutSeconds": 1}) for each in reasons)
    )
    for job_id, reason in zip(ids, reasons, strict=True):
        stuck, mate = kube.await_pods(job_id, 2)
        kube.run(mate)
        tell(stuck, reason)
        kube.set_status(stuck, hostIP="10.0.0.1", startTime=now())
    for job_id, reason in zip(ids, reasons, strict=True):
        assert f"did not start within 1 s: {reason}" in api.reaches(job_id, "Failed")["message"]
        kube.await_pods(job_id, 0)


@pytest.mark.apiserver
def test_an_eviction_by_the_kubelet_uses_a_retry_and_a_shutdown_does_not(kube, cluster, api):
    def stop(job_id, reason, message):
        [pod] = kube.await_pods(job_id, 1)
        condition = {"type": "DisruptionTarget", "status": "True", "reason": "TerminationByKubelet"}
        kube.set_status(
            pod,
            phase="Failed",
            reason=reason,
            message=message,
            conditions=[condition | {"message": message}],
            containerStatuses=ended(exitCode=137, startedAt=now(), finishedAt=now()),
        )

    hungry, retried, innocent = api.apply(
        *(
            job(name, spec={"maxRetry": most})
            for name, most in (("hungry", 0), ("retried", 1), ("innocent", 0))
        )
    )
    stop(hungry, "Evicted", "The node was low on resource: memory.")
    stop(retried, "Evicted", "The node was low on resource: ephemeral-storage.")
    stop(innocent, "Terminated", "Pod was terminated in response to imminent node shutdown.")
    assert "low on resource: memory" in api.reaches(hungry, "Failed")["message"]
    eventually(lambda: [len(api.pods(each)) for each in (hungry, retried, innocent)] == [1, 2, 2])
    assert [api.job(each)["retries"] for each in (retried, innocent)] == [1, 0]


@pytest.mark.apiserver
def test_a_dead_ranks_mates_are_stopped(kube, cluster, api):
    job_id = api.submit(job(replicas=2, gpu=1, spec={"plugins": {"pytorch": ["--master=worker"]}}))
    dead, mate = kube.await_pods(job_id, 2)
    kube.run(mate)
    kube.finish(dead, code=3)
    assert api.reaches(job_id, "Failed")["exitCode"] == 3
    eventually(lambda: "deletionTimestamp" in kube.call("GET", path_of(mate))["metadata"])


@pytest.mark.apiserver
def test_a_resize_that_the_node_can_never_give_takes_no_room(kube, cluster, api):
    def spec(cpu):
        return {"containers": [container(resources={"requests": {"cpu": cpu}})]}

    pod = kube.create(PODS, {"metadata": {"name": "resized"}, "spec": spec("64") | {"nodeName": "n1"}})
    api.waits(job_id := api.submit(job(cpu=4)), "NoNodeFits")
    sizes = {"allocatedResources": {"cpu": "2"}, "resources": {"requests": {"cpu": "2"}}}
    kube.set_status(
        pod,
        containerStatuses=[{"name": "main"} | sizes],
        conditions=[{"type": "PodResizePending", "status": "True", "reason": "Infeasible"}],
    )
    kube.await_pods(job_id, 1)


@pytest.mark.kubelet
def test_exit_codes_are_those_of_real_containers(kube, control, api):
    control.on_cluster(kube.config)
    failing_init = {"initContainers": [container("exit 7", "prepare", restartPolicy="Never")]}
    missing = {"volumes": [{"name": "late", "configMap": {"name": "missing"}}]}
    mounts = [{"name": "late", "mountPath": "/late"}]
    prepared, unstarted = api.apply(
        job("prepared", pod=failing_init), job("unstarted", pod=missing, volumeMounts=mounts)
    )
    failed = api.reaches(prepared, "Failed")
    assert (failed["exitCode"], failed["message"].partition(": ")[2]) == (
        7,
        "container prepare exited with code 7",
    )
    eventually(lambda: "missing" in api.job(unstarted)["reason"])
    api.cancel(unstarted)
    [pod] = eventually(lambda: api.pods(unstarted), lambda pods: pods[0]["gone"])
    assert (pod["exitCode"], pod["message"]) == (None, "container main never started")


@pytest.mark.kubelet
def test_a_slow_pull_after_a_passing_mount_failure_has_no_deadline(kube, control, api):
    control.on_cluster(kube.config)
    with socket.create_server(("127.0.0.1", 0)) as silent_registry:
        image = f"127.0.0.1:{silent_registry.getsockname()[1]}/slow:1"
        late = {"volumes": [{"name": "late", "configMap": {"name": "late"}}]}
        job_id = api.submit(job(pod=late, image=image, volumeMounts=[{"name": "late", "mountPath": "/late"}]))
        eventually(lambda: '"late" not found' in api.job(job_id)["reason"])
        kube.create("/api/v1/namespaces/default/configmaps", {"metadata": {"name": "late"}})
        eventually(lambda: api.job(job_id)["reason"], "its pods are placed and starting".__eq__)
        assert Pod.objects.get().troubled_since is None
