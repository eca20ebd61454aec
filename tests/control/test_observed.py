from datetime import UTC, datetime
from uuid import uuid4

import pytest

from batchyard.cluster.observed import observe_pod
from batchyard.controller.binder.operations import Verb, effects_for


def at(second):
    return f"2030-01-01T00:00:{second:02}Z"


def observed(status, installation="ours", **metadata):
    labels = {"batchyard.io/installation": installation, "batchyard.io/job-id": str(uuid4())}
    metadata |= {"namespace": "default", "name": "p", "uid": "u", "labels": labels}
    init = [{"name": "proxy", "restartPolicy": "Always"}, {"name": "prepare", "restartPolicy": "Never"}]
    spec = {"nodeName": "n1", "initContainers": init}
    return observe_pod({"metadata": metadata, "spec": spec, "status": status}, "ours")


def ended(code, second, name="main", **more):
    return {"name": name, "state": {"terminated": {"exitCode": code, "finishedAt": at(second)} | more}}


def ending(code, second):
    return {"phase": "Failed" if code else "Succeeded", "containerStatuses": [ended(code, second)]}


def test_another_installations_pod_is_not_ours():
    assert observed({}, installation="theirs").job is None


def test_a_failure_names_the_first_container_to_fail_and_never_a_sidecar():
    status = {
        "phase": "Failed",
        "initContainerStatuses": [ended(143, 1, "proxy")],
        "containerStatuses": [ended(1, 9, "second"), ended(137, 5, "first", reason="OOMKilled")],
    }
    report = observed(status).report
    assert (report.exit_code, report.reason) == (137, "OOMKilled")
    assert report.message == "container first exited with code 137 (OOMKilled)"


@pytest.mark.parametrize(
    ("status", "interrupted"),
    [
        ({"phase": "Running"}, True),
        (ending(0, 5), False),
        (ending(1, 10), False),
        (ending(143, 10), True),
        (ending(0, 11), True),
    ],
)
def test_a_deleted_pods_outcome_counts_only_if_it_came_before_the_deletion(status, interrupted):
    pod = observed(status, deletionTimestamp=at(40), deletionGracePeriodSeconds=30)
    assert bool(pod.interruption) == interrupted


def disrupted(reason, second):
    condition = {"type": "DisruptionTarget", "status": "True", "reason": reason}
    return {"conditions": [condition | {"lastTransitionTime": at(second)}]}


@pytest.mark.parametrize(
    ("status", "interrupted"),
    [
        (ending(0, 12) | {"observedGeneration": 2}, True),
        (ending(1, 12) | {"observedGeneration": 2}, True),
        (ending(0, 12) | {"observedGeneration": 1}, False),
        (ending(0, 12) | disrupted("EvictionByEvictionAPI", 10), True),
        (ending(143, 10) | disrupted("DeletionByTaintManager", 10), True),
        (ending(1, 5) | disrupted("EvictionByEvictionAPI", 20), False),
        (ending(0, 5) | disrupted("EvictionByEvictionAPI", 20), False),
        (ending(137, 12) | disrupted("DeletionByPodGC", 13), True),
        (ending(1, 12) | disrupted("TerminationByKubelet", 13), True),
        (ending(0, 12) | disrupted("TerminationByKubelet", 10), True),
    ],
)
def test_a_pods_last_state_alone_tells_whether_it_was_interrupted(status, interrupted):
    pod = observed(status, generation=2, deletionTimestamp=at(20), deletionGracePeriodSeconds=0)
    assert bool(pod.interruption) == interrupted


@pytest.mark.parametrize(("reason", "interrupted"), [("TerminationByKubelet", True), ("Unheeded", False)])
def test_an_exit_with_0_after_a_disruption_counts_unless_the_pod_was_really_stopped(reason, interrupted):
    status = ending(0, 12) | disrupted(reason, 10) | {"observedGeneration": 1}
    assert bool(observed(status, generation=1).interruption) == interrupted


def test_a_kubelets_eviction_is_an_interruption_but_an_overrun_limit_is_a_failure():
    evicted = {"phase": "Failed", "reason": "Evicted", "message": "too much storage"}
    condition = {"type": "DisruptionTarget", "status": "True", "reason": "TerminationByKubelet"}
    assert observed(evicted | {"conditions": [condition]}).interruption == "TerminationByKubelet"
    assert (observed(evicted).interruption, observed(evicted).report.message) == (
        "",
        "Evicted: too much storage",
    )


@pytest.mark.parametrize(
    ("grace", "finalizers", "verbs"), [(0, [], [Verb.DELETE]), (30, [], []), (0, ["example.com/theirs"], [])]
)
def test_a_deletion_that_was_cut_off_half_way_is_finished(grace, finalizers, verbs):
    pod = observed(
        ending(0, 5), deletionTimestamp=at(40), deletionGracePeriodSeconds=grace, finalizers=finalizers
    )
    assert [each.verb for each in effects_for(None, {}, {pod.ref: pod}, datetime.now(UTC))] == verbs


def test_an_init_container_that_is_never_restarted_is_no_sidecar():
    status = {"phase": "Failed", "initContainerStatuses": [ended(7, 1, "prepare")]}
    assert observed(status).report.exit_code == 7


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({}, "container main never started"),
        (
            {"lastState": {"terminated": {"exitCode": 137}}},
            "container main was lost, and its exit code with it",
        ),
    ],
)
def test_the_exit_code_that_a_kubelet_makes_up_is_not_reported(more, message):
    state = {"terminated": {"exitCode": 137, "reason": "ContainerStatusUnknown", "finishedAt": None}}
    status = {"phase": "Failed", "containerStatuses": [{"name": "main", "state": state} | more]}
    assert (observed(status).report.exit_code, observed(status).report.message) == (None, message)
    assert observed(status, deletionTimestamp=at(40)).interruption == "it was deleted from outside"
