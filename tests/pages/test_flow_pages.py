import html
import random
import re
from itertools import combinations
from types import SimpleNamespace
from urllib.parse import urljoin

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from batchyard.jobs.models import Diagnosis, Job
from batchyard_client import flows
from batchyard_client.commands.flows import draw_flow, flow_row
from batchyard_frontend.flows.layout import HEIGHT, WIDTH, lay_out
from batchyard_frontend.flows.progress import Progress
from batchyard_jobflow.models import Flow, JobTemplate, Schedule
from batchyard_scheduler.model.mentions import mention_job
from tests.support.manifests import cronjob, flow, job, step, template
from tests.support.teams import pages_of

MARKUP = "<script>alert(1)</script>"


def in_team(name="flow", steps=None):
    """A template, a schedule and a flow."""
    work = {"spec": job(queue="team")["spec"]}
    return (
        template(name, parameters=[{"name": "p", "default": MARKUP, "description": MARKUP}], queue="team"),
        cronjob("30 2 * * *", name, jobTemplate=work, timeZone="Europe/Berlin"),
        flow(*(steps or [step("a", template=name)]), name=name, queue="team"),
    )


def commands_on(page):
    return set(re.findall(r'name="command" value="(\w+)"', page.text))


def test_boxes_never_touch_and_edges_run_to_the_right():
    chance = random.Random(1)
    for _ in range(20):
        sources = {f"s{n}": [f"s{m}" for m in range(n) if chance.random() < 0.12] for n in range(25)}
        layout = lay_out(sources)
        for (x, y), (other_x, other_y) in combinations(layout.corners.values(), 2):
            assert abs(x - other_x) > WIDTH or abs(y - other_y) > HEIGHT
        assert all(
            0 < x < layout.width - WIDTH and 0 < y < layout.height - HEIGHT
            for x, y in layout.corners.values()
        )
        assert all(layout.corners[a][0] < layout.corners[b][0] for a, b in layout.paths)
        assert len(layout.paths) == sum(map(len, sources.values()))


def test_needless_crossings_are_undone():
    corners = lay_out({"a": [], "b": [], "c": [], "z": ["c"], "x": ["a"], "y": ["b"]}).corners
    assert [corners[each][1] for each in "abc"] == [corners[each][1] for each in "xyz"]


def test_the_graph_shows_conditions_and_fan_out_and_opens_on_the_failure(desk):
    steps = step("a"), step("b", "a", forEach=[MARKUP, "y"]), step("c", "b", when="failure")
    desk.start(flow(*steps)).finish("a", output=f"items={MARKUP}").finish("b-0").finish("b-1", code=1)
    client = pages_of("admin")
    page = client.get(f"/flows/{desk.id}/?step=nonsense")
    assert page.context["step"].name == "b"
    for text in ("1 of 2 failed", "on failure", "edge failure", f"/jobs/{desk.job('b-1').id}/?tab=logs"):
        assert text in page.text
    assert len(client.get(f"/flows/{desk.id}/?step=b&phase=Failed").context["items"]) == 1
    for query in ("step=a", "step=b", "tab=manifest"):
        text = client.get(f"/flows/{desk.id}/?{query}").text
        assert "&lt;script&gt;" in text
        assert MARKUP not in text


def test_a_large_flow_is_drawn_in_groups_and_in_part(api):
    wide = [step(f"w{n}", "c249", template="stage") for n in range(60)]
    chain = [step(f"c{n}", *[f"c{n - 1}"][:n], template="stage") for n in range(250)]
    path, client = f"/flows/{api.apply(template(), flow(*chain, *wide))[-1]}/", pages_of("admin")
    assert "200 steps nearest to c0, of 310" in client.get(path).text
    boxes = client.get(f"{path}?step=w33").context["drawing"].boxes
    assert (len(boxes), boxes[-1].lines, boxes[-1].is_chosen) == (200, ["w0 +59"], True)
    assert len(client.get(f"{path}?tab=steps&like=w0&page=2").context["steps"]) == 10
    [(found, detail)] = client.get(f"{path}?tab=steps&q=W59&phase=Pending").context["steps"]
    assert (found.name, detail) == ("w59", "it waits for c249")


