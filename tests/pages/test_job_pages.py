import re
from html import unescape

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from batchyard.jobs.models import Job
from tests.support.flows import end_job
from tests.support.manifests import OPEN, cronjob, flow, job, priority_class, queue, step, task
from tests.support.teams import pages_of


@pytest.fixture
def pages(api):
    return pages_of("admin")


def words(markup):
    return " ".join(unescape(re.sub("<[^>]*>", " ", markup)).split())


def rows(page):
    wide = re.sub("<small.*?</small>", "", page.text)
    return [words(each) for each in re.findall("<tr.*?</tr>", wide, re.DOTALL)[1:]]


def phases():
    return dict(Job.objects.filter(deleted_at=None).values_list("name", "phase"))


def listed(pages, query=""):
    return [each.name for each, _ in pages.get(f"/jobs/?{query}").context["jobs"]]


def test_the_list_searches_filters_sorts_and_pages(team, pages):
    first, *_ = team.admin.apply(
        job("beta", queue="team"), job("alpha"), *(job(f"n{n:02}") for n in range(50))
    )
    team.admin.cancel(first)
    assert listed(pages, "q=ET") == listed(pages, f"q={first}") == listed(pages, "queue=org") == ["beta"]
    assert listed(pages, "page=2") == ["alpha", "beta"]
    assert listed(pages, "sort=name&phase=Unfinished")[:2] == ["alpha", "n00"]
    assert listed(pages, "q=%25&sort=x&page=-1") == []
    assert pages.get("/jobs/?q=%00").status_code == 400


def test_the_list_makes_a_fixed_number_of_queries(team):
    counts, pages = [], pages_of("viewer")
    for size in (1, 40):
        team.admin.apply(*(job(f"j{size}-{number}", queue="team") for number in range(size)))
        with CaptureQueriesContext(connection) as queries:
            pages.get("/jobs/")
        counts.append(len(queries))
    assert counts[0] == counts[1]


def test_a_bulk_action_changes_only_what_was_shown_and_confirmed(team):
    team.submitter.submit(job("mine", queue="team"))
    team.lead.submit(job("leads", queue="team"))
    pages = pages_of("submitter")
    asked = pages.post("/jobs/bulk/", {"command": "cancel", "all": "1", "filters": "queue=team"})
    assert "Cancel 1 job?" in asked.text
    team.submitter.submit(job("later", queue="team"))
    assert not Job.objects.filter(phase="Terminated")
    pages.post("/jobs/bulk/", {"command": "cancel", "job": asked.context["ids"], "confirmed": "1"})
    assert [each.name for each in Job.objects.filter(phase="Terminated")] == ["mine"]


def test_a_command_that_does_not_suit_is_explained(api, pages):
    address = f"/jobs/{api.submit(job(replicas=2, minimum=1))}/"
    pages.post(f"{address}command/", {"command": "scale", "replicas": "3"})
    refused = pages.post(
        f"{address}command/", {"command": "scale", "replicas": "0", "back": address}, follow=True
    )
    assert "can have from 1 to" in refused.text
    assert Job.objects.get().counts["total"] == 3


@pytest.mark.parametrize(
    ("asked", "state", "name"),
    [
        ("Suspended", "Suspended", "paused"),
        ("Aborted", "Suspended", "paused"),
        ("Cancelled", "Cancelled", "dropped"),
        ("Terminated", "Cancelled", "dropped"),
    ],
)
def test_suspended_and_cancelled_jobs_read_as_such(api, pages, asked, state, name):
    ids = dict(zip(("paused", "dropped"), api.apply(job("paused"), job("dropped"), job()), strict=False))
    api.command(ids["paused"], "suspend")
    api.cancel(ids["dropped"])
    page = pages.get(f"/jobs/?phase={asked}")
    assert [each.split()[:2] for each in rows(page)] == [[name, state]]
    assert f"<option selected>{state}</option>" in page.text
    for text in (page.text, pages.get(f"/jobs/{ids[name]}/?tab=events").text):
        assert state in words(text)
        assert not re.search("Abort|Terminat", words(text))


@pytest.mark.parametrize(
    ("command", "suited"),
    [
        ("suspend", ["waiting"]),
        ("resume", ["paused"]),
        ("restart", ["waiting"]),
        ("cancel", ["paused", "waiting"]),
        ("delete", ["done", "dropped", "paused", "waiting"]),
    ],
)
def test_a_confirmation_counts_only_the_jobs_that_the_command_would_change(api, pages, command, suited):
    _, paused, dropped, done = api.apply(*map(job, ("waiting", "paused", "dropped", "done")))
    api.command(paused, "suspend")
    api.cancel(dropped)
    end_job(done)
    asked = pages.post("/jobs/bulk/", {"command": command, "all": "1"})
    assert [each.split()[0] for each in rows(asked) if "Left alone" not in each] == suited
    assert f"{command.title()} {len(suited)} job" in asked.text
    assert any(each.startswith("paused Suspended admin default") for each in rows(asked))


