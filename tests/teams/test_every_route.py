import json
from copy import deepcopy
from pathlib import Path
from typing import NamedTuple

import pytest
from django.contrib.auth.hashers import make_password
from django.contrib.auth.models import Group
from django.db import transaction
from django.test import Client
from django.urls import get_resolver, resolve

from batchyard.accounts.models import AuditEntry, Token, User, UserSecret
from batchyard.accounts.services import issue_token
from batchyard.api.streams import Stream
from batchyard.controller.publishers.nodes import NodeSync
from batchyard.jobs.models import Job, JobEvent, Pod
from batchyard.leadership import lease
from batchyard.leadership.models import Lease
from batchyard.queues.models import Membership
from batchyard.reports.metering import roll_up
from batchyard_jobflow.models import Flow, Step
from batchyard_jobflow.tasks import advance_due
from batchyard_scheduler.model.node import Node
from batchyard_scheduler.scheduler import Scheduler
from tests.support.flows import end_job
from tests.support.manifests import (
    GPU,
    cronjob,
    flow,
    job,
    priority_class,
    queue,
    reservation,
    step,
    template,
)
from tests.support.teams import give_role, pages_of

STANDINGS = ("anonymous", "outsider", "viewer", "submitter", "lead", "admin")
MARKUP = "<script>alert('x')</script>"
PASSWORD = "a long enough phrase"
TEXT = {"name": "text", "default": MARKUP, "description": MARKUP}
BODIES = {
    "job": job("new", queue="team"),
    "yaml": {"manifests": json.dumps(job("new", queue="team"))},
    "queue": queue("team", parent="org", weight=2),
    "new-queue": queue("new", parent="org"),
    "reservation": reservation("launch", 1, 3, queue="team", resources={GPU: 1}),
    "new-reservation": reservation("new", queue="team", resources={GPU: 1}),
    "class": priority_class("high", 2),
    "new-class": priority_class("new", 2),
    "flow": flow(step("a"), name="new", queue="team"),
    "template": template("secret-template", queue="team"),
    "new-template": template("new", queue="team"),
    "new-cronjob": cronjob("@daily", "new", jobTemplate={"spec": job(queue="team")["spec"]}),
    "password": {"current": PASSWORD, "password": PASSWORD[::-1], "again": PASSWORD[::-1]},
    "cronjob": cronjob("@daily", "secret-cron", jobTemplate={"spec": job(queue="team")["spec"]}),
}


class Route(NamedTuple):
    method: str
    least: str
    path: str
    body: dict
    status: int  # for those who may use it


def table():
    for line in Path(__file__).with_name("routes.txt").read_text().splitlines():
        if line and not line.startswith("#"):
            methods, least, path, *body = line.split(maxsplit=3)
            sent = (BODIES.get(body[0]) or json.loads(body[0])) if body else {}
            for method, _, status in (each.partition(":") for each in methods.split(",")):
                yield Route(method, least, path, sent, int(status or usual_status(method, path)))


def usual_status(method, path):
    if path.startswith("/api/"):
        return 204 if method == "DELETE" else 200
    return 302 if method == "POST" else 200


def views(patterns):
    for each in patterns:
        yield from views(each.url_patterns) if hasattr(each, "url_patterns") else [each.callback]


