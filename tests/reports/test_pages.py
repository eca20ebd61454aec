from datetime import timedelta

from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from batchyard.accounts.models import User
from batchyard.controller.publishers.nodes import NodeSync
from batchyard.jobs.models import Diagnosis, Job
from batchyard.leadership import lease
from batchyard.queues.models import Figures
from batchyard.reports.metering import roll_up
from batchyard.reports.models import Avoidance
from batchyard.reports.periods import Period
from batchyard_frontend.reports.chart import stacked
from batchyard_scheduler.config import Config
from batchyard_scheduler.model.node import Node
from batchyard_scheduler.scheduler import Scheduler
from tests.support.history import at, ran, set_time
from tests.support.manifests import GPU, job, node, queue
from tests.support.teams import pages_of
from tests.support.waiting import eventually


def add_work(api, name, queue="team"):
    """One job that waits, and one that has failed and whose pod still runs."""
    Diagnosis.objects.get_or_create(id="lane", code="NoNodeFits", message="<b>full</b>")
    Job.objects.filter(id=api.submit(job(f"{name}-waits", queue=queue))).update(diagnosis="lane")
    failed = api.submit(job(f"{name}-fails", queue=queue))
    Job.objects.filter(id=failed).update(phase="Failed", finished_at=at(1), message="<b>oops</b>")
    ran(failed, 0, None, gpu=4)
    roll_up()


def test_the_overview_groups_and_scopes_what_it_shows(team, monkeypatch):
    set_time(monkeypatch, 2.25)
    add_work(team.submitter, "first")
    add_work(team.submitter, "second")
    add_work(team.admin, "hidden", "other")
    team.submitter.submit(job("fresh", queue="team"))
    page = pages_of("viewer").get("/?period=24h")
    assert [(each.code, each.queues, each.oldest.name) for _, each in page.context["waiting"]] == [
        ("NoNodeFits", [("team", 2)], "first-waits"),
        ("Queued", [("team", 1)], "fresh"),
    ]
    assert [each.name for each in page.context["failures"]] == ["second-fails", "first-fails"]
    assert [each.values for each in page.context["chart"].columns[-4:]] == [["0"], ["8"], ["8"], ["8"]]
    assert "hidden-" not in page.text and "<b>" not in page.text
    assert 'id="row-team/submitter"' in pages_of("viewer").get("/usage/").text
    for address in ("/", "/usage/"):
        assert "team" not in pages_of("outsider").get(address).text


def test_the_overview_says_when_it_groups_only_the_oldest_of_a_backlog(api, monkeypatch):
    monkeypatch.setattr("batchyard.reports.attention.MOST_WAITING", 2)
    api.apply(*(job(f"job-{number}") for number in range(3)))
    assert "The oldest 2 jobs" in pages_of("admin").get("/").text


def test_pages_make_a_fixed_number_of_queries(team, monkeypatch):
    set_time(monkeypatch, 2)
    cache, client, counts = Scheduler(Config()).cache, pages_of("viewer"), []
    sync = NodeSync(lease.Term(lease.acquire("me")), cache)
    for numbers in ([1], range(2, 6)):
        for number in numbers:
            add_work(team.submitter if number % 2 else team.lead, f"job-{number}")
            cache.set_node(Node(f"gpu-{number}.example.com", {GPU: 8}))
        sync.store()
        with CaptureQueriesContext(connection) as queries:
            for address in ("/", "/nodes/", "/nodes/gpu-1.example.com/", "/usage/"):
                assert client.get(address).status_code == 200
        counts.append(len(queries))
    assert counts[0] == counts[1]


def test_odd_input_gets_a_page(api):
    add_work(api, "job", "default")
    expected = {
        "/?period=x&resource=y": 200,
        "/nodes/?group=%22&use=x&page=99&state=y": 200,
        "/nodes/?label=%22": 400,
        "/nodes/nowhere/": 404,
        "/usage/?from=1971-01-01&to=2999-12-31&by=x&page=9": 200,
        "/usage/?from=2025-03-10T05:00&to=2025-04-10T07:00&resource=memory": 200,
        "/usage/?from=x": 400,
        "/usage/?from=2025-03-11&to=2025-03-10": 400,
    }
    client = pages_of("admin")
    assert {address: client.get(address).status_code for address in expected} == expected


