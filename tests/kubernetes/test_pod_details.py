"""What kubectl and autoscalers see of a job's pods."""

import pytest

from tests.support import chart
from tests.support.kube import path_of
from tests.support.manifests import GPU, OPEN, job, node, priority_class, queue
from tests.support.waiting import eventually

pytestmark = pytest.mark.apiserver

CLASSES = "/apis/scheduling.k8s.io/v1/priorityclasses"


def describe(pod):
    return " ".join(chart.run("kubectl", "describe", "pod", pod["metadata"]["name"]).stdout.split())


def test_describe_shows_the_owner_labels_priority_and_why_a_pod_was_evicted(kube, control, api, alice, bob):
    kube.add_nodes(node("n1", gpu=8))
    kube.create(CLASSES, {"metadata": {"name": "low"}, "value": 77})
    control.on_cluster(kube.config)
    api.apply(priority_class("low", 1), queue("secretive", deserved={GPU: 8}, access=OPEN))
    manifest = job(gpu=8, spec={"priorityClassName": "low"})
    manifest["metadata"]["labels"] = {"project": "llama"}
    kube.run(*(pods := kube.await_pods(job_id := alice.submit(manifest), 1)))
    alice.reaches(job_id, "Running")

    bob.submit(job("confidential", gpu=8, queue="secretive"))
    shown = eventually(lambda: describe(pods[0]), lambda text: "Reclaimed" in text)
    for words in (
        "Priority: 77 Priority Class Name: low",
        "project=llama",
        "batchyard.io/owner: alice",
        "karpenter.sh/do-not-disrupt: true",
        "cluster-autoscaler.kubernetes.io/safe-to-evict: false",
        "Controlled By: Namespace/default",
        "Evicted by Batchyard: reclaimed for a job of another team: queue default held 8",
    ):
        assert words in shown
    assert "confidential" not in shown and "secretive" not in shown


def test_a_pod_from_before_an_upgrade_gets_a_controller_and_a_missing_class_stops_nothing(kube, control, api):
    kube.add_nodes(node("n1"))
    control.on_cluster(kube.config)
    api.apply(priority_class("only-ours", 1))
    [pod] = kube.await_pods(job_id := api.submit(job(spec={"priorityClassName": "only-ours"})), 1)
    assert "priorityClassName" not in pod["spec"]
    kube.run(pod)
    api.reaches(job_id, "Running")
    control.stop()
    kube.call("PATCH", path_of(pod), {"metadata": {"ownerReferences": None, "annotations": None}})
    control.start()
    metadata = eventually(
        lambda: kube.call("GET", path_of(pod))["metadata"], lambda it: "ownerReferences" in it
    )
    for key in ("uid", "ownerReferences", "annotations"):
        assert metadata[key] == pod["metadata"][key]
