"""What is made of Volcano's objects, leases and pods, without a cluster."""

from datetime import UTC, datetime, timedelta

import pytest

from batchyard.cluster.interface import PodRef
from batchyard.cluster.observed import ObservedPod, PodStatus
from batchyard.controller.volcano.inheritance import Inheritance, InheritedPod, hold, inherit
from batchyard.controller.volcano.manifests import ACCESS, job_manifest, queue_manifest, was_closed
from batchyard.controller.volcano.presence import signs_of_volcano
from batchyard.core.errors import Invalid
from batchyard.core.ids import new_id
from batchyard.jobs import lifecycle
from batchyard.jobs.state import JobState
from batchyard.manifests.field import Field
from batchyard.manifests.kinds import admit, warnings_of
from tests.support.volcano import as_volcanos, vcjob

NOW = datetime(2030, 1, 1, tzinfo=UTC)
NAMED = {"metadata": {"namespace": "volcano-system", "name": "it"}}
RESTARTS = {"policies": [{"events": ["PodFailed", "PodEvicted"], "action": "RestartJob"}]}


def lease(age, holder="it"):
    renewed_at = (NOW - timedelta(seconds=age)).isoformat()
    return NAMED | {"spec": {"holderIdentity": holder, "leaseDurationSeconds": 15, "renewTime": renewed_at}}


PRESENCE = {
    "a fresh lease": ([lease(5)], [], [], True),
    "a lease that has run out": ([lease(16)], [], [], False),
    "a lease that was given up": ([lease(1, holder="")], [], [], False),
    "a controller without leader election": ([], [NAMED | {"status": {"phase": "Running"}}], [], True),
    "an evicted controller": ([], [NAMED | {"status": {"phase": "Failed"}}], [], False),
    "a lease in another namespace than Volcano's": ([lease(5)], [], ["kube-system"], False),
}


@pytest.mark.parametrize(("leases", "pods", "namespaces", "runs"), PRESENCE.values(), ids=list(PRESENCE))
def test_whether_volcano_runs(leases, pods, namespaces, runs, settings):
    settings.VOLCANO_NAMESPACES = namespaces
    assert any(signs_of_volcano(leases, pods, NOW)) == runs


def pod(replica, phase="Running", is_outdated=False, terminating=False):
    ref, report = PodRef("default", f"job-worker-{replica}"), PodStatus(phase, started_at=NOW)
    observed = ObservedPod(ref, str(replica), "n1", {}, report, terminating=terminating)
    return InheritedPod("worker", replica, is_outdated, observed)


# Volcano's phase and pods, then our phase and the replicas that stay.
LEFT = {
    "running": ("Running", [pod(0), pod(1)], "Running", [0, 1]),
    "ended unseen": ("Running", [pod(0, "Succeeded"), pod(1, "Succeeded")], "Completed", [0, 1]),
    "failed unseen": ("Running", [pod(0), pod(1, "Failed")], "Restarting", []),
    "a failure that Volcano has answered": ("Running", [pod(0), pod(1, "Failed", True)], "Running", [0, 1]),
    "half restarted": ("Restarting", [pod(0, is_outdated=True), pod(1, "Failed", True)], "Pending", []),
    "half scaled down": ("Running", [pod(0), pod(1), pod(2)], "Running", [0, 1]),
    "half aborted": ("Aborting", [pod(0), pod(1, terminating=True)], "Aborting", []),
    "half completed": ("Completing", [pod(0), pod(1, "Succeeded")], "Completing", [1]),
    "half terminated": ("Terminating", [pod(0)], "Terminating", []),
    "finished meanwhile": ("Completed", [], "Terminated", []),
}


@pytest.mark.parametrize(("before", "pods", "after", "staying"), LEFT.values(), ids=list(LEFT))
def test_a_job_goes_on_from_what_volcano_was_doing(before, pods, after, staying):
    spec = admit(Field(vcjob("job", replicas=2, spec=RESTARTS))).manifest["spec"]
    held = lifecycle.step(
        hold(JobState(new_id(), "job", "default", "default", 1, spec, 0, NOW), "", NOW), NOW
    )
    assert not held.wants_pods
    left = Inheritance({"status": {"state": {"phase": before}}}, pods)
    job = lifecycle.step(inherit(held, left, NOW, new_id), NOW)
    assert (job.phase, [each.index for each in job.members()]) == (after, staying)
    assert job.retries == (after == "Restarting")


def test_a_job_keeps_the_claim_that_volcano_made_and_what_its_webhook_adds_is_no_fault():
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    volume = {"mountPath": "/data", "volumeClaimName": "job-pvc-1"}
    added = {"maxRetry": 3, "minAvailable": 1, "topologyPolicy": "none"}
    item = vcjob("job", fields=added, spec={"volumes": [volume | {"volumeClaim": claim}]})
    item["metadata"]["uid"] = "1"
    item["spec"]["tasks"][0]["template"]["metadata"] = {"creationTimestamp": None}
    admitted = admit(Field(job_manifest(item)))
    assert (admitted.manifest["spec"]["volumes"], warnings_of([admitted])) == ([volume], [])


def test_what_volcano_adds_to_a_queue_earns_no_warning_and_does_not_close_it():
    notes = {"volcano.sh/closed-by-parent": "true"}
    item = as_volcanos("Queue", "lab", {"parent": "root", "dequeueStrategy": "traverse"}, annotations=notes)
    assert not was_closed(item | {"status": {"state": "Closed"}})
    admitted = admit(Field(queue_manifest(item)))
    assert "parent" not in admitted.manifest["spec"] and not warnings_of([admitted])


def test_access_that_is_not_json_is_refused_by_name():
    with pytest.raises(Invalid, match=f"{ACCESS}.*must be JSON"):
        queue_manifest(as_volcanos("Queue", "lab", {}, annotations={ACCESS: "namespaces: [a]"}))
