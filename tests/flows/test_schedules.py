from datetime import UTC, datetime
from importlib import import_module
from itertools import islice

import pytest
from django.apps import apps

from batchyard.jobs.models import Job
from batchyard_jobflow.models import Flow, Schedule
from batchyard_jobflow.schedules.firing import timetable_of
from tests.support.manifests import cronjob, flow, queue, step

STAMP = "volcano.sh/cronjob-scheduled-timestamp"


@pytest.fixture(autouse=True)
def at_noon(desk):
    desk.now = datetime(2027, 1, 4, 12, 0, 30, tzinfo=UTC)


def fired():
    return [job.annotations[STAMP][5:16] for job in Job.objects.filter(deleted_at=None).order_by("id")]


def status(desk):
    return desk.api.get(f"cronjobs/{desk.id}/")


@pytest.mark.parametrize(
    ("start", "schedule", "hours", "times"),
    [
        # 02:30 does not exist on 28 March, and comes twice on 31 October.
        ((3, 27), "30 2 * * *", 72, ["03-27T01:30", "03-28T01:00", "03-29T00:30"]),
        ((10, 30), "30 2 * * *", 72, ["10-30T00:30", "10-31T00:30", "11-01T01:30"]),
        ((10, 31), "30 * * * *", 3, ["10-31T00:30", "10-31T01:30", "10-31T02:30"]),
    ],
)
def test_a_schedule_across_a_change_of_the_clocks(desk, start, schedule, hours, times):
    desk.now = datetime(2027, *start, tzinfo=UTC)
    desk.start(cronjob(schedule, timeZone="Europe/Berlin"))
    for _ in range(hours * 2):
        desk.wait(1800)
    assert fired() == times


def test_only_the_latest_missed_time_runs(desk):
    desk.start(cronjob("*/5 * * * *")).wait(365 * 86400 + 330)
    assert fired() == ["01-04T12:05"]
    assert desk.running == [f"cron-{int(desk.now.timestamp()) // 60 - 1}"]
    assert status(desk)["message"].endswith("more than 100")


def test_a_time_past_its_deadline_does_not_run(desk):
    desk.start(cronjob("@hourly", startingDeadlineSeconds=60)).wait(3700)
    assert (fired(), "missed its deadline" in status(desk)["message"]) == ([], True)


@pytest.mark.parametrize(
    ("policy", "started", "running"), [("Allow", 2, 2), ("Forbid", 1, 1), ("Replace", 2, 1)]
)
@pytest.mark.parametrize(
    "work", [{}, {"flowTemplate": {"spec": flow(step("a"))["spec"]}}], ids=["job", "flow"]
)
def test_concurrency(desk, policy, started, running, work):
    desk.start(cronjob("@every 1m", concurrencyPolicy=policy, **work)).wait(60).wait(60)
    assert (Job.objects.count(), len(desk.running), len(status(desk)["active"])) == (
        started,
        running,
        running,
    )
    desk.finish(*desk.running)
    assert len(desk.running) == (policy == "Forbid")


@pytest.mark.parametrize(
    "work", [{}, {"flowTemplate": {"spec": flow(step("a"))["spec"]}}], ids=["job", "flow"]
)
def test_history_limits(desk, work):
    desk.start(cronjob("* * * * *", successfulJobsHistoryLimit=2, **work))
    for code in (0, 1, 0, 1, 0):
        desk.wait(60).finish(*desk.running, code=code)
    phases = [each["phase"] for each in desk.api.get("jobs/")["results"]]
    assert (phases, Flow.objects.count()) == (["Completed", "Failed", "Completed"], 3 * bool(work))
    assert status(desk)["lastSuccessfulTime"] == "2027-01-04T12:05:30Z"


def test_suspend_resume_and_trigger(desk):
    path = f"cronjobs/{desk.start(cronjob('@hourly')).id}"
    assert desk.api.ok("POST", f"{path}/suspend/")["nextScheduleTime"] is None
    assert not desk.wait(7200).running
    desk.api.ok("POST", f"{path}/resume/")
    desk.settle().api.ok("POST", f"{path}/trigger/", status=201)
    assert fired() == ["01-04T14:00"] * 2


def test_a_refused_run_is_reported_and_replaces_nothing(desk):
    desk.start(cronjob("* * * * *", concurrencyPolicy="Replace")).wait(60)
    desk.api.apply(queue("default", state="Closed"))
    assert len(desk.wait(60).running) == 1
    assert "was refused" in status(desk)["message"]


@pytest.mark.parametrize(("schedule", "times"), [("@hourly", ["01-04T14:00"]), ("1 * * * *", [])])
def test_a_missed_time_outlives_a_change_unless_the_timetable_is_new(desk, schedule, times):
    desk.start(cronjob("@hourly", suspend=True)).wait(7200).start(cronjob(schedule))
    assert fired() == times


def volcanos(*arguments, **fields):
    return cronjob(*arguments, **fields) | {"apiVersion": "batch.volcano.sh/v1alpha1"}


