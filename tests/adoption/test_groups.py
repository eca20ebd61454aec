"""Each kind of PodGroup and owner, on a real API server. The tests play the operators."""

import pytest

from batchyard.jobs.models import Job
from batchyard.jobs.spec import AdoptedJobManifest
from batchyard.manifests.schema import adapter_for
from tests.support.manifests import OPEN, node, priority_class, queue
from tests.support.operators import COSCHEDULING, KAI, VOLCANO, Operators, external_pod, path_for
from tests.support.waiting import eventually

pytestmark = pytest.mark.apiserver
RACK = "topology.kubernetes.io/rack"
KUBEFLOW = {
    "PyTorchJob": "pytorch",
    "TFJob": "tf",
    "XGBoostJob": "xgb",
    "PaddleJob": "paddle",
    "JAXJob": "jax",
}


@pytest.fixture(autouse=True)
def adopted_jobs_match_their_model(control):
    yield
    for job in Job.objects.exclude(source=""):
        adapter_for(AdoptedJobManifest).validate_python(job.manifest(), strict=True)


@pytest.fixture
def operators(kube, control, api):
    kube.add_nodes(*(node(name, gpu=4, labels={RACK: name[0]}) for name in ("a1", "b1", "b2")))
    control.on_cluster(kube.config)
    return Operators(kube, api)


def start_as_gangs(operators, api, gangs):
    """No pod of a gang is bound until its last one is there."""
    operators.add(*(pod for pods in gangs.values() for pod in pods[:-1]))
    for name in gangs:
        api.waits(operators.job(name), "AwaitingPods")
    assert not any(operators.nodes().values())
    operators.add(*(pods[-1] for pods in gangs.values()))
    operators.bound(*(pod["metadata"]["name"] for pods in gangs.values() for pod in pods))
    jobs = {each["name"]: each for each in api.get("jobs/")["results"]}
    assert {name: each["pods"]["total"] for name, each in jobs.items()} == {
        name: len(pods) for name, pods in gangs.items()
    }
    return jobs


def test_pod_groups(kube, control, operators, api):
    operators.install(*((each, "PodGroup") for each in (VOLCANO, KAI, COSCHEDULING)))
    control.settings.SCHEDULER_NAMES = ["volcano"]
    control.restart()
    api.apply(queue("team", access=OPEN), priority_class("high", 50))
    volcano = {"minMember": 2, "minTaskMember": {"ps": 1}, "queue": "team", "priorityClassName": "high"}
    operators.make(VOLCANO, "PodGroup", "v", volcano | {"networkTopology": {"highestTierName": "rack"}})
    part = {"name": "decode", "minMember": 2, "topologyConstraint": {"preferredTopologyLevel": RACK}}
    kai = {"subGroups": [part], "topologyConstraint": {"requiredTopologyLevel": RACK}, "queue": "team"}
    operators.make(KAI, "PodGroup", "k", kai)
    operators.make(COSCHEDULING, "PodGroup", "c", {"minMember": 2})

    path = f"{path_for(VOLCANO, 'PodGroup')}/v"
    eventually(lambda: kube.call("GET", path).get("status") == {"phase": "Inqueue"})

    def of_volcano(name, role, group="v", **fields):
        notes = {"scheduling.k8s.io/group-name": group, "volcano.sh/task-spec": role}
        return external_pod(name, annotations=notes, spec={"schedulerName": "volcano"}, **fields)

    subgroup = {"kai.scheduler/subgroup-name": "decode"}
    gangs = {
        "v": [of_volcano("v0", "worker", gpu=3), of_volcano("v1", "worker", gpu=3), of_volcano("v2", "ps")],
        "k": [external_pod(f"k{n}", None, subgroup, {"pod-group-name": "k"}) for n in range(2)],
        "c": [external_pod(f"c{n}", None, {"scheduling.x-k8s.io/pod-group": "c"}) for n in range(2)],
    }
    jobs = start_as_gangs(operators, api, gangs)
    assert {name: (each["source"], each["queue"], each["priority"]) for name, each in jobs.items()} == {
        "v": ("PodGroup/v", "team", 50),
        "k": ("PodGroup/k", "team", 0),
        "c": ("PodGroup/c", "default", 0),
    }
    volcano, kai = (api.job(jobs[name]["id"])["manifest"]["spec"] for name in "vk")
    assert len({operators.nodes()[f"v{n}"][0] for n in range(3)}) == 1
    assert (volcano["topology"]["required"], kai["topology"]) == ("rack", {"required": RACK})
    assert kai["tasks"][0]["topology"] == {"preferred": RACK}

    operators.add(of_volcano("early", "worker", group="late"))
    assert "no PodGroup late" in operators.told("early", "PodGroupMissing")
    operators.make(VOLCANO, "PodGroup", "late", {"subGroupPolicy": [{"name": "part"}]})
    assert "spec.subGroupPolicy: is not supported" in operators.told("early", "Unsupported")


