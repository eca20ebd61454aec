"""A reason or an eviction names a job or a queue only to those who may see it."""

from importlib import import_module
from pathlib import Path
from uuid import uuid4

import pytest
from django.db import connection
from django.db.migrations.loader import MigrationLoader
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from batchyard.jobs import migrations
from batchyard.jobs.models import Diagnosis, Eviction, Job, JobEvent
from tests.support.api import api_for
from tests.support.flows import Desk
from tests.support.manifests import GPU, flow, job, node, priority_class, queue, step
from tests.support.operators import Operators, external_pod
from tests.support.teams import give_role, pages_of
from tests.support.waiting import eventually

FOREVER = "trap 'exit 0' TERM; sleep 999 & wait"
OTHER = "a job of another team"


def answers(api, username, job_id, *more):
    """Everything that the API and the pages say of the job, by address."""
    routes = ["jobs/", *(f"jobs/{job_id}/{part}" for part in ("", "why/", "events/", "pods/")), *more]
    pages = ["/", "/jobs/", "/queues/default/", f"/jobs/{job_id}/", f"/jobs/{job_id}/?tab=events"]
    client = pages_of(username)
    found = {route: str(api.get(route)) for route in routes}
    return found | {page: client.get(page, follow=True).text for page in pages}


def saying(words, texts):
    return {address for address, text in texts.items() if words in text}


def test_the_reasons_and_evictions_of_a_live_scheduler(control, api, alice, bob):
    control.configure(reserveAfter=0)
    control.on_local_nodes(node("n1", gpu=2))
    api.apply(queue("secret-queue", deserved={GPU: 1}))
    victim = alice.submit(job("victim", FOREVER, gpu=2))
    api.reaches(victim, "Running")
    claimant = api.submit(job("secret-claimant", FOREVER, queue="secret-queue", gpu=1))
    api.reaches(claimant, "Running")
    api.cancel(victim)
    gang = bob.submit(job("secret-gang", FOREVER, gpu=1, replicas=2))
    api.apply(queue("secret-queue", weight=0, reclaimable=False))
    eventually(lambda: api.job(gang)["reason"], lambda reason: "space is held" in reason)
    small = alice.submit(job("small", gpu=1))
    assert f"held for {OTHER}" in alice.waits(small, "NoNodeFits")
    flow_id = Desk(alice).start(flow(step("one", job=job(gpu=1)["spec"]))).id
    eventually(lambda: "held for" in alice.flow(flow_id)["steps"]["one"]["message"])

    waiting, evicted = answers(alice, "alice", small, f"flows/{flow_id}/"), answers(alice, "alice", victim)
    waiting["check"] = str(alice.ok("POST", "jobs/check/", job(gpu=1)))
    waiting["flow page"] = pages_of("alice").get(f"/flows/{flow_id}/").text
    for word in ("secret", "\x02", "\\x02", claimant, gang):
        assert saying(word, waiting) | saying(word, evicted) == set()
    assert saying(OTHER, waiting) == waiting.keys() - {f"jobs/{small}/events/", f"jobs/{small}/pods/"}
    assert alice.get(f"jobs/{small}/why/")["ahead"] == [OTHER]
    [eviction] = alice.get(f"jobs/{victim}/why/")["evictions"]
    assert eviction["forJob"] is None
    assert eviction["message"].startswith(f"reclaimed for {OTHER}: queue default held 2 {GPU}")
    assert "another team's queue is not reclaimable" in bob.job(gang)["reason"]

    give_role("alice", "viewer", "default")
    give_role("alice", "viewer", "secret-queue")
    waiting, evicted = answers(alice, "alice", small, f"flows/{flow_id}/"), answers(alice, "alice", victim)
    assert saying(OTHER, waiting) | saying(OTHER, evicted) == set()
    assert "held for job secret-gang" in alice.ok("POST", "jobs/check/", job(gpu=1))["reason"]
    assert alice.get(f"jobs/{small}/why/")["ahead"] == ["secret-gang"]
    assert alice.get(f"jobs/{victim}/why/")["evictions"][0]["forJob"]["id"] == claimant
    assert f"jobs/{victim}/events/" in saying("for job secret-claimant of queue secret-queue", evicted)


