"""The demo's teams, as `up` adds and removes them. tests/browser/test_every_page.py sees them running."""

from collections import defaultdict
from datetime import timedelta
from itertools import pairwise
from unittest.mock import Mock

import pytest
from django.utils import timezone

from batchyard.accounts.models import Token, User
from batchyard.cli.demo.teams import TEAMS, add_teams, remove_teams
from batchyard.jobs.models import Job, Pod
from batchyard.jobs.pods.manifest import pod_name
from batchyard.leadership.models import Installation, Lease
from batchyard.queues.models import Queue
from tests.support.manifests import flow, job, queue, reservation, step


@pytest.fixture
def start(api, settings, monkeypatch):
    settings.DATABASE_URL = ""
    monkeypatch.setattr("batchyard.cli.demo.teams._HISTORY", timedelta(days=2))
    return add_teams


def names(api, route):
    return sorted(each["name"] for each in api.get(f"{route}/")["results"])


def test_the_history_has_ended_jobs_with_logs_and_usage_and_nobody_gets_a_login(api, start):
    start()
    failed = api.get("jobs/?phase=Failed")["results"][0]
    assert failed["message"] == "pod worker-0 failed: container main exited with code 1"
    assert "This job is demo data" in api.logs(failed["id"])
    hours = sum(
        pod.request["nvidia.com/gpu"] / 1000 * (pod.finished_at - pod.started_at) / timedelta(hours=1)
        for pod in Pod.objects.all()
    )
    usage = api.get("usage/")
    assert usage["total"]["gpuHours"] == pytest.approx(hours, rel=0.001)
    assert {(each["queue"], each["user"]) for each in usage["results"]} == {(each, each) for each in TEAMS}
    users = User.objects.filter(username__in=TEAMS)
    assert not any(each.has_usable_password() or each.is_superuser for each in users)
    assert not Token.objects.filter(user__in=users).exists()


def test_a_later_start_repeats_no_work_keeps_edits_and_fills_only_the_time_between(
    api, start, monkeypatch, capsys
):
    start()
    Lease.objects.update(watched_at=(now := timezone.now()))
    unfinished, before = set(Job.objects.unfinished()), Job.objects.count()
    api.ok("PATCH", "queues/demo-vision/", {"spec": {"state": "Closed"}})
    api.ok("POST", f"jobs/{Job.objects.get(name='pretrain-detector').id}/cancel/")
    monkeypatch.setattr("django.utils.timezone.now", lambda: now + timedelta(days=1))
    start()
    assert "goes on without the work of demo-vision" in capsys.readouterr().err
    assert {each.name for each in unfinished - set(Job.objects.unfinished())} == {"pretrain-detector"}
    assert (len(unfinished), Job.objects.unfinished().count(), len(names(api, "flows"))) == (3, 2, 1)
    assert Job.objects.count() > before
    by_node = defaultdict(list)
    for pod in Pod.objects.order_by("started_at"):
        by_node[pod.node].append(pod)
    assert all(
        one.finished_at < later.started_at for pods in by_node.values() for one, later in pairwise(pods)
    )


@pytest.mark.parametrize(
    "use",
    [
        lambda api, settings: api.apply(job()),
        lambda api, settings: api.apply(queue("team")),
        lambda api, settings: api.apply(flow(step("a"))),
        lambda api, settings: api.ok("POST", "users/", {"username": "demo-vision"}, 201),
        lambda api, settings: Installation.objects.update(cluster_id="real"),
        lambda api, settings: setattr(settings, "DATABASE_URL", "postgresql://shared"),
    ],
    ids=["job", "queue", "flow", "user", "cluster", "database"],
)
def test_an_installation_in_use_gets_no_teams_and_loses_nothing(api, start, settings, use, capsys):
    use(api, settings)
    before = [list(each.objects.all()) for each in (User, Queue, Job)]
    start()
    assert "only to a new --state folder" in capsys.readouterr().out
    remove_teams()
    assert [list(each.objects.all()) for each in (User, Queue, Job)] == before


def test_a_start_without_the_demo_removes_the_teams_and_keeps_the_users_own_work(
    api, start, capsys, settings, monkeypatch
):
    start()
    monkeypatch.setattr("batchyard.jobs.log_files.log_source", Mock())  # as a cluster's, it removes no folder
    past = Pod.objects.select_related("job").first()
    folder = settings.STATE / "pods/default" / pod_name(past.job.name, past.job_id, "worker", past.index, 1)
    folder.mkdir(parents=True)
    api.apply(job("mine", queue="demo-search"))
    remove_teams()
    assert not folder.exists()
    assert "the demo's queue demo-search is kept" in capsys.readouterr().err
    left = {route: names(api, route) for route in ("jobs", "queues", "flows", "templates", "cronjobs")}
    assert left == {
        "jobs": ["mine"],
        "queues": ["default", "demo-search"],
        "flows": [],
        "templates": [],
        "cronjobs": [],
    }
    assert (api.get("usage/")["results"], [each.username for each in User.objects.all()]) == ([], ["admin"])
    assert names(api, "reservations") == []


def test_the_demo_renews_only_its_own_reservation_and_only_once_it_has_ended(api, start, monkeypatch):
    def spec():
        return api.get("reservations/demo-deadline/")["spec"]

    start()
    api.ok("PATCH", "reservations/demo-deadline/", {"spec": {"lend": False}})
    edited, later = spec(), timezone.now() + timedelta(days=5)
    Lease.objects.update(watched_at=later)
    start()
    assert spec() == edited
    with monkeypatch.context() as patch:
        patch.setattr("django.utils.timezone.now", lambda: later)
        start()
        assert spec()["start"] > edited["end"]

    api.ok("DELETE", "reservations/demo-deadline/", status=204)
    api.apply(reservation("demo-deadline", nodeSelector={"rack": "a"}))
    own = spec()
    start()
    remove_teams()
    assert spec() == own