@pytest.mark.parametrize(
    ("counts", "headline"),
    [
        ({"Completed": 49, "Failed": 1}, "1 of 50 failed"),
        ({"Completed": 50}, "50 of 50 completed"),
        ({"Completed": 12, "Running": 4, "Pending": 34}, "12 of 50 completed"),
        ({"Running": 4, "Pending": 46}, "4 of 50 running"),
        ({"Completed": 47, "Aborted": 3}, "3 of 50 aborted"),
    ],
)
def test_a_box_gives_a_number_with_the_phase_that_it_counts(counts, headline):
    assert Progress(counts).headline == headline


def test_a_good_run_with_a_skipped_step_does_not_read_as_unfinished(desk):
    desk.start(flow(step("a"), step("alarm", "a", when="failure"))).finish("a")
    text = pages_of("admin").get("/flows/").text
    assert "1/2" not in text
    assert ">1 completed</span>" in text
    assert ">1 skipped</span>" in text
    assert flow_row(flows.Flow(desk.flow))[1:3] == ("Completed", "1 completed, 1 skipped")


def test_a_step_that_ran_before_a_retry_links_to_its_job(desk, capsys):
    desk.start(flow(step("a"), step("alarm", "a", when="failure"))).finish("a", code=1).finish("alarm")
    desk.command("retry")
    text = pages_of("admin").get(f"/flows/{desk.id}/?step=alarm").text
    assert f"/jobs/{desk.job('alarm').id}/?tab=logs" in text.partition("Before the flow was retried")[2]
    draw_flow(flows.Flow(desk.flow))
    assert "flow-alarm before the retry" in capsys.readouterr().out


def test_the_graph_opens_where_the_work_is(desk):
    desk.start(flow(step("a"), step("x", forEach=[0, 1]), step("y", "x")))
    client, chosen = pages_of("admin"), []
    for name, code in (("x-0", 0), ("a", 1), ("x-1", 0)):
        desk.finish(name, code=code)
        chosen.append(client.get(f"/flows/{desk.id}/").context["step"].name)
    assert chosen == ["x", "x", "a"]


def test_a_suspended_step_and_its_job_read_as_such(desk):
    desk.api.command(desk.start(flow(step("a"))).job("a").id, "suspend")
    text = pages_of("admin").get(f"/flows/{desk.settle().id}/").text
    assert "suspended by admin" in text
    assert "Aborted<" not in text


def test_the_table_says_why_a_step_waits_and_hides_other_teams_jobs(team, desk):
    [key] = team.submitter.apply(flow(step("a"), queue="team"))
    other = mention_job(SimpleNamespace(name="secret", queue="elsewhere", user="outsider"))
    diagnosis = Diagnosis.objects.create(id="d", code="Queued", message=f"it is behind {other}")
    Job.objects.filter(id=desk.settle().job("a").id).update(diagnosis=diagnosis)
    for user, words in (
        ("admin", "It is behind job secret"),
        ("viewer", "It is behind a job of another team"),
    ):
        assert words in pages_of(user).get(f"/flows/{key}/?tab=steps").text


def test_a_run_does_not_link_to_its_deleted_schedule(api):
    [key] = api.apply(cronjob("@daily", flowTemplate={"spec": flow(step("a"))["spec"]}))
    run = api.ok("POST", f"cronjobs/{key}/trigger/", status=201)["id"]
    api.ok("DELETE", f"cronjobs/{key}/", status=204)
    text = pages_of("admin").get(f"/flows/{run}/").text
    assert key not in text
    assert "A schedule that was deleted" in text