@pytest.mark.apiserver
def test_a_pods_condition_and_events_name_no_job_of_another_team(kube, control, api):
    kube.add_nodes(node("n1", gpu=1))
    control.on_cluster(kube.config)
    theirs = api.submit(job("secret-job", gpu=1, spec={"preemptible": False}))
    kube.run(*kube.await_pods(theirs, 1))
    api.apply(priority_class("up", 1))
    api.allow(maxPriority=1)
    operators = Operators(kube, api)
    [pod] = operators.add(external_pod("guest", labels={"priorityClassName": "up"}, gpu=1))
    assert operators.told("guest", "Unschedulable").endswith(f"{OTHER} is not preemptible")
    eventually(lambda: operators.events(pod))
    events = kube.call("GET", "/api/v1/namespaces/default/events?fieldSelector=involvedObject.name%3Dguest")
    assert "secret" not in str(events)
    assert api.job(operators.job("guest"))["reason"].endswith("job secret-job is not preemptible")


def migrate_old_messages():
    [file] = Path(migrations.__file__).parent.glob("*_mentions.py")
    apps = MigrationLoader(None).project_state(("jobs", file.stem)).apps
    for operation in import_module(f"{migrations.__name__}.{file.stem}").Migration.operations:
        operation.code(apps, None)


@pytest.mark.parametrize(
    ("message", "redacted"),
    [
        ("1 is held for job secret, 1 lacks free cpu", f"1 is held for {OTHER}, 1 lacks free cpu"),
        ("no eviction is possible: job secret is system-critical", f"{OTHER} is system-critical"),
        ("no eviction is possible: the cluster refused to evict a pod of job secret", f"a pod of {OTHER}"),
        ("no eviction is possible: PodDisruptionBudget secret protects job secret", f"protects {OTHER}"),
        ("no eviction is possible: queue secret is not reclaimable", "team's queue is not reclaimable"),
        ("queue default would be further above its share than queue secret", "than another team's queue"),
    ],
)
def test_a_reason_from_before_redaction_is_redacted(api, alice, message, redacted):
    api.apply(queue("secret"), job("secret", queue="secret"))
    job_id = alice.submit(job())
    Job.objects.filter(id=job_id).update(
        diagnosis=Diagnosis.objects.create(id="v", code="X", message=message)
    )
    migrate_old_messages()
    assert alice.job(job_id)["reason"].endswith(redacted)
    assert "secret" not in alice.job(job_id)["reason"]
    give_role("alice", "viewer", "secret")
    assert alice.job(job_id)["reason"] == api.job(job_id)["reason"] == message


@pytest.mark.parametrize("is_purged", [False, True])
def test_an_eviction_from_before_redaction_is_redacted(api, alice, is_purged):
    api.apply(queue("secret"))
    claimant = str(uuid4()) if is_purged else api.submit(job("secret", queue="secret"))
    job_id, now = alice.submit(job()), timezone.now()
    message = "reclaimed for job secret of queue secret: queue default held 8 cpu, and deserves 0"
    common = {"job_id": job_id, "at": now}
    Eviction.objects.create(
        id=uuid4(), cause="Reclaimed", for_job=claimant, for_name="secret", message=message, **common
    )
    JobEvent.objects.create(type="Reclaimed", message=f"pod worker-0: {message}", **common)
    migrate_old_messages()
    assert saying("secret", answers(alice, "alice", job_id)) == set()
    give_role("alice", "viewer", "secret")
    [eviction] = alice.get(f"jobs/{job_id}/why/")["evictions"]
    assert (eviction["message"], eviction["forJob"]["id"]) == (message, claimant)
    assert alice.get(f"jobs/{job_id}/events/")["results"][-1]["message"] == f"pod worker-0: {message}"
    if is_purged:  # a new queue of the same name gives no sight of the old one's jobs
        api.ok("DELETE", "queues/secret/", status=204)
        api.apply(queue("secret"))
        give_role("alice", "viewer", "secret")
        assert "secret" not in str(alice.get(f"jobs/{job_id}/why/"))


def test_redaction_costs_a_list_no_query(api):
    def queries():
        with CaptureQueriesContext(connection) as captured:
            reader.get("jobs/")
            client.get("/jobs/")
        return len(captured)

    reader, client = api_for("reader"), pages_of("reader")
    api.submit(job("secret"))
    reader.apply(*(job(f"job{number}") for number in range(5)))
    queries()
    before = queries()
    Job.objects.update(
        diagnosis=Diagnosis.objects.create(id="v", code="X", message="1 is held for job secret")
    )
    migrate_old_messages()
    assert queries() == before
    assert reader.get("jobs/")["results"][0]["reason"] == f"1 is held for {OTHER}"