@pytest.fixture
def ids(team):
    """Names with `secret` are not for outsiders, and markup stands wherever a user can put text."""
    team.admin.apply(
        priority_class("high", 1, description=MARKUP), reservation("launch", queue="team", resources={GPU: 1})
    )
    marked = job("secret-job", MARKUP, queue="team", replicas=3, minimum=1)
    marked["metadata"]["annotations"] = {"note": MARKUP}
    work = team.submitter.apply(
        marked,
        job("secret-failure", queue="team", spec={"artifacts": [MARKUP.replace("/", "")]}),
        template("secret-template", parameters=[TEXT], queue="team"),
        flow(step("a", forEach=[MARKUP]), name="secret-flow", queue="team", parameters=[TEXT]),
        BODIES["cronjob"] | {"spec": BODIES["cronjob"]["spec"] | {"schedule": "@yearly"}},
    )
    advance_due()
    end_job(work[1], code=1, output=MARKUP)
    for model in (Job, JobEvent, Pod, Flow, Step):
        model.objects.update(message=MARKUP)
    Job.objects.filter(id=work[1]).update(labels={"label": MARKUP})
    Job.objects.update(reason=MARKUP, reason_code="Starting")
    roll_up()
    cache = Scheduler().cache
    cache.set_node(Node("node", {"cpu": 1000}, {"label": MARKUP}))
    NodeSync(lease.Term(lease.acquire("test")), cache).store()
    lease.release(Lease.objects.get().epoch)
    spare, group = (
        User.objects.create(username="spare", first_name=MARKUP),
        Group.objects.create(name="spares"),
    )
    group.user_set.add(spare)
    give_role("spare", "viewer", "team")
    issue_token(spare, MARKUP)
    UserSecret.objects.create(owner=spare, name="of-spare", variables=["KEY"])
    User.objects.update(password=make_password(PASSWORD))
    return dict(zip(("job", "failed", "template", "flow", "cronjob"), work, strict=True)) | {
        "pod": Pod.objects.get().pk,
        "user": spare.pk,
        "group": group.pk,
        "token": Token.objects.get(user=spare).pk,
        "membership": Membership.objects.get(user=spare).pk,
        "entry": AuditEntry.objects.filter(queue="team").latest("id").pk,
    }


def test_the_table_knows_every_route_and_method(ids):
    known = {(resolve(each.path.format(**ids).partition("?")[0]).func, each.method) for each in table()}
    for view in views(get_resolver().url_patterns):
        if view.__name__ != "no_such_route":
            wanted = {each.upper() for each in getattr(view, "actions", ())} - {"HEAD"}
            methods = {method for each, method in known if each is view}
            assert methods and methods >= wanted, view


@pytest.mark.parametrize("standing", STANDINGS)
def test_every_route_admits_whom_it_should_and_keeps_text_as_text(ids, standing):
    cookies = (Client() if standing == "anonymous" else pages_of(standing)).cookies
    for method, least, path, body, expected in table():
        case = f"{method} {path}"
        with transaction.atomic():
            client = Client()
            client.cookies = deepcopy(cookies)
            entries, address = AuditEntry.objects.count(), path.format(**ids)
            if path.startswith("/api/"):
                answer = client.generic(method, address, json.dumps(body), "application/json")
            else:
                answer = client.post(address, body) if method == "POST" else client.get(address)
            status, text, has_changed = (
                answer.status_code,
                b"" if isinstance(answer, Stream) else answer.getvalue(),  # it has its own connections
                AuditEntry.objects.count() > entries,
            )
            transaction.set_rollback(True)
        assert status != 500, case
        if STANDINGS.index(standing) >= STANDINGS.index(least):
            assert status == expected, (case, text)
            assert has_changed or not is_checked_by_effect(method, least, path), (case, text)
        elif standing == "anonymous":
            assert status == 401 or answer.get("Location", "").startswith("/login/"), case
        else:
            assert not has_changed, case
            assert status in (403, 404) or is_checked_by_effect(method, least, path) or "bulk" in path, case
        assert standing not in ("anonymous", "outsider") or b"secret-" not in text, case
        if "text/html" in answer.get("Content-Type", ""):
            assert b"<script>alert" not in text, case
            assert "default-src 'self'" in answer.get("Content-Security-Policy", "") or status == 302, case


def is_checked_by_effect(method, least, path):
    """These show a refusal on the page that was sent, beside what was typed."""
    return (method, least) == ("POST", "submitter") and path.startswith(("/submit/", "/jobs/bulk/"))


def test_a_submitter_cannot_touch_a_teammates_work(ids, team):
    give_role("viewer", "submitter", "org")
    for method, least, path, body, _ in table():
        is_a_change = least == "submitter" and "{" in path and not path.endswith(("clone/", "submit/"))
        if is_a_change and path.startswith("/api/"):
            status = team.viewer.send(method, path.format(**ids).removeprefix("/api/v1/"), body).status
            assert status in (403, 409), (method, path)


def test_no_page_takes_a_post_without_its_csrf_token(ids):
    client = Client(enforce_csrf_checks=True)
    client.cookies = pages_of("admin").cookies
    for path in (each.path for each in table() if each.method == "POST"):
        assert client.post(path.format(**ids)).status_code == 403, path
