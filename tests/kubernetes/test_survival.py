"""Policies, job plugins and their objects on a real API server."""

import base64
import json
import threading
from pathlib import Path

import pytest
import yaml

from batchyard.core.errors import Invalid
from batchyard.jobs.models import Job
from batchyard.manifests.files import read_file
from batchyard.manifests.kinds import admit_all
from batchyard.retention import purge_deleted_jobs
from tests.support.kube import COMPANIONS, NODES, until
from tests.support.manifests import job, node, task
from tests.support.storage import CLAIMS, Storage, claim
from tests.support.waiting import eventually

pytestmark = pytest.mark.apiserver

CLAIM = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}


@pytest.fixture(autouse=True)
def cluster(kube, proxy, control):
    kube.add_nodes(node("n1", gpu=8, labels={"kubernetes.io/os": "linux", "gpu.type": "a100"}))
    kube.call("PATCH", f"{NODES}/n1/status", {"status": {"allocatable": {"ephemeral-storage": "1Ti"}}})
    control.on_cluster(proxy.config)


def objects(kube):
    return {(kind, name): each for kind, path in COMPANIONS.items() for name, each in kube.ours(path).items()}


def containers(pods):
    return {pod["spec"]["hostname"]: pod["spec"]["containers"][0] for pod in pods}


def variables(container):
    return {each["name"]: each.get("value") for each in container.get("env", ())}


def mounts(container):
    return {each["mountPath"] for each in container.get("volumeMounts", ())}


def framework(kube, api, plugin, *roles, flags=()):
    tasks = [task(name=role, replicas=index + 1) for index, role in enumerate(roles)]
    for each in tasks:
        each["template"]["spec"]["containers"][0]["name"] = each["name"]
    return containers(
        kube.await_pods(api.submit(job(tasks=tasks, spec={"plugins": {plugin: list(flags)}})), 3)
    )


def test_pytorch(kube, api):
    found = framework(
        kube, api, "pytorch", "master", "worker", flags=["--port=29500", "--wait-master-enabled"]
    )
    expected = {"MASTER_ADDR": "job-master-0.job", "MASTER_PORT": "29500", "WORLD_SIZE": "3", "RANK": "2"}
    assert variables(found["job-worker-1"]).items() >= expected.items()
    assert sum("initContainers" in pod["spec"] for pod in kube.pods()) == 2
    made = objects(kube)
    assert made["services", "job"]["spec"]["clusterIP"] == "None"
    assert all(
        pod["metadata"]["labels"].items() >= made["services", "job"]["spec"]["selector"].items()
        for pod in kube.pods()
    )
    assert (
        made["configmaps", "job-svc"]["data"].items()
        >= {
            "worker.host": "job-worker-0.job\njob-worker-1.job",
            "VC_WORKER_HOSTS": "job-worker-0.job,job-worker-1.job",
            "VC_MASTER_NUM": "1",
        }.items()
    )


def test_tensorflow(kube, api):
    assert json.loads(
        variables(framework(kube, api, "tensorflow", "ps", "worker")["job-worker-1"])["TF_CONFIG"]
    ) == {
        "cluster": {
            "ps": ["job-ps-0.job:2222"],
            "worker": ["job-worker-0.job:2222", "job-worker-1.job:2222"],
        },
        "task": {"type": "worker", "index": 1},
    }


def test_mpi(kube, api):
    master = framework(kube, api, "mpi", "master", "worker")["job-master-0"]
    assert (variables(master)["MPI_HOST"], mounts(master)) == (
        "job-worker-0.job,job-worker-1.job",
        {"/etc/volcano", "/root/.ssh"},
    )
    secret = {
        key: base64.b64decode(each).decode()
        for key, each in objects(kube)["secrets", "job-ssh"]["data"].items()
    }
    assert secret["authorized_keys"] == secret["id_rsa.pub"] != ""
    assert "Host job-worker-1\n  HostName job-worker-1.job\n  Port 22" in secret["config"]


