import json
from uuid import uuid4

import pytest

from batchyard.jobs.models import Eviction, Pod
from batchyard.reports.metering import roll_up
from batchyard.retention import purge_deleted_jobs
from batchyard.webhooks.models import Delivery
from tests.support.history import at, ran, set_time
from tests.support.manifests import GPU, job, node, queue
from tests.support.teams import pages_of


def budgeted(hours=100, **fields):
    return queue("org", budget={"period": "month", "hours": {GPU: hours}} | fields)


def budget_of(api, name="org"):
    return api.get(f"queues/{name}/")["status"]["budget"]


def count(monkeypatch, hours):
    set_time(monkeypatch, hours)
    roll_up()


@pytest.mark.parametrize(
    ("budget", "message"),
    [
        ({"hours": {GPU: 1}}, "spec.budget.period: is required"),
        ({"period": "year", "hours": {GPU: 1}}, "must be one of day, week, month"),
        ({"period": "day"}, "spec.budget.hours: must name a resource"),
        ({"period": "day", "hours": {"gpu": 1}}, "did you mean nvidia.com/gpu?"),
        ({"period": "day", "hours": {GPU: -1}}, "is negative"),
        ({"period": "day", "hours": {GPU: 1}, "timeZone": "Europe/Olso"}, "did you mean Europe/Oslo?"),
    ],
)
def test_a_refusal_names_the_field_and_the_cause(api, budget, message):
    assert message in api.ok("POST", "queues/", queue("q", budget=budget), 400)["detail"]


def test_a_new_budget_counts_its_whole_period_and_any_resource_from_then_on(team, monkeypatch):
    key = team.submitter.submit(job(queue="team"))
    ran(key, -10 * 24, -9 * 24 + 2, gpu=1)  # across the end of February
    ran(key, 0, None, gpu=2).update(request={GPU: 2000, "example.com/fpga": 1})
    count(monkeypatch, 4)
    team.admin.apply(queue("org", budget={"period": "month", "hours": {GPU: 100, "example.com/fpga": 50}}))
    count(monkeypatch, 7)
    assert {each["resource"]: each["usedHours"] for each in budget_of(team.admin)} == {
        GPU: "16",
        "example.com/fpga": "3",
    }
    count(monkeypatch, 22 * 24 + 1)
    assert {(each["usedHours"], each["renewsAt"]) for each in budget_of(team.admin)} == {
        (each, "2025-05-01T00:00:00Z") for each in "12"
    }


@pytest.mark.parametrize(("cause", "used"), [("Reclaimed", "0"), ("Reserved", "0"), ("Preempted", "6")])
def test_only_hours_that_another_queue_has_cost_are_given_back(team, monkeypatch, cause, used):
    set_time(monkeypatch, 0)
    team.admin.apply(budgeted())
    pod = ran(key := team.submitter.submit(job(queue="team")), 0, None, gpu=2)
    count(monkeypatch, 4)
    eviction = Eviction.objects.create(id=uuid4(), job_id=key, at=at(3), cause=cause)
    pod.update(finished_at=at(3), dismissal="Evicted", eviction=eviction, gone=True)
    team.submitter.ok("DELETE", f"jobs/{key}/", status=204)
    count(monkeypatch, 5)
    purge_deleted_jobs()
    assert (budget_of(team.admin)[0]["usedHours"], Pod.objects.filter(gone=False).count()) == (used, 0)


def test_it_warns_at_80_per_cent_in_the_pages_on_submission_and_once_by_webhook(
    team, monkeypatch, settings, tmp_path
):
    hook = {
        "name": "h",
        "url": "https://hooks.example.com/",
        "secretEnv": "UNUSED",
        "events": ["budget.warning", "budget.spent"],
    }
    (file := tmp_path / "config.json").write_text(json.dumps({"webhooks": [hook]}))
    settings.CONFIG_FILE = str(file)
    set_time(monkeypatch, 0)
    team.admin.apply(budgeted(hoursPerUser={GPU: 1000}))
    ran(team.submitter.submit(job(queue="team")), 0, None, gpu=10)

    def warnings(hours):
        count(monkeypatch, hours)
        found = team.submitter.ok("POST", "jobs/", job(f"at-{hours}", queue="team"), 201)["warnings"]
        return [each for each in found if "budget" in each]

    assert warnings(7) == []
    assert "queue org has used 80 of 100 hours of nvidia.com/gpu for this month" in warnings(8)[0]
    page = pages_of("viewer").get("/queues/team/").text
    assert "has used 80 of 100" in page and "80 of 1000" not in page
    assert "80 of 1000" in pages_of("viewer").get("/queues/org/").text
    assert (
        warnings(9) and "; new jobs wait until the budget renews at 2025-04-01 00:00 UTC" in warnings(11)[0]
    )
    bodies = [
        json.loads(each) for each in Delivery.objects.order_by("created_at").values_list("body", flat=True)
    ]
    assert [(each["event"], each["budget"]["usedHours"]) for each in bodies] == [
        ("budget.warning", "80"),
        ("budget.spent", "110"),
    ]


def test_the_date_on_which_it_runs_out_follows_the_mean_use(team, monkeypatch):
    ran(team.submitter.submit(job(queue="team")), -9 * 24, 24, gpu=1)
    count(monkeypatch, 24)
    for hours, expected in ((480, "2025-03-21T00:00:00Z"), (800, None)):
        team.admin.apply(budgeted(hours))
        assert budget_of(team.admin)[0]["runsOutAt"] == expected


def test_the_scheduler_holds_jobs_back_through_a_restart_until_the_budget_is_raised(control, api):
    access = {"access": {"allow": ["localProcesses"]}}
    api.apply(queue("org", budget={"period": "month", "hours": {GPU: 0.001}}, **access))
    control.on_local_nodes(node("n1", gpu=8))
    api.reaches(api.submit(job("first", "sleep 2", queue="org", gpu=8)), "Completed")
    second = api.submit(job("second", queue="org", gpu=1))
    assert "of 0.001 hours of nvidia.com/gpu for this month; the budget renews at" in api.waits(
        second, "BudgetSpent"
    )
    roll_up()
    control.restart()
    control.idle()
    assert api.get(f"jobs/{second}/why/")["estimatedStart"] == budget_of(api)[0]["renewsAt"]
    assert [each["name"] for each in api.ok("POST", "preview/", [budgeted()])["start"]] == ["second"]
    api.apply(budgeted())
    api.reaches(second, "Completed")