def next_times(desk, manifest, count=4):
    """With the warnings that it earns."""
    warnings = desk.api.ok("POST", "apply/", manifest)["warnings"]
    times = timetable_of(Schedule.objects.get()).after(desk.now)
    return [f"{each:%m-%d %H:%M:%S}" for each in islice(times, count)], warnings


# Volcano's days and times in these tests are what robfig/cron 3.0.1 gives. 4 January 2027 is a Monday.
@pytest.mark.parametrize(
    ("days", "ours", "theirs"),
    [
        ("*/2 * 1", [11, 25, 1, 15], [5, 7, 9, 11]),
        ("?/2 * mon", [11, 25, 1, 15], [5, 7, 9, 11]),
        ("10 * */3", [10, 10, 10, 10], [6, 9, 10, 13]),
        ("5,* * 1", [5, 6, 7, 8], [11, 18, 25, 1]),
        ("* * 1/2", [6, 8, 10, 11], [6, 8, 11, 13]),
        ("* * FRI/2", [8, 10, 15, 17], [8, 15, 22, 29]),
        ("*/1 * 1", [11, 18, 25, 1], [11, 18, 25, 1]),
        ("*/2 * *", [5, 7, 9, 11], [5, 7, 9, 11]),
        ("1-31/2 * 1", [5, 7, 9, 11], [5, 7, 9, 11]),
        ("? * */2", [5, 7, 9, 10], [5, 7, 9, 10]),
    ],
)
def test_each_kind_reads_the_days_its_own_way_and_ours_warns_of_a_difference(desk, days, ours, theirs):
    for make, expected, is_warned in ((cronjob, ours, ours != theirs), (volcanos, theirs, False)):
        times, warnings = next_times(desk, make(f"0 0 {days}"))
        assert [int(each[3:5]) for each in times] == expected
        assert ["spec.schedule: is read as Debian's" in each for each in warnings] == [True] * is_warned


@pytest.mark.parametrize(
    ("zone", "start", "schedule", "times"),
    [
        ("Europe/Berlin", (3, 27), "30 2 * * *", ["03-27 01:30:00", "03-29 00:30:00", "03-30 00:30:00"]),
        ("Europe/Berlin", (10, 31), "30 2 * * *", ["10-31 00:30:00", "10-31 01:30:00", "11-01 01:30:00"]),
        ("Africa/Cairo", (4, 28), "0 0 30 4,6 *", ["06-29 21:00:00"]),
    ],
)
def test_volcanos_kind_follows_real_time_when_the_clocks_change(desk, zone, start, schedule, times):
    desk.now = datetime(2027, *start, tzinfo=UTC)
    assert next_times(desk, volcanos(schedule, timeZone=zone), len(times)) == (times, [])
    [warning] = next_times(desk, cronjob(schedule, timeZone=zone))[1]
    assert f"a time that the clocks of {zone} skip or repeat" in warning


@pytest.mark.parametrize("schedule", ["30 4 * * *", "*/5 * * * *", "@daily", "@every 90m", "0 12 L * 7"])
def test_an_ordinary_schedule_earns_no_warning(desk, schedule):
    assert next_times(desk, cronjob(schedule, timeZone="Europe/Berlin"))[1] == []


def test_volcanos_interval_counts_from_the_schedules_creation(desk):
    desk.start(volcanos("@every 1h")).wait(3599)
    assert (fired(), status(desk)["nextScheduleTime"]) == ([], "2027-01-04T13:00:30+00:00")
    desk.wait(1).wait(3600)
    assert (fired(), status(desk)["nextScheduleTime"]) == (
        ["01-04T13:00", "01-04T14:00"],
        "2027-01-04T15:00:30+00:00",
    )


def test_volcanos_schedule_keeps_its_meaning_when_it_is_exported_and_applied_again(desk):
    exported = status(desk.start(volcanos("0 0 */2 * 1")))["manifest"]
    assert desk.api.ok("POST", "apply/", exported)["results"][0]["action"] == "unchanged"
    assert status(desk)["nextScheduleTime"] == "2027-01-05T00:00:00+00:00"


def test_a_stored_schedule_of_volcanos_gets_its_meaning_and_owes_nothing_for_the_past(desk):
    [ours, desk.id] = desk.api.apply(cronjob("0 0 */2 * 1", "ours"), volcanos("0 0 */2 * 1"))
    stored = Schedule.objects.get(id=desk.id)
    stored.manifest["apiVersion"] = "batchyard.io/v1"
    stored.save()
    desk.settle().wait(86400)
    import_module("batchyard_jobflow.migrations.0004_volcanos_schedules").restore_api_versions(apps, None)
    assert fired() == [] == desk.settle().running
    assert desk.api.get(f"cronjobs/{ours}/")["nextScheduleTime"] == "2027-01-11T00:00:00+00:00"
    desk.wait(36 * 3600)
    assert fired() == ["01-07T00:00"]
