"""What is read from owners, PodGroups and pods."""

import pytest

from batchyard.cluster.kinds import JOB_SETS, JOBS, KAI_GROUPS, RAY_CLUSTERS, VOLCANO_GROUPS
from batchyard.controller.adoption.external_pods import read_external_pod
from batchyard.controller.adoption.pod_grouper import read_workload
from tests.support.operators import external_pod

PYTORCH, MPI = "kubeflow.org/v1/pytorchjobs", "kubeflow.org/v2beta1/mpijobs"
TORCH = {"pytorchReplicaSpecs": {"Master": {}, "Worker": {"replicas": 7}}}
LAUNCHED = {"mpiReplicaSpecs": {"Launcher": {}, "Worker": {"replicas": 4}}}
RAY = {"workerGroupSpecs": [{"groupName": "g", "replicas": 5, "minReplicas": 2}]}
STAGES = [{"name": "fetch"}, {"name": "train", "template": {"spec": {"parallelism": 4}}}]


def read(kind, spec, status=None, **metadata):
    return read_workload(kind, {"metadata": {"uid": "u"} | metadata, "spec": spec, "status": status})


@pytest.mark.parametrize(
    ("kind", "spec", "minimum", "later"),
    [
        (PYTORCH, TORCH, 8, {}),
        (PYTORCH, TORCH | {"elasticPolicy": {"minReplicas": 2}}, 3, {}),
        (PYTORCH, TORCH | {"runPolicy": {"schedulingPolicy": {"minAvailable": 5}}}, 5, {}),
        (MPI, LAUNCHED | {"launcherCreationPolicy": "WaitForWorkersReady"}, 4, {"launcher": 1}),
        (RAY_CLUSTERS, RAY, 6, {}),
        (RAY_CLUSTERS, RAY | {"enableInTreeAutoscaling": True}, 3, {}),
        (JOB_SETS, {"replicatedJobs": STAGES}, 5, {}),
        (JOB_SETS, {"replicatedJobs": [STAGES[0], STAGES[1] | {"dependsOn": [{}]}]}, 1, {"train": 4}),
    ],
)
def test_the_gang_is_what_an_owner_makes_at_once(kind, spec, minimum, later):
    workload = read(kind, spec)
    assert (workload.minimum, workload.later_roles, workload.problem) == (minimum, later, "")


def test_a_jobs_pods_that_will_not_be_replaced_are_settled():
    status = {"succeeded": 1, "uncountedTerminatedPods": {"succeeded": ["u"]}, "failedIndexes": "1,3-5"}
    assert read(JOBS, {"parallelism": 8, "completions": 9}, status).settled == {"": 6}
    assert read(JOBS, {"parallelism": 8}, {"succeeded": 1}).settled == {"": 8}


def test_an_annotation_lowers_the_minimum():
    assert read(JOBS, {"parallelism": 8}, annotations={"batchyard.io/min-available": "1"}).minimum == 1
    problem = read(JOBS, {}, annotations={"batchyard.io/min-available": "many"}).problem
    assert "min-available" in problem and "must be a whole number" in problem


def test_a_group_that_cannot_be_followed_says_why():
    assert read(VOLCANO_GROUPS, {"minMember": "two"}).problem.startswith("spec.minMember: must be")
    parent = {"name": "all", "topologyConstraint": {"requiredTopologyLevel": "rack"}}
    problem = read(KAI_GROUPS, {"subGroups": [parent, {"name": "a", "parent": "all"}]}).problem
    assert problem.startswith("spec.subGroups[0].topologyConstraint")


def test_pods_are_of_one_shape_unless_their_placement_could_differ():
    index = "batch.kubernetes.io/job-completion-index"

    def shapes(spec):
        pods = (external_pod(f"p{n}", labels={index: str(n)}, spec=spec, script=f"run {n}") for n in range(2))
        return len({read_external_pod(pod).digest for pod in pods})

    assert shapes({"volumes": [{"name": "token", "projected": {}}]}) == 1
    assert shapes({"volumes": [{"name": "scratch", "ephemeral": {}}]}) == 2
    assert shapes({"topologySpreadConstraints": [{"matchLabelKeys": [index]}]}) == 2


@pytest.mark.parametrize(
    "keys",
    [
        [
            "ray.io/worker-group-replica-index",
            "ray.io/worker-group-replica-name",
            "ray.io/replica-host-index",
        ],
        ["leaderworkerset.sigs.k8s.io/worker-index", "statefulset.kubernetes.io/pod-name"],
        ["jobset.sigs.k8s.io/job-key", "jobset.sigs.k8s.io/job-index", "job-name", "controller-uid"],
    ],
)
def test_an_operators_index_labels_make_no_further_task(keys):
    pods = [read_external_pod(external_pod(f"p{n}", labels=dict.fromkeys(keys, str(n)))) for n in range(2)]
    assert pods[0].digest == pods[1].digest
    assert list(pods[0].task["template"]["metadata"]["labels"]) == keys
