from datetime import timedelta

from django.contrib.sessions.models import Session
from django.utils import timezone

from batchyard import retention
from batchyard.jobs.models import Job, Pod
from batchyard.reports.metering import roll_up
from batchyard.server import tasks
from batchyard_jobflow.tasks import expire_flows
from tests.support.manifests import flow, job, node, step
from tests.support.teams import pages_of
from tests.support.waiting import eventually

DAY = 86_400


def kept(api):
    tasks.expire_jobs()
    expire_flows()
    return sorted(each["name"] for route in ("jobs/", "flows/") for each in api.get(route)["results"])


def test_only_what_ended_long_ago_goes_and_only_if_asked(desk, api, settings):
    api.submit(job("old"), **{"Idempotency-Key": "K"})
    api.apply(job("recent"), job("waiting"))
    api.command(api.submit(job("suspended")), "suspend")
    desk.finish("old").wait(20 * DAY).finish("recent").wait(11 * DAY)
    assert kept(api) == ["old", "recent", "suspended", "waiting"]
    settings.HISTORY_DAYS = 30
    assert kept(api) == ["recent", "suspended", "waiting"]
    entries = api.get("audit/?name=old")["results"]
    assert [(each["who"], each["action"]) for each in entries] == [
        ("history retention", "delete"),
        ("admin", "submit"),
    ]
    assert api.job(api.submit(job("old"), **{"Idempotency-Key": "K"}))["phase"] == "Pending"


def test_a_flows_jobs_stay_for_as_long_as_it_does(desk, api, settings):
    settings.HISTORY_DAYS = 30
    desk.start(flow(step("a"), step("b", "a"))).finish("a").wait(40 * DAY)
    assert kept(api) == ["flow", "flow-a", "flow-b"]
    desk.finish("b").wait(29 * DAY)
    assert kept(api) == ["flow", "flow-a", "flow-b"]
    desk.wait(2 * DAY)
    assert kept(api) == []


def test_a_run_takes_one_batch_oldest_first(desk, api, settings, monkeypatch):
    settings.HISTORY_DAYS = 1
    monkeypatch.setattr(retention, "_JOBS_PER_RUN", 2)
    api.apply(*(job(name) for name in "abc"))
    for name in "cba":
        desk.finish(name).wait(2 * DAY)
    assert [kept(api), kept(api)] == [["a"], []]


def test_rows_pods_and_logs_go_and_usage_stays(control, api, settings):
    control.on_local_nodes(node("n1", gpu=1))
    api.reaches(api.submit(job(script="echo hello", gpu=1)), "Completed")
    eventually(lambda: Job.objects.filter(due_at=None).exists())
    assert list(control.folder.glob("pods/*/*"))
    now = timezone.now()
    Pod.objects.update(started_at=now - timedelta(days=4), finished_at=now - timedelta(days=3))
    Job.objects.update(finished_at=now - timedelta(days=3))
    settings.HISTORY_DAYS = 2
    assert kept(api) == []
    eventually(lambda: tasks.purge() or not Job.objects.exists())
    roll_up()
    assert api.get("usage/")["total"]["gpuHours"] == 24
    assert not [
        each for folder in ("pods", "logs") for each in (control.folder / folder).rglob("*") if each.is_file()
    ]


def test_expired_logins_are_removed(api):
    pages_of("admin")
    Session.objects.update(expire_date=timezone.now())
    browser = pages_of("admin")
    tasks.tidy()
    assert (Session.objects.count(), browser.get("/api/v1/me/").status_code) == (1, 200)
