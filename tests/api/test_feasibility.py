"""The check says that a job would start only if submitting it would start it."""

import pytest

from batchyard.accounts.models import AuditEntry
from batchyard.jobs.models import Job
from tests.support.manifests import job, node, queue
from tests.support.waiting import eventually

SECRET = [{"name": "KEY", "valueFrom": {"secretKeyRef": {"name": "keys", "key": "key"}}}]


def check(api, manifest):
    eventually(lambda: api.get("status/")["scheduling"])
    answer = api.ok("POST", "jobs/check/", manifest)
    return answer["outcome"], answer["reason"]


def test_a_check_is_refused_as_the_job_would_be_and_stores_nothing(api):
    api.apply(queue("short", maxWaitingJobs=1), job("taken", queue="short"))
    entries = AuditEntry.objects.count()
    for manifest, status in ((job("taken"), 409), (job("more", queue="short"), 429)):
        checked, submitted = (api.send("POST", path, manifest).refusal for path in ("jobs/check/", "jobs/"))
        assert (checked, checked[0]) == (submitted, status)
    assert api.send("POST", "jobs/check/", job("free")).status == 503  # there is no scheduler to ask
    assert (Job.objects.count(), AuditEntry.objects.count()) == (1, entries)


def test_a_job_that_the_local_back_end_cannot_run_is_said_to_fail_and_does(control, api):
    control.on_local_nodes(node("n1"))
    api.allow(secrets=["keys"])
    causes = {
        "needs a command": job("a", command=None),
        "uses secretKeyRef": job("b", env=SECRET),
        "has no program no-such-program": job("c", command=["no-such-program"]),
    }
    for cause, manifest in causes.items():
        outcome, reason = check(api, manifest)
        assert (outcome, cause in reason) == ("Fails", True)
        api.reaches(api.submit(manifest), "Failed")
    assert check(api, job()) == ("Starts", "")


def test_applying_a_job_that_the_local_back_end_cannot_run_gives_a_warning(api):
    [warning] = api.ok("POST", "apply/?dryRun", job(command=None))["warnings"]
    assert "containers[0]: needs a command" in warning


@pytest.mark.apiserver
def test_the_clusters_own_refusal_is_foreseen(kube, control, api):
    kube.add_nodes(node("n1"))
    control.on_cluster(kube.config)
    outcome, reason = check(api, job(pod={"dnsPolicy": "Sometimes"}))
    assert (outcome, "dnsPolicy" in reason) == ("Fails", True)
    outcome, reason = check(api, job(pod={"runtimeClassName": "missing"}))
    assert (outcome, "not found" in reason) == ("Waits", True)
    assert check(api, job(command=["only-in-the-image"])) == ("Starts", "")