def test_no_link_leads_to_a_page_that_is_gone_or_hidden(team, desk):
    work = {"spec": flow(step("a", template="stage"), step("b", "a"), queue="team")["spec"]}
    keys = team.submitter.apply(
        template(queue="team"), *(cronjob("@yearly", n, flowTemplate=work) for n in "xy")
    )
    for key in keys[1:]:
        team.submitter.ok("POST", f"cronjobs/{key}/trigger/", status=201)
    desk.settle().finish(*desk.running)
    team.submitter.ok("DELETE", f"cronjobs/{keys[1]}/", status=204)
    team.submitter.ok("DELETE", f"jobs/{Job.objects.earliest('id').id}/", status=204)
    client, paths = pages_of("viewer"), ["/flows/"]
    for path in paths:
        page = client.get(path)
        assert page.status_code == 200, path
        links = re.findall(r'<a [^>]*href="([^"#]+)', page.text.partition("<main")[2])
        if path.startswith("/flows/"):
            paths += {urljoin(path, html.unescape(each)) for each in links} - set(paths)
    assert any(each.endswith("tab=logs") for each in paths)


def test_lists_with_rows_offer_to_add_one(team):
    team.submitter.apply(*in_team())
    for path, kind in (("", "flow"), ("templates/", "template"), ("schedules/", "schedule")):
        assert f"Add a {kind}" in pages_of("submitter").get(f"/flows/{path}").text


def test_commands_follow_the_phase(desk):
    desk.start(flow(step("a"), step("b", "a")))
    client, path = pages_of("admin"), f"/flows/{desk.id}/"
    for command, offered in (
        ("suspend", {"resume", "abort"}),
        ("resume", {"suspend", "abort"}),
        ("abort", {"retry"}),
    ):
        client.post(f"{path}command/", {"command": command})
        desk.settle()
        assert commands_on(client.get(path)) == offered | {"delete"}
    refused = client.post(f"{path}command/", {"command": "suspend", "back": path}, follow=True)
    assert "cannot be suspended" in refused.text
    assert client.post(f"{path}command/", {"command": "delete"}).url == "/flows/"
    assert not Flow.objects.exists()


def test_a_clone_takes_parameters_and_shows_errors_beside_them(api):
    parameters = [{"name": "n", "default": 1}, {"name": "text", "default": "a\nb"}]
    path, client = f"/flows/{api.apply(flow(step('a'), parameters=parameters))[0]}/clone/", pages_of("admin")
    assert "<textarea" in client.get(path).text
    for field, value in (("parameters.n", "many"), ("name", "flow"), ("name", "No Name")):
        assert list(client.post(path, {field: value}).context["form"].errors) == [field]
    page = client.post(path, {"parameters.n": "7", "parameters.text": "a\r\nb"}, follow=True)
    assert (page.context["flow"].name, page.context["parameters"]) == (
        "flow-2",
        [("n", "7"), ("text", "a\nb")],
    )


def test_a_clone_shows_every_error_at_once_beside_the_parameter_behind_it(api):
    spec = job(replicas="${{ params.workers }}", memory="${{ params.memory }}")["spec"]
    spec["minAvailable"] = "${{ params.least }}"
    defaults = {"least": 1, "workers": 1, "memory": "1Gi", "rate": 0.5, "fine": "a", "flag": True}
    parameters = [{"name": name, "default": value} for name, value in defaults.items()]
    [key] = api.apply(flow(step("a", job=spec), parameters=parameters))
    typed = {"least": "4", "workers": "4", "memory": "4 GB", "rate": "fast", "fine": "b", "flag": "maybe"}
    data = {f"parameters.{name}": value for name, value in typed.items()} | {"name": "No Name"}
    page = pages_of("admin").post(f"/flows/{key}/clone/", data)
    errors = page.context["form"].errors
    assert set(errors) == {"name", "parameters.memory", "parameters.rate", "parameters.flag"}
    assert "4 GB" in errors["parameters.memory"][0]
    assert "spec." not in str(errors)
    assert 'value="4 GB"' in page.text
    assert Flow.objects.count() == 1


def test_a_clone_that_no_field_can_mend_says_why_above_the_form(api):
    [stage, key] = api.apply(template(), flow(step("a", template="stage")))
    api.ok("DELETE", f"templates/{stage}/", status=204)
    form = pages_of("admin").post(f"/flows/{key}/clone/", {"name": "other"}).context["form"]
    assert list(form.errors) == ["__all__"]
    assert "needs the JobTemplate stage" in form.non_field_errors()[0]


