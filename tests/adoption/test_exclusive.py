"""A JobSet with exclusive placement, on a real API server. The test plays its controllers and its webhook."""

from datetime import timedelta

import pytest

from batchyard.controller.adoption import exclusive
from tests.support.manifests import job, node
from tests.support.operators import Operators, external_pod

pytestmark = pytest.mark.apiserver
JOB_SET, KEY, RACK = "jobset.x-k8s.io/v1alpha2", "jobset.sigs.k8s.io/job-key", "example.com/rack"


def pod_of(child, index, spec):
    name = child["metadata"]["name"]
    labels = {KEY: name, "jobset.sigs.k8s.io/replicatedjob-name": "train"}
    annotations = {
        "alpha.jobset.sigs.k8s.io/exclusive-topology": RACK,
        "batch.kubernetes.io/job-completion-index": str(index),
    }
    return external_pod(f"{name}-{index}", child, labels, annotations, spec, gpu=4)


def leader_of(child):
    def required(*expressions):
        term = {"labelSelector": {"matchExpressions": expressions}, "topologyKey": RACK}
        return {"requiredDuringSchedulingIgnoredDuringExecution": [term | {"namespaceSelector": {}}]}

    own = {"key": KEY, "values": [child["metadata"]["name"]]}
    affinity = {
        "podAffinity": required(own | {"operator": "In"}),
        "podAntiAffinity": required({"key": KEY, "operator": "Exists"}, own | {"operator": "NotIn"}),
    }
    return pod_of(child, 0, {"affinity": affinity})


def add_nodes(kube, *names):
    kube.add_nodes(*(node(name, gpu=4, labels={RACK: name[0]}) for name in names))


@pytest.fixture
def operators(kube, control, api):
    operators = Operators(kube, api)
    operators.install((JOB_SET, "JobSet"))
    add_nodes(kube, "a1", "b1", "b2", "c1")
    control.on_cluster(kube.config)
    return operators


def children_of_job_set(operators, replicas):
    replicated = [{"name": "train", "replicas": replicas, "template": {"spec": {"parallelism": 2}}}]
    job_set = operators.make(JOB_SET, "JobSet", "set", {"replicatedJobs": replicated})
    return [operators.batch_job(f"set-{n}", job_set, parallelism=2) for n in range(replicas)]


def test_leaders_are_bound_where_their_followers_have_room_which_is_kept(kube, control, api, operators):
    children = children_of_job_set(operators, 2)
    operators.add(*map(leader_of, children))
    job_id = operators.job("set")
    assert "room for 3 of the 4 pods" in api.waits(job_id, "GangDoesNotFit")
    assert not any(operators.nodes().values())

    add_nodes(kube, "c2")
    racks = [pod["spec"]["nodeName"][0] for pod in operators.bound("set-0-0", "set-1-0")]
    assert sorted(racks) == ["b", "c"]
    control.restart()
    api.waits(api.submit(job(replicas=2, gpu=4)), "GangDoesNotFit")

    for child, rack in zip(children, racks, strict=True):
        operators.add(pod_of(child, 1, {"nodeSelector": {RACK: rack}}))
    operators.bound("set-0-1", "set-1-1")
    assert sorted(operators.nodes().values()) == ["b1", "b2", "c1", "c2"]
    kube.run(*kube.pods())
    api.reaches(job_id, "Running")


def test_room_is_not_kept_for_followers_that_never_come(kube, api, operators, monkeypatch):
    monkeypatch.setattr(exclusive, "_ROOM_KEPT", timedelta(seconds=0.5))
    operators.add(*map(leader_of, children_of_job_set(operators, 1)))
    operators.bound("set-0-0")
    kube.await_pods(api.submit(job(replicas=3, gpu=4)), 3)