def test_owners(operators, api):
    job_set, mpi, ray = "jobset.x-k8s.io/v1alpha2", "kubeflow.org/v2beta1", "ray.io/v1"
    kubeflow = [("kubeflow.org/v1", kind) for kind in KUBEFLOW]
    operators.install((job_set, "JobSet"), (mpi, "MPIJob"), (ray, "RayCluster"), *kubeflow)
    gangs = {}

    racked = {"annotations": {"kai.scheduler/topology-required-placement": RACK}}
    owner = operators.batch_job("plain", metadata=racked, parallelism=5, completions=2)
    gangs["plain"] = [external_pod(f"plain-{n}", owner) for n in range(2)]

    replicated = [{"name": "w", "replicas": 2, "template": {"spec": {"parallelism": 1}}}]
    owner = operators.make(job_set, "JobSet", "set", {"replicatedJobs": replicated})
    gangs["set"] = [external_pod(f"set-{n}", operators.batch_job(f"set-w-{n}", owner)) for n in range(2)]

    for version, kind in kubeflow:
        name = KUBEFLOW[kind]
        owner = operators.make(version, kind, name, {f"{name}ReplicaSpecs": {"Master": {}, "Worker": {}}})
        gangs[name] = [
            external_pod(f"{name}-{role}", owner, {"training.kubeflow.org/replica-type": role})
            for role in ("master", "worker")
        ]

    owner = operators.make(mpi, "MPIJob", "mpi", {"mpiReplicaSpecs": {"Launcher": {}, "Worker": {}}})
    gangs["mpi"] = [
        external_pod("mpi-w", owner),
        external_pod("mpi-l", operators.batch_job("mpi-launcher", owner)),
    ]

    workers = [{"groupName": "g", "replicas": 1, "numOfHosts": 2}]
    owner = operators.make(ray, "RayCluster", "ray", {"workerGroupSpecs": workers})
    gangs["ray"] = [external_pod("ray-h", owner, {"ray.io/node-type": "head"})]
    gangs["ray"] += [external_pod(f"ray-{n}", owner, {"ray.io/group": "g"}) for n in range(2)]

    jobs = start_as_gangs(operators, api, gangs)
    assert {each["source"].partition("/")[0] for each in jobs.values()} == {
        *("Job", "JobSet", "MPIJob", "RayCluster"),
        *KUBEFLOW,
    }
    assert api.job(jobs["plain"]["id"])["manifest"]["spec"]["topology"] == {"required": RACK}


def test_spark_lone_pods_and_absent_crds(kube, operators, api):
    def spark(name, role):
        return external_pod(name, labels={"spark-app-selector": "spark-1", "spark-role": role})

    unknown = {"apiVersion": "kubeflow.org/v1", "kind": "MXJob", "metadata": {"name": "mx", "uid": "u"}}
    operators.add(
        external_pod("theirs", spec={"schedulerName": "default-scheduler"}),
        spark("driver", "driver"),
        external_pod("alone", annotations={"pod-group-name": "of-no-crd"}),
        external_pod("mx-0", unknown),
    )
    driver, alone, _ = operators.bound("driver", "alone", "mx-0")
    operators.add(spark("executor", "executor"))
    kube.confirm_deletion(*operators.bound("executor"))
    assert operators.nodes()["theirs"] is None
    assert sorted(each["source"] for each in api.get("jobs/")["results"]) == [
        "MXJob/mx",
        "Pod/alone",
        "Spark/spark-1",
    ]
    assert "Warning" in api.events(operators.job("mx"))
    kube.finish(driver)
    kube.finish(alone, code=3)
    api.reaches(operators.job("spark-1"), "Completed")
    assert api.reaches(operators.job("alone"), "Failed")["exitCode"] == 3