def test_ray(kube, api):
    assert framework(kube, api, "ray", "head", "worker")["job-worker-0"]["command"][2].endswith(
        "--address=job-head-0.job:6379"
    )
    assert [each["port"] for each in objects(kube)["services", "job-head-svc"]["spec"]["ports"]] == [
        6379,
        8265,
        10001,
    ]


def test_scaling_rewrites_the_host_lists_and_keeps_the_keys(kube, api):
    job_id = api.submit(job(replicas=2, minimum=1, spec={"plugins": {"svc": [], "ssh": []}}))
    kube.await_pods(job_id, 2)
    key = objects(kube)["secrets", "job-ssh"]["data"]["id_rsa"]
    for replicas in (3, 1):
        api.command(job_id, "scale", replicas=replicas)
        kube.await_pods(job_id, replicas)
        eventually(
            lambda n=replicas: objects(kube)["configmaps", "job-svc"]["data"]["VC_WORKER_NUM"] == str(n)
        )
    assert objects(kube)["secrets", "job-ssh"]["data"]["id_rsa"] == key


def test_objects_go_when_the_job_ends_and_claims_when_it_expires(kube, api):
    volumes = [
        {"mountPath": "/own", "volumeClaim": CLAIM},
        {"mountPath": "/shared", "volumeClaimName": "shared"},
    ]
    job_id = api.submit(job(spec={"plugins": {"svc": []}, "volumes": volumes, "ttlSecondsAfterFinished": 3}))
    assert "there is no PersistentVolumeClaim shared" in api.waits(job_id, "ClaimMissing")
    storage = Storage(kube)
    storage.add(claim("shared", None))
    storage.provision("shared")
    storage.provision(*eventually(lambda: kube.ours(CLAIMS)))
    [pod] = kube.await_pods(job_id, 1)
    assert mounts(pod["spec"]["containers"][0]) == {"/own", "/shared", "/etc/volcano"}
    kube.finish(pod)
    eventually(lambda: [kind for kind, _ in objects(kube)] == ["persistentvolumeclaims"])
    eventually(lambda: not objects(kube) and not kube.pods())
    assert (api.job(job_id)["phase"], api.pods(job_id)[0]["phase"]) == ("Completed", "Succeeded")


def test_a_job_is_deleted_and_its_name_resubmitted_at_once(kube, control, api):
    manifest = job(spec={"plugins": {"svc": [], "ssh": []}})
    old = api.submit(manifest)
    kube.run(*kube.await_pods(old, 1))
    api.ok("DELETE", f"jobs/{old}/", status=204)
    new = api.submit(manifest)
    kube.await_pods(new, 1)
    kube.await_pods(old, 0)
    control.restart()
    eventually(lambda: api.get("status/")["scheduling"])
    control.idle(20)
    kube.confirm_deletion(*kube.pods(old))
    eventually(lambda: purge_deleted_jobs() or Job.objects.count() == 1)
    assert [each["metadata"]["labels"]["batchyard.io/job-id"] for each in objects(kube).values()] == [new] * 4
    assert len(kube.live_pods(new)) == 1


def test_somebody_elses_object_is_never_taken_over(kube, api):
    kube.create(COMPANIONS["configmaps"], {"metadata": {"name": "job-svc"}, "data": {"theirs": "yes"}})
    job_id = api.submit(job(spec={"plugins": {"svc": []}}))
    assert "a ConfigMap named job-svc exists, and is not its own" in api.waits(job_id, "ClusterRefused")
    api.cancel(job_id)
    eventually(lambda: not objects(kube))
    assert kube.call("GET", f"{COMPANIONS['configmaps']}/job-svc")["data"] == {"theirs": "yes"}


def test_a_failure_during_an_outage_brings_exactly_one_retry(kube, control, api):
    job_id = api.submit(job(replicas=2, spec={"policies": [{"event": "PodFailed", "action": "RestartJob"}]}))
    pods = kube.await_pods(job_id, 2)
    control.stop()
    kube.finish(*pods, code=1)
    control.start()
    eventually(
        lambda: [pod["metadata"]["labels"]["batchyard.io/attempt"] for pod in kube.pods()] == ["2", "2"]
    )
    control.restart()
    control.idle()
    assert api.job(job_id)["retries"] == 1


