"""A database with every kind of thing in it, and all that the API says of one."""

import json
import secrets
from datetime import datetime, timedelta

from django.db import transaction
from django.utils import timezone

from batchyard.jobs import lifecycle, store
from batchyard.jobs.models import Pod
from batchyard.jobs.state import Phase
from batchyard.leadership.models import Totals
from batchyard.reports.metering import roll_up
from batchyard.reports.models import Node
from batchyard_jobflow.tasks import advance_due
from tests.support.api import api_for
from tests.support.manifests import (
    GPU,
    cronjob,
    flow,
    job,
    node,
    priority_class,
    queue,
    reservation,
    step,
    task,
    template,
)
from tests.support.teams import pages_of
from tests.support.waiting import eventually

FOREVER = "exec sleep 999"
_LISTS = (
    *("jobs", "flows", "templates", "cronjobs", "queues", "priorityclasses", "nodes"),
    *("users", "groups", "memberships", "tokens", "audit", "webhook-deliveries"),
)
_CHANGED_BY_READING = ("lastLoginAt", "nextScheduleTime")


def fill(control, api):
    """Through the API and the real scheduler, which has stopped by the end. Nothing sends the webhook."""
    control.configure(webhooks=[{"name": "all", "url": "https://hooks.example.com/", "secretEnv": "UNUSED"}])
    control.on_local_nodes(node("n1", gpu=2, labels={"zone": "a"}))
    alice = _make_team(api)
    _run_a_researchers_work(alice)
    _run_jobs(alice)
    _run_flows(alice)
    alice.submit(job("afterwards", queue="team", spec={"after": ["pending"]}))
    api.apply(
        reservation(
            "launch", "2199-01-01T00:00:00Z", "2199-01-02T00:00:00Z", queue="team", resources={GPU: 1}
        )
    )
    running = alice.apply(*(job(name, FOREVER, queue="team") for name in ("cancel", "suspend", "restart")))
    policy = {"policies": [{"event": "TaskCompleted", "action": "CompleteJob"}]}
    completing = alice.submit(
        job("completing", tasks=[task(FOREVER, "first", fields=policy), task(FOREVER)], queue="team")
    )
    for each in (*running, completing):
        alice.reaches(each, "Running")
    eventually(lambda: Node.objects.exists() and Totals.objects.exclude(series={}).exists())
    control.stop()

    for job_id, command in zip(running, ("cancel", "suspend", "restart"), strict=True):
        alice.command(job_id, command)  # with no scheduler, it stays on its way
    _end_first_task(completing)
    Pod.objects.filter(job__name="completed").update(started_at=timezone.now() - timedelta(hours=3))
    roll_up()
    assert {each["phase"] for each in api.get("jobs/")["results"]} == set(Phase)


def answers():
    """By path. It reads as a logged-in admin, since a dump comes with no usable token."""
    browser, found = pages_of("admin"), {}

    def read(path):
        answer = browser.get(f"/api/v1/{path}")
        assert answer.status_code == 200, (path, answer.content)
        found[path] = json.loads(answer.content, object_hook=_lasting)
        return found[path]

    rows = {route: read(f"{route}/?limit=1000")["results"] for route in _LISTS}
    assert all(rows.values()), rows
    for each in read("reservations/")["results"]:  # a database of 0.1.0 has none
        found[f"reservations/{each['name']}/"] = each["spec"]
    del found["reservations/"]  # their status follows the clock
    for route, parts in {"jobs": ("", "pods/", "events/", "why/"), "flows": ("",), "cronjobs": ("",)}.items():
        for each in rows[route]:
            for part in parts:
                read(f"{route}/{each['id']}/{part}")
    day = datetime.fromisoformat(rows["jobs"][0]["submittedAt"]).date()
    assert read(f"usage/?from={day - timedelta(1)}&to={day + timedelta(1)}")["total"]["gpuHours"] > 2
    assert any(each.get("evictions") for path, each in found.items() if path.endswith("why/"))
    return found


def _lasting(fields):
    """A budget's status, which is a list, begins anew with each period."""
    passing = (*_CHANGED_BY_READING, "budget" * isinstance(fields.get("budget"), list))
    return {key: value for key, value in fields.items() if key not in passing}


def _make_team(api):
    budget = {"period": "month", "hours": {GPU: 1000}}
    api.apply(
        queue("org", deserved={GPU: 2}, budget=budget),
        queue("team", parent="org"),
        priority_class("high", 10),
    )
    alice = api_for("alice")
    api.ok("POST", "users/", {"username": "bob", "password": secrets.token_urlsafe(32)}, 201)
    api.ok("POST", "groups/", {"name": "readers"}, 201)
    api.ok("POST", "groups/readers/members/", {"user": "bob"})
    api.ok("POST", "memberships/", {"queue": "org", "group": "readers", "role": "viewer"}, 201)
    api.ok("POST", "memberships/", {"queue": "team", "user": "alice", "role": "submitter"}, 201)
    return alice


def _run_jobs(user):
    user.reaches(evicted := user.submit(job("evicted", FOREVER, queue="team", replicas=2, gpu=1)), "Running")
    urgent = job("completed", queue="team", gpu=1, spec={"priorityClassName": "high"})
    urgent["metadata"] |= {"labels": {"kind": "urgent"}, "annotations": {"note": 'naïve "text"\t\\ 訓練\n'}}
    user.reaches(user.submit(urgent, **{"Idempotency-Key": "K"}), "Completed")
    user.reaches(evicted, "Running")
    user.reaches(user.submit(job("failed", "exit 3", queue="team")), "Failed")
    pending, aborted, terminated = user.apply(
        *(job(name, queue="team", gpu=3) for name in ("pending", "aborted", "terminated"))
    )
    eventually(lambda: "largest node" in user.job(pending)["reason"])
    user.command(aborted, "suspend")
    user.cancel(terminated)


def _run_flows(user):
    *_, schedule, ended, under_way = user.apply(
        template("stage", parameters=[{"name": "size", "default": "1"}], queue="team"),
        cronjob("@yearly", jobTemplate={"spec": job(queue="team")["spec"]}),
        flow(step("a", template="stage"), name="ended", queue="team"),
        flow(step("a"), step("b", "a", script=FOREVER), step("c", "b"), name="under-way", queue="team"),
    )
    user.reaches(user.send("POST", f"cronjobs/{schedule}/trigger/").json["id"], "Completed")
    eventually(
        lambda: (
            not advance_due()
            and user.flow(ended)["finishedAt"]
            and user.flow(under_way)["steps"]["b"]["startedAt"]
        )
    )


def _run_a_researchers_work(user):
    share = job("share", "echo kept > out", queue="team", gpu=0.25, spec={"artifacts": ["out"]})
    user.reaches(user.submit(share), "Completed")
    [sweep] = user.apply(flow(step("main", forEach={"array": "0-2"}), name="sweep", queue="team"))
    eventually(lambda: not advance_due() and user.flow(sweep)["finishedAt"])


@transaction.atomic
def _end_first_task(job_id):
    [before], now = store.load([job_id]).values(), timezone.now()
    after = before.copy()
    first = next(pod for pod in after.members() if pod.task == "first")
    after.change_pod(first, phase="Succeeded", exit_code=0, finished_at=now)
    store.save([(before, lifecycle.step(after, now))])
