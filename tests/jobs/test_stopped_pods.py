from datetime import timedelta
from importlib import import_module
from types import SimpleNamespace

import pytest
from django.apps import apps

from batchyard.core.ids import new_id
from batchyard.jobs.lifecycle import commands
from batchyard.jobs.models import Pod
from batchyard_client.wording import pod_counts, pod_state
from tests.jobs.stepping import NOW, placed, seeing, step
from tests.support import manifests
from tests.support.flows import end_job


def states(job):
    return [
        (pod_state(pod.phase, pod.fate, pod.stop_cause, pod.gone), pod.stop_cause)
        for pod in job.pods.values()
    ]


@pytest.mark.parametrize("code", [0, 143])
@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (commands.suspend, "suspended by ann"),
        (commands.cancel, "cancelled by ann"),
        (commands.restart, "restarted by ann"),
    ],
)
def test_a_pod_that_a_command_stops_has_neither_failed_nor_succeeded(command, cause, code):
    job = step(command(seeing(placed(replicas=2, minimum=1), 3, "Running"), "ann", NOW))
    assert states(job) == [("Failed", ""), ("Stopping", cause)]
    assert states(seeing(job, {}, code)) == [("Failed", ""), ("Stopped", cause)]


@pytest.mark.parametrize(
    ("spec", "counts"),
    [
        ({"policies": [{"event": "PodFailed", "action": "RestartJob"}]}, "0 of 2"),
        ({"plugins": {"pytorch": []}}, "1 failed of 2"),
    ],
)
def test_the_mates_of_a_failed_pod_name_it(spec, counts):
    job = seeing(seeing(placed(replicas=2, spec=spec), 3, "Running"), {}, 143)
    assert states(job) == [("Failed", ""), ("Stopped", "pod worker-0 failed")]
    assert pod_counts(job.counts) == counts


def test_an_evicted_pod_is_stopped_and_a_lost_one_is_lost():
    job = seeing(placed(replicas=2), {"phase": "Running", "eviction": new_id()}, "Running")
    job = seeing(job, 143, {"fate": "Lost"})
    assert states(job) == [("Stopped", "evicted by the scheduler"), ("Lost", "")]


def test_stored_pods_get_their_cause_and_the_commands_show_it(api, cli):
    end_job(api.submit(manifests.job(replicas=3)), code=1)
    Pod.objects.update(dismissal="Restarted", dismissed_at=NOW, finished_at=NOW - timedelta(seconds=0.5))
    Pod.objects.filter(index=1).update(exit_code=143)
    Pod.objects.filter(index=2).update(finished_at=NOW + timedelta(seconds=30), exit_code=137)
    import_module("batchyard.jobs.migrations.0011_stop_causes").fill_causes(apps, None)
    api.command(api.submit(manifests.job("paused")), "suspend")

    pods = [line.split() for line in cli("describe job").splitlines() if line.startswith("worker")]
    assert [each[3] for each in pods] == ["Failed", "Stopped", "Stopped"]
    assert " ".join(pods[1]).endswith("the job was restarted")
    [_, listed] = cli("get jobs --phase Suspended").splitlines()
    assert listed.split()[:6] == ["paused", "default", "Suspended", "0", "of", "1"]


def test_a_followed_flows_log_goes_on_when_its_job_is_resumed(api, desk, cli, monkeypatch):
    job_id = desk.start(manifests.flow(manifests.step("a"))).job("a").id
    api.command(job_id, "suspend")

    def resume_and_finish(seconds):
        api.command(job_id, "resume")
        desk.finish("a")

    monkeypatch.setattr("batchyard_client.flow_jobs.time", SimpleNamespace(sleep=resume_and_finish))
    assert cli("logs flow/flow -f").count("== flow-a") == 2