def test_successes_outlast_their_node_and_their_pods(kube, control, api):
    job_id = api.submit(job(replicas=4, spec={"policies": [{"event": "PodEvicted", "action": "RestartJob"}]}))
    pods = kube.await_pods(job_id, 4)
    kube.finish(*pods[:2])
    kube.run(*pods[2:])
    kube.call("DELETE", f"{NODES}/n1")
    kube.confirm_deletion(*pods[:2])
    eventually(lambda: len(kube.pods()) == 2)
    control.idle()
    assert (api.job(job_id)["pods"]["succeeded"], len(api.pods(job_id))) == (2, 4)
    kube.finish(*pods[2:])
    assert api.reaches(job_id, "Completed")["retries"] == 0


def test_a_log_that_cannot_be_had_does_not_keep_a_pod_from_being_deleted(kube, proxy, api):
    async def hang(request, body, forward):
        if request.path.endswith("/log"):
            await until(threading.Event())

    proxy.rule = hang
    kube.run(*kube.await_pods(job_id := api.submit(job()), 1))
    api.reaches(job_id, "Running")
    api.cancel(job_id)
    kube.await_pods(job_id, 0)


REFUSED = {
    "invalid_jobs-duplicatedPolicyEvent-webhook-deny": "duplicate event PodFailed",
    "invalid_jobs-duplicatedTaskName-webhook-deny": "duplicate task name 'task-1'",
    "invalid_jobs-minAvailable-webhook-deny": "is 5, more than the replicas of all tasks (4)",
}


@pytest.mark.foreign
def test_volcanos_and_kais_own_examples(kube, api, request):
    files = Path(request.config.getoption("--foreign")).glob("[kv]*/*.yaml")
    ran = 0
    api.allow(allow=["hostPath"])
    for file in sorted(
        files, key=lambda file: ("kai" in file.parent.name, "queue" not in file.name, file.name)
    ):
        written = [each for each in yaml.safe_load_all(file.read_text()) if each]
        if written[0]["kind"] not in ("Job", "Queue"):
            continue
        if file.stem in REFUSED:
            with pytest.raises(Invalid) as refusal:
                admit_all(read_file(str(file)))
            assert REFUSED[file.stem] in str(refusal.value)
            continue
        results = api.ok("POST", "apply/", file.read_bytes())["results"]
        for manifest, job_id in (
            (each, result["id"]) for each, result in zip(written, results, strict=True) if result["id"]
        ):
            check_example(kube, api, manifest, job_id)
            ran += 1
    assert ran >= 15


def check_example(kube, api, manifest, job_id):
    def started():
        kube.run(*(pod for pod in kube.pods(job_id) if pod["status"]["phase"] == "Pending"))
        return api.job(job_id)

    name, spec = manifest["metadata"]["name"], manifest["spec"]
    eventually(started, lambda job: job["pods"]["running"] == sum(each["replicas"] for each in spec["tasks"]))
    plugins, made = spec.get("plugins", {}), objects(kube)
    for host, container in containers(kube.pods(job_id)).items():
        assert ("env" in plugins) == (variables(container).get("VC_TASK_INDEX") == host.rpartition("-")[2])
        assert (
            bool(plugins.keys() & {"svc", "ray"})
            == ("/etc/volcano" in mounts(container))
            == (("services", name) in made)
        )
        assert (
            ("ssh" in plugins)
            == any(each.endswith("/.ssh") for each in mounts(container))
            == (("secrets", f"{name}-ssh") in made)
        )
    api.cancel(job_id)
    kube.await_pods(job_id, 0)
    kube.confirm_deletion(*kube.pods(job_id))
    api.reaches(job_id, "Terminated")
    eventually(
        lambda: (
            not any(
                each["metadata"]["labels"]["batchyard.io/job-id"] == job_id for each in objects(kube).values()
            )
        )
    )
