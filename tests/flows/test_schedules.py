from datetime import UTC, datetime

import pytest

from batchyard.jobs.models import Job
from batchyard_jobflow.models import Flow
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