def test_a_bulk_confirmation_says_which_jobs_would_fail_a_step(api, pages, desk):
    api.apply(flow(step("a")), job("alone"))
    desk.settle()
    for command, warned in (("cancel", [desk.job("a").name]), ("suspend", [])):
        asked = pages.post("/jobs/bulk/", {"command": command, "all": "1"})
        assert [each.split()[0] for each in rows(asked) if "step fails" in each] == warned


def test_a_bulk_command_skips_jobs_that_changed_before_or_after_the_question(api, pages):
    ids = _, early, late, gone, going = api.apply(*map(job, ("same", "early", "late", "gone", "going")))
    api.command(early, "suspend")
    api.send("DELETE", f"jobs/{gone}/")
    asked = pages.post("/jobs/bulk/", {"command": "cancel", "job": " ".join(ids), "filters": "phase=Pending"})
    assert rows(asked)[-1] == "early Suspended admin default Left alone: it no longer matches the filter"
    assert "1 of the selected jobs has been deleted" in asked.text
    api.command(late, "suspend")
    api.send("DELETE", f"jobs/{going}/")
    confirmed = {"command": "cancel", "job": asked.context["ids"], "confirmed": "1"}
    told = words(pages.post("/jobs/bulk/", confirmed, follow=True).text)
    assert "done for 1 of 3. 1 had been deleted. Job late has changed since it was chosen" in told
    assert phases() == {"same": "Terminated", "early": "Aborted", "late": "Aborted"}


@pytest.mark.parametrize("command", ["suspend", "restart", "cancel", "delete"])
def test_a_command_on_one_job_does_nothing_if_the_question_is_out_of_date(api, pages, command):
    address = f"/jobs/{(job_id := api.submit(job()))}/"
    [seen] = re.findall(
        f'<button id="{command}"[^>]* data-seen="(\\w+)"', pages.get(address + "?tab=pods").text
    )
    Job.objects.update(phase="Running")
    sent = {"command": command, "seen": seen, "back": address}
    assert "is now Running; nothing was done" in pages.post(f"{address}command/", sent, follow=True).text
    assert (phases(), api.events(job_id)) == ({"job": "Running"}, ["Submitted"])


def test_adjust_chooses_no_class_but_the_one_that_gives_the_jobs_priority(api, pages):
    def chosen(job_id):
        menu = re.search(
            '<select name="priorityClassName".*?</select>', pages.get(f"/jobs/{job_id}/").text, re.DOTALL
        )
        return (re.search("selected>(.*?)<", menu[0]) or re.search("<option[^>]*>(.*?)<", menu[0]))[1]

    plain, ranked = api.apply(
        priority_class("high", 7), job(), job("ranked", spec={"priorityClassName": "high"})
    )
    Job.objects.update(phase="Running")
    assert (chosen(plain), chosen(ranked)) == ("Choose a class", "high (7)")
    api.send("DELETE", "priorityclasses/high/")
    api.apply(priority_class("high", 9))
    assert chosen(ranked) == "Choose a class"


def test_a_job_shows_what_it_asks_for_and_true_pod_counts(api, pages):
    job_id = api.submit(job(tasks=[task(name="head", cpu=2), task(replicas=3, gpu=2, memory="4Gi")]))
    assert " 0 of 4 " in rows(pages.get("/jobs/"))[0]
    end_job(job_id, code=3)
    assert " 4 failed " in rows(pages.get("/jobs/"))[0]
    assert "Asks for head: 1 pod of 2 CPU worker: 3 pods of 2 GPU, 4Gi memory" in words(
        pages.get(f"/jobs/{job_id}/").text
    )


def test_no_link_on_a_jobs_page_leads_nowhere(api, alice, desk):
    api.apply(queue("shared", access=OPEN))
    spec = job(queue="shared")["spec"]
    [schedule] = alice.apply(cronjob("@yearly", jobTemplate={"spec": spec}))
    alice.ok("POST", f"cronjobs/{schedule}/trigger/", status=201)
    end_job(Job.objects.get().id)  # on a node that does not exist
    alice.ok("DELETE", f"cronjobs/{schedule}/", status=204)
    alice.apply(flow(step("a"), queue="shared"))
    desk.settle()
    alice.command(desk.job("a").id, "suspend")
    api.ok("PATCH", "queues/shared/", {"spec": {"access": {"openToAll": False}}})
    pages = pages_of("alice")
    texts = [
        pages.get(f"/jobs/{each.id}/?tab={tab}").text
        for each in Job.objects.all()
        for tab in ("logs", "pods")
    ]
    links = {
        each for text in texts for each in re.findall('<a [^>]*href="(/[^"]*)"', text.partition("<main")[2])
    }
    assert len(texts) == 4
    assert any(each.startswith("/flows/") for each in links)
    assert [each for each in links if pages.get(unescape(each)).status_code != 200] == []
