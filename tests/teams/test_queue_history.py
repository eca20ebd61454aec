"""History stays with the queue that it happened in, and with those that were above it then."""

import pytest

from batchyard.reports.metering import roll_up
from batchyard_jobflow.tasks import advance_due
from tests.support.api import api_for
from tests.support.flows import end_job
from tests.support.history import ran
from tests.support.manifests import cronjob, flow, job, queue, step, template
from tests.support.teams import give_role, pages_of

EVER = "from=2025-01-01&to=2025-12-31&by=queue"


@pytest.fixture
def leads(api):
    """The admins of the queues `old` and `new`. `nlp` is below `old`."""
    api.apply(queue("old"), queue("new"), queue("nlp", parent="old"))
    leads = [api_for(name) for name in ("old", "new")]
    for name in ("old", "new"):
        give_role(name, "admin", name)
    return leads


def work(api, name, hours):
    api.cancel(job_id := api.submit(job(name, queue="nlp")))
    ran(job_id, 0, hours)
    return job_id


def names(api, route):
    return sorted(each["name"] for each in api.get(route)["results"])


def usage(api, query=""):
    roll_up()
    return {each["queue"]: each["gpuHours"] for each in api.get(f"usage/?{EVER}&{query}")["results"]}


def make_again(api, parent):
    api.ok("DELETE", "queues/nlp/", status=204)
    api.apply(queue("nlp", parent=parent))


def test_a_new_queue_of_an_old_name_gets_none_of_its_past(api, leads):
    old, new = leads
    first = work(api, "first", 3)
    make_again(api, "new")
    work(api, "second", 1)

    assert (names(old, "jobs/"), names(new, "jobs/")) == (["first"], ["second"])
    assert {new.send("GET", f"jobs/{first}/{part}").status for part in ("", "logs/", "pods/", "events/")} == {
        404
    }
    assert (names(old, "audit/?kind=Job&action=submit"), names(new, "audit/?kind=Job&action=submit")) == (
        ["first"],
        ["second"],
    )
    assert (usage(old), usage(new)) == ({"nlp": 3}, {"nlp": 1})
    assert [usage(api, f"queue={name}") for name in ("old", "new", "nlp")] == [
        {"nlp": 3},
        {"nlp": 1},
        {"nlp": 1},
    ]
    assert usage(api) == {"nlp (deleted)": 3, "nlp": 1}
    page = pages_of("admin").get("/jobs/?queue=old").text
    assert (">first<" in page, ">second<" in page) == (True, False)
    old.ok("DELETE", f"jobs/{first}/", status=204)


def test_an_admin_of_the_new_queue_cannot_manage_what_they_may_only_view_of_the_old(api, leads):
    first = work(api, "first", 1)
    give_role("new", "viewer", "old")
    make_again(api, "new")
    assert leads[1].send("DELETE", f"jobs/{first}/").status == 403


def test_each_of_several_queues_of_one_name_keeps_its_own(api, leads):
    for number, parent in enumerate(("new", "new", "old", "new")):
        work(api, f"job-{number}", 1)
        make_again(api, parent)
    assert [names(each, "jobs/") for each in leads] == [["job-0", "job-3"], ["job-1", "job-2"]]


def test_a_parent_that_is_made_again_gets_nothing_either(api, leads):
    work(api, "first", 1)
    for name in ("nlp", "old"):
        api.ok("DELETE", f"queues/{name}/", status=204)
    assert usage(api, "queue=nlp") == {"nlp": 1}
    api.apply(queue("old", parent="new"))
    assert (names(leads[1], "jobs/"), usage(leads[1]), usage(api, "queue=old")) == ([], {}, {})


def test_templates_schedules_and_flows_stay_with_the_old_parent(api, leads):
    spec = job(queue="nlp")["spec"]
    old, new = leads
    old.apply(
        template(queue="nlp"), cronjob("@yearly", jobTemplate={"spec": spec}), flow(step("a"), queue="nlp")
    )
    advance_due()
    end_job(api.get("jobs/")["results"][0]["id"])
    advance_due()
    api_for("reader")
    give_role("reader", "viewer", "old")
    make_again(api, "new")
    for route in ("templates", "cronjobs", "flows"):
        assert names(new, f"{route}/") == []
        assert len(pages_of("reader").get(f"/api/v1/{route}/").json()["results"]) == 1


def test_a_moved_queue_keeps_its_past_and_its_old_parent_keeps_the_hours(api, leads):
    work(api, "first", 3)
    api.apply(queue("nlp", parent="new"))
    work(api, "second", 1)
    assert [usage(api, f"queue={name}") for name in ("old", "new", "nlp")] == [
        {"nlp": 3},
        {"nlp": 1},
        {"nlp": 4},
    ]
    assert names(leads[1], "jobs/") == ["first", "second"]
