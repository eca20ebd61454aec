"""An adopted job is Completed only if enough of its pods succeeded, or its operator says so."""

import pytest

from batchyard.controller.adoption import ending
from tests.support.manifests import node
from tests.support.operators import VOLCANO, Operators, external_pod, path_for
from tests.support.waiting import eventually

pytestmark = pytest.mark.apiserver

KUBEFLOW = "kubeflow.org/v2beta1"


def test_a_group_with_one_pod_succeeded_and_two_deleted(kube, control, api, monkeypatch):
    monkeypatch.setattr(ending, "QUIET_SECONDS", 0)
    kube.add_nodes(node("n1"))
    operators = Operators(kube, api)
    operators.install((VOLCANO, "PodGroup"), (KUBEFLOW, "MPIJob"))
    owner = operators.make(KUBEFLOW, "MPIJob", "launched", {})
    groups = {"cut": (3, None), "enough": (1, None), "launched": (3, owner)}
    for name, (minimum, made_by) in groups.items():
        operators.make(VOLCANO, "PodGroup", name, {"minMember": minimum}, made_by)
        operators.add(
            *(external_pod(name + each, annotations={"scheduling.k8s.io/group-name": name}) for each in "abc")
        )
    control.on_cluster(kube.config)
    pods = {name: operators.bound(*(name + each for each in "abc")) for name in groups}
    ids = {name: operators.job(name) for name in groups}

    status = {"conditions": [{"type": "Succeeded", "status": "True"}]}
    kube.call("PATCH", f"{path_for(KUBEFLOW, 'MPIJob')}/launched", {"status": status})
    kube.call("DELETE", f"{path_for(VOLCANO, 'PodGroup')}/launched")
    control.restart()
    for first, *rest in pods.values():
        kube.finish(first)
        kube.confirm_deletion(*rest)
    jobs = eventually(
        lambda: [api.job(each) for each in ids.values()],
        lambda jobs: all(each["finishedAt"] for each in jobs),
    )
    assert [(each["phase"], each["exitCode"], each["message"]) for each in jobs] == [
        ("Terminated", None, "1 of the 3 pods that it needs succeeded, and the rest were removed"),
        ("Completed", 0, "1 of its pods succeeded"),
        ("Completed", 0, "its MPIJob has completed"),
    ]