def test_the_overview_sets_each_known_queues_use_beside_its_quota(team):
    quota = {"deserved": {GPU: 8}, "access": {"openToAll": True}}
    team.admin.apply(queue("borrower", **quota), queue("lender", **quota), queue("secret", deserved={GPU: 8}))
    used = {"borrower": {GPU: "12", f"{GPU}@h100": "12"}, "lender": {GPU: "2"}, "default": {GPU: "1"}}
    for name, amounts in used.items():
        Figures.objects.create(queue=name, status={"used": amounts})
    assert [each[:3] for each in pages_of("outsider").get("/").context["queues"]] == [
        ("borrower", "12", "Deserves 8, borrows 4"),
        ("lender", "2", "Deserves 8, leaves 6"),
        ("default", "1", "No quota"),
    ]


def test_the_usage_form_holds_the_period_that_is_shown_even_in_hours(api):
    ends = pages_of("admin").get("/usage/?from=2025-03-10T05:00Z&to=2025-03-12").context["ends"]
    assert [(each["type"], each["value"]) for each in ends] == [
        ("datetime-local", "2025-03-10T05:00"),
        ("date", "2025-03-12"),
    ]


def test_a_node_says_why_a_pod_is_stopping(api):
    cache = Scheduler(Config()).cache
    cache.set_node(Node("gpu-1.example.com", {GPU: 8}))
    NodeSync(lease.Term(lease.acquire("me")), cache).store()
    ran(job_id := api.submit(job()), 0, None).update(dismissal="Stopped")
    Job.objects.filter(id=job_id).update(phase="Aborting")
    assert ">Suspending<" in pages_of("admin").get("/nodes/gpu-1.example.com/").text


def test_a_deleted_queue_does_not_link_to_the_present_one_of_its_name():
    chart = stacked({"team": [1], "team (deleted)": [1]}, Period(0, 60), 60)
    assert [each.queue for each in chart.series] == ["team", ""]


def test_a_chart_sums_the_smallest_queues_and_reaches_its_highest_column():
    chart = stacked({f"q{size}": [size, 0] for size in range(1, 9)}, Period(0, 120), 60)
    assert [each.name for each in chart.series] == ["q4", "q5", "q6", "q7", "q8", "3 more queues"]
    assert (chart.columns[0].values[-1], chart.columns[0].total) == ("6", "36")
    assert chart.levels[-1] == ("0.00%", "40")
    assert chart.series[-1].path == "M0.06 25.00h.88v-15.00h-.88z"


def test_a_nodes_page_says_why_it_is_avoided_to_those_whom_it_concerns(control, team):
    control.on_local_nodes(node("n1"))
    eventually(lambda: team.admin.get("nodes/")["results"])
    now, owner = timezone.now(), User.objects.get(username="submitter")
    Avoidance.objects.create(
        node="n1", owner=owner, failures=5, times=1, since=now, until=now + timedelta(hours=1)
    )
    pages = {name: pages_of(name).get("/nodes/n1/").text for name in ("admin", "submitter", "viewer")}
    assert [("5 jobs of submitter in a row" in each, "/clear/" in each) for each in pages.values()] == [
        (True, True),
        (True, False),
        (False, False),
    ]
    assert "5 jobs of" not in pages_of("admin").post("/nodes/n1/clear/", follow=True).text


def test_a_queues_page_shows_its_share_of_each_class_of_nodes(control, api):
    control.on_local_nodes(node("east", gpu=8, labels={"pool": "east"}), node("west", gpu=4))
    api.apply(queue("a", nodeSelector={"pool": "east"}, deserved={"cpu": "unlimited"}))
    api.submit(job("train", "sleep 60", queue="a", gpu=3))
    [found] = eventually(lambda: api.get("queues/a/")["status"].get("nodeClasses"))
    assert (found["examples"], found["fairShare"][GPU]) == (["east"], "3")
    page = pages_of("admin").get("/queues/a/").text
    assert "Its share by class of nodes" in page and "unlimited" in page