@pytest.mark.parametrize("value", ["a\r\nb\n", "\na", "a\rb", " 007 ", "", ["07", 1e-3]])
def test_an_untouched_parameter_is_cloned_exactly(api, value):
    [key] = api.apply(flow(step("a"), parameters=[{"name": "p", "default": value}]))
    client, path = pages_of("admin"), f"/flows/{key}/clone/"
    field = client.get(path).context["form"]["parameters.p"]
    sent = re.sub(r"\r\n?|\n", "\r\n" if field.widget_type == "textarea" else "", field.value())
    clone = client.post(path, {"parameters.p": sent}, follow=True).context["flow"]
    assert clone.manifest["spec"]["parameters"][0]["default"] == value


def test_work_is_shown_to_viewers_and_managed_by_its_owner_and_admins(team):
    ids = team.submitter.apply(*in_team("secret-work"))
    outsider, viewer, owner, lead = map(pages_of, ("outsider", "viewer", "submitter", "lead"))
    for prefix, key in zip(("/flows/templates/", "/flows/schedules/", "/flows/"), ids, strict=True):
        path = f"{prefix}{key}/"
        assert "secret-work" in viewer.get(prefix).text
        assert "secret-work" not in outsider.get(prefix).text
        assert outsider.get(path).status_code == 404
        assert not commands_on(page := viewer.get(path))
        assert not any(text in page.text for text in (">Edit<", ">Clone<", MARKUP))
        assert "delete" in commands_on(owner.get(path)) & commands_on(lead.get(path))
        statuses = [
            each.post(f"{path}command/", {"command": "delete"}).status_code
            for each in (outsider, viewer, lead)
        ]
        assert statuses == [404, 403, 302]
    assert not any(model.objects.exists() for model in (JobTemplate, Schedule, Flow))


def test_a_viewer_cannot_clone(team):
    path = f"/flows/{team.submitter.apply(*in_team())[-1]}/clone/"
    statuses = [pages_of(name).post(path).status_code for name in ("outsider", "viewer", "lead")]
    assert statuses == [404, 403, 302]


def test_a_schedule_shows_its_times_and_runs_of_both_kinds(api):
    [key], client = api.apply(cronjob("30 4 * * *", timeZone="Europe/Berlin")), pages_of("admin")
    path = f"/flows/schedules/{key}/"
    assert len(re.findall("04:30 CES?T", client.get(path).text)) == 5
    client.post(f"{path}command/", {"command": "trigger"})
    api.apply(cronjob("@daily", flowTemplate={"spec": flow(step("a"))["spec"]}))
    for command in ("trigger", "suspend"):
        client.post(f"{path}command/", {"command": command})
    page = client.get(path)
    assert [each.route for each in page.context["page"].rows] == ["flows:flow", "jobs:job"]
    assert page.context["times"] == []
    assert path in client.get(f"/flows/{page.context['page'].rows[0].id}/").text
    client.post(f"{path}command/", {"command": "resume"})
    assert not Schedule.objects.get().is_suspended


def test_the_list_is_filtered_by_its_address(team):
    team.submitter.apply(*in_team("theirs"))
    team.admin.ok("POST", f"flows/{team.admin.apply(flow(step('a'), name='mine'))[0]}/suspend/")
    expected = {"q=HEIR": ["theirs"], "queue=org": ["theirs"], "owner=admin": ["mine"], "page=2": []}
    expected |= {"phase=Suspended": ["mine"], "phase=Unfinished&page=x": ["mine", "theirs"], "parent=x": []}
    client = pages_of("admin")
    for query, names in expected.items():
        assert [each.name for each in client.get(f"/flows/?{query}").context["page"].rows] == names


def test_the_number_of_queries_is_fixed(team, desk):
    client, counts = pages_of("lead"), []
    for names in ("a", "bcdef"):
        steps = [step(name, forEach=list(names)) for name in names]
        for name in names:
            key = team.submitter.apply(*in_team(name, steps))[-1]
        desk.settle()
        client.get("/flows/")
        with CaptureQueriesContext(connection) as queries:
            for path in ("", "templates/", "schedules/", f"{key}/", f"{key}/?tab=steps"):
                assert client.get(f"/flows/{path}").status_code == 200
        counts.append(len(queries))
    assert counts[0] == counts[1]
