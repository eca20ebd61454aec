"""What a pod takes from its job."""

from functools import partial

import pytest

from batchyard.jobs.access import cluster_priority_class
from batchyard.jobs.pods.manifest import Target, pod_manifest
from batchyard.jobs.store import load
from batchyard.queues.policy import current_policy
from tests.support.manifests import job, priority_class

CLUSTER_CLASSES = {"low": 10, "usual": 50, "high": 1000}


def pod_of(api, manifest):
    [state] = load([api.submit(manifest)], lock=False).values()
    target = Target(
        "it",
        False,
        {"default": "uid-1"},
        partial(cluster_priority_class, current_policy(), values=CLUSTER_CLASSES),
    )
    return pod_manifest(target, state, "worker", 0, 1, "n1")


def test_a_pod_has_the_labels_that_its_template_could_have_set_and_cannot_name_another_owner(alice):
    manifest = job()
    manifest["metadata"]["labels"] = {
        "project": "llama",
        "stage": "of-the-job",
        "example.com/cost": "7",
        "batchyard.io/job-id": "anothers",
        "batchyard.io/anything": "reserved",
        "volcano.sh/job-name": "anothers",
        "app.kubernetes.io/name": "web",
        "kueue.x-k8s.io/queue-name": "theirs",
    }
    manifest["spec"]["tasks"][0]["template"]["metadata"] = {
        "labels": {"stage": "of-the-pod"},
        "annotations": {"batchyard.io/owner": "bob", "karpenter.sh/do-not-disrupt": "false"},
    }
    metadata = pod_of(alice, manifest)["metadata"]
    ours = {
        f"batchyard.io/{key}"
        for key in ("installation", "job-id", "job", "queue", "task", "index", "attempt")
    }
    others = {key: value for key, value in metadata["labels"].items() if key not in ours}
    assert others == {"project": "llama", "stage": "of-the-pod", "example.com/cost": "7"}
    assert metadata["labels"]["batchyard.io/job-id"] != "anothers"
    assert metadata["annotations"] == {
        "batchyard.io/owner": "alice",
        "karpenter.sh/do-not-disrupt": "false",
        "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
    }


@pytest.mark.parametrize(
    ("access", "named", "pod", "expected"),
    [
        ({}, "high", {}, "high"),
        ({}, None, {}, "usual"),
        ({}, "only-ours", {}, None),
        ({}, "high", {"priorityClassName": "low"}, "low"),
        ({}, "high", {"priority": 0}, None),
        ({"maxPriority": 1000}, "high", {}, "high"),
        ({"maxPriority": 999}, "high", {}, None),
    ],
)
def test_a_jobs_class_reaches_its_pods_if_the_queue_allows_the_clusters_value(
    api, access, named, pod, expected
):
    api.apply(
        priority_class("low", 1),
        priority_class("usual", 2, globalDefault=True),
        priority_class("high", 3),
        priority_class("only-ours", 4),
    )
    api.allow(**access)
    spec = pod_of(api, job(spec={"priorityClassName": named}, pod=pod))["spec"]
    assert spec.get("priorityClassName") == expected
