from datetime import timedelta

import pytest
from django.utils import timezone

from batchyard.accounts.models import AuditEntry
from batchyard.metrics.exposition import as_text
from batchyard.reports.models import Avoidance
from tests.support.manifests import job, node
from tests.support.waiting import eventually

NODE = {"env": [{"name": "NODE", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}]}
FAILS_ON_BAD = "test $NODE != bad"


@pytest.fixture
def cluster(control):
    """Packing fills the smaller node first."""
    return control.on_local_nodes(node("bad", gpu=1), node("good", gpu=8))


def run(user, name, script=FAILS_ON_BAD, phase="Failed", **fields):
    key = user.submit(job(name, script, gpu=1, **NODE, **fields))
    user.reaches(key, phase)
    return [pod["node"] for pod in user.pods(key)]


def avoided(user):
    return eventually(lambda: user.send("GET", "nodes/bad/").json, lambda found: "avoided" in found)[
        "avoided"
    ]


def test_a_retry_goes_to_a_node_on_which_the_job_has_not_failed(cluster, api):
    policies = {"policies": [{"event": "PodFailed", "action": "RestartJob"}]}
    assert sorted(run(api, "train", phase="Completed", spec=policies)) == ["bad", "good"]


def test_a_node_is_avoided_for_the_user_whose_jobs_fail_there(cluster, api, alice, bob, cli):
    run(alice, "proof", phase="Completed", pod={"nodeSelector": {"kubernetes.io/hostname": "good"}})
    assert [run(alice, f"a{number}") for number in range(5)] == [["bad"]] * 5
    [entry] = eventually(lambda: avoided(api))
    assert entry["reason"].startswith("5 jobs of alice in a row failed here")
    assert (avoided(alice), avoided(bob)) == ([entry], [])
    assert b'batchyard_node_avoided_users{node="bad"} 1.0' in as_text()
    cluster.restart()
    assert (run(alice, "next", phase="Completed"), run(bob, "other")) == (["good"], ["bad"])

    Avoidance.objects.update(until=timezone.now())
    cluster.idle()
    assert run(alice, "trial") == ["bad"]
    again = eventually(lambda: Avoidance.objects.filter(times=2).first())
    assert again.until - again.since == timedelta(minutes=20)

    assert "Ready, avoided" in cli("get nodes")
    assert cli("clear-node bad").strip() == "bad cleared"
    cluster.idle()
    assert (avoided(api), run(alice, "after")) == ([], ["bad"])
    assert AuditEntry.objects.filter(action="clear", name="bad").count() == 1


def test_a_broken_command_marks_no_node(cluster, api):
    run(api, "proof", "exit 0", "Completed", pod={"nodeSelector": {"kubernetes.io/hostname": "good"}})
    assert [run(api, f"a{number}", "exit 1") for number in range(6)] == [["bad"]] * 6
    cluster.idle()
    assert avoided(api) == []
