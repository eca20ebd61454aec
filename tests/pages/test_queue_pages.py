import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from batchyard.queues.models import Figures, Queue
from tests.support.manifests import GPU, job, node, queue
from tests.support.teams import give_role, pages_of, publish_cluster
from tests.support.waiting import eventually

FOREVER = "trap 'exit 0' TERM; sleep 999 & wait"


class Editor:
    """Sends what a browser would: every field of the form as it was last shown, with some changed."""

    def __init__(self, username, path):
        self.client, self.path = pages_of(username), path
        self.page = self.client.get(path)

    def press(self, button, changes=()):
        context = self.page.context
        values = {field.name: field.value() for field in context["form"] if field.value() is not None}
        values |= {"version": context["version"], "previewed": context.get("previewed", ""), button: ""}
        self.page = self.client.post(self.path, values | dict(changes))
        return self.page

    def save(self, changes=()):
        assert not self.press("preview", changes).context["form"].errors
        assert self.press("save").status_code == 302


@pytest.fixture
def scheduling(control, api):
    control.on_local_nodes(node("n1", gpu=8))
    eventually(lambda: api.get("status/")["scheduling"])


def stored(name):
    return Queue.objects.get(name=name).manifest


def test_the_tree_shows_known_queues_with_the_figures_of_one_resource(team):
    figures = {"guarantee": 1, "deserved": 2, "fairShare": 3, "used": 4, "demand": 5, "ceiling": 8}
    status = {key: {GPU: str(amount), "memory": f"{amount}Gi"} for key, amount in figures.items()}
    Figures.objects.create(queue="team", status=status)
    rows = pages_of("viewer").get("/queues/?resource=nonsense").context["rows"]
    assert [(row["name"], len(row["indent"])) for row in rows] == [("default", 0), ("org", 0), ("team", 1)]
    assert (rows[2]["bar"]["used"][:2], rows[1]["bar"]["deserved"].text) == (("4", "50.00%"), "8")
    assert "use 4Gi" in pages_of("viewer").get("/queues/?resource=memory").text
    assert pages_of("viewer").get("/queues/other/").status_code == 404


def test_a_queue_shows_waiting_jobs_and_members_only_to_its_viewers(team):
    team.admin.ok("PATCH", "queues/org/", {"spec": {"access": {"openToAll": True, "allow": ["hostPath"]}}})
    team.submitter.submit(job("secret-work", queue="team"))
    seen, unseen = (pages_of(name).get("/queues/team/").text for name in ("viewer", "outsider"))
    assert all(text in seen and text not in unseen for text in ("secret-work", ">lead<"))
    assert "hostPath volumes" in unseen
    assert "/queues/team/edit/" not in seen


@pytest.mark.parametrize("name", ["new", "a.b", "edit"])
def test_a_queue_is_created_closed_opened_and_deleted(team, name):
    Editor("lead", "/queues/_new/?parent=org").save(
        {"name": name, "other": "x.io/y", "other-capability": "2"}
    )
    assert stored(name)["spec"].items() >= {"parent": "org", "capability": {"x.io/y": "2"}}.items()
    lead = pages_of("lead")
    for command, state in (("close", "Closed"), ("open", "Open")):
        lead.post(f"/queues/{name}/command/", {"command": command})
        assert lead.get(f"/queues/{name}/").context["status"]["state"] == state
    assert lead.post(f"/queues/{name}/command/", {"command": "delete"}).url == "/queues/"
    assert not Queue.objects.filter(name=name).exists()


@pytest.mark.parametrize("username", ["admin", "lead"])
def test_what_was_not_changed_survives_a_save(team, username):
    access = {
        "openToAll": False,
        "namespaces": [],
        "serviceAccounts": ["a", "b"],
        "allow": [],
        "maxPriority": 0,
    }
    spec = {
        "weight": {GPU: 3},
        "access": access,
        "minRuntime": 0.7,
        "reclaimable": False,
        "maxRunningJobs": 0,
    }
    metadata = {"name": "team", "labels": {"a": "b"}, "annotations": {"c": "d"}}
    team.admin.apply(queue("team", parent="org", **spec) | {"metadata": metadata})
    before, editor = stored("team"), Editor(username, "/queues/team/edit/")
    assert len(editor.press("preview", {"priority": 5}).context["form"].changes()) == 1
    editor.press("save")
    assert stored("team") == before | {"spec": before["spec"] | {"priority": 5}}


def test_only_a_site_admin_is_offered_access_and_can_clear_it(team):
    changes = {"access.allow": ["hostPath"], "access.namespaces": "a, b", "access.openToAll": "True"}
    lead = Editor("lead", "/queues/team/edit/")
    assert not {"reclaimable", "minRuntime", *changes} & set(lead.page.context["form"].fields)
    lead.save(changes)
    assert "access" not in stored("team")["spec"]
    Editor("admin", "/queues/team/edit/").save(changes)
    assert stored("team")["spec"]["access"] == {
        "allow": ["hostPath"],
        "namespaces": ["a", "b"],
        "openToAll": True,
    }
    Editor("admin", "/queues/team/edit/").save(dict.fromkeys(changes, "") | {"access.allow": []})
    assert stored("team")["spec"]["access"] == {}


def test_a_move_overrules_volcanos_hierarchy(team):
    marks = {"volcano.sh/hierarchy": "root/sci/dev", "volcano.sh/hierarchy-weights": "1/2/3"}
    team.admin.apply(queue("dev") | {"metadata": {"name": "dev", "annotations": marks}})
    Editor("admin", "/queues/dev/edit/").save({"parent": "other"})
    assert stored("dev")["spec"].items() >= {"parent": "other", "weight": 3}.items()


@pytest.mark.parametrize(
    ("changes", "field", "words"),
    [
        ({"name": "team"}, "name", "exists already"),
        ({"name": "<b>"}, "name", "lower-case"),
        ({f"deserved.{GPU}": "many"}, f"deserved.{GPU}", "not a quantity"),
        ({"guarantee.cpu": "4", "capability.cpu": "2"}, "guarantee.cpu", "above the capability"),
        ({"other": "gpus", "other-deserved": "1"}, "other-deserved", "did you mean"),
        ({"other-deserved": "1"}, "other", "Name the resource"),
        ({"weight": "9" * 30}, "weight", "between"),
        ({"minRuntime": "soon"}, "minRuntime", "length of time"),
        ({"access.namespaces": "ok, NOT"}, "access.namespaces", "NOT"),
    ],
)
def test_an_error_stands_beside_its_field_and_keeps_what_was_typed(team, changes, field, words):
    page = Editor("admin", "/queues/_new/").press("preview", {"name": "fresh"} | changes)
    form = page.context["form"]
    assert words in form.errors[field][0]
    assert all(form[name].value() == value for name, value in changes.items())
    assert "<b>" not in page.text
    assert 'name="save"' not in page.text


def test_nothing_is_saved_unseen_or_over_anothers_edit(team):
    editor = Editor("lead", "/queues/team/edit/")
    assert "You can still save it" in editor.press("preview", {"weight": 2}).text
    assert "not saved yet" in editor.press("save", {"weight": 3}).text
    team.admin.ok("PATCH", "queues/team/", {"spec": {"priority": 7}})
    page = editor.press("save")
    assert "Somebody else has changed" in page.text
    assert stored("team")["spec"]["weight"] == 1
    editor.save()
    assert stored("team")["spec"].items() >= {"weight": 3, "priority": 7}.items()


@pytest.mark.parametrize("button", ["preview", "save"])
def test_a_conflict_keeps_all_that_this_admin_did_not_touch(team, button):
    team.admin.apply(queue("other", capability={"cpu": 4, "x.io/y": 1}, access={"namespaces": ["a"]}))
    editor = Editor("admin", "/queues/other/edit/")
    editor.press("preview", {"weight": 2, "priority": 5, "maxRunningJobs": 3})
    theirs = {
        "parent": "org",
        "state": "Closed",
        "reclaimable": False,
        "capability": {"z.io/z": "2"},
        "nodeSelector": {"a": "b"},
        "access": {"openToAll": False, "namespaces": [], "allow": []},
        "priority": 5,
    }
    team.admin.apply(queue("other", weight=9, **theirs))
    context = editor.press(button).context
    assert [each[:4] for each in context["contested"]] == [("Weight", "1", "9", "2")]
    assert ("State", "Open", "Closed") in [each[:3] for each in context["kept"]]
    editor.save()
    assert stored("other")["spec"].items() >= (theirs | {"weight": 2, "maxRunningJobs": 3}).items()


def test_all_errors_and_warnings_show_at_once_beside_their_fields(team):
    team.admin.apply(queue("other", guarantee={GPU: 4}))
    faults = {f"capability.{GPU}": "2", "guarantee.cpu": "9", "deserved.memory": "lots", "weight": "x"}
    faults |= {"minRuntime": "soon", "access.namespaces": "NOT", "nodeSelector": "a=b c"}
    sound = {f"deserved.{GPU}": "6", "capability.cpu": "8", "capability.memory": "16"}
    form = Editor("admin", "/queues/other/edit/").press("preview", faults | sound).context["form"]
    assert set(form.errors) == set(faults)
    assert "did you mean 16Gi?" in form["capability.memory"].help_text


def test_no_leaf_is_chosen_as_a_parent_unasked_or_without_a_warning(team):
    def parent(username, query=""):
        form = pages_of(username).get(f"/queues/_new/{query}").context["form"]
        assert not form.errors
        return form["parent"].value(), "stops taking jobs" in form["parent"].help_text

    give_role("viewer", "admin", "other")
    assert [parent(name) for name in ("admin", "lead", "viewer")] == [
        ("", False),
        ("org", False),
        ("", False),
    ]
    assert parent("admin", "?parent=default") == ("default", True)
    page = Editor("admin", "/queues/_new/").press("preview", {"name": "new", "parent": "default"})
    assert "Queue default stops taking jobs" in page.context["warnings"][0]


def test_the_tree_shows_what_was_saved_and_what_it_came_to(team):
    def deserved():
        rows = pages_of("admin").get("/queues/").context["rows"]
        return [(each.text, each.note) for row in rows if (each := row["bar"]["deserved"]).text != "0"]

    team.admin.apply(
        queue("org", deserved={GPU: 16}), *(queue(n, parent="org", deserved={GPU: 8}) for n in "ab")
    )
    publish_cluster(node("n1", gpu=24))
    assert deserved() == [("16", ""), ("8", ""), ("8", "")]
    team.admin.apply(queue("org", deserved={GPU: 12}), queue("other", deserved={GPU: 1}, guarantee={GPU: 2}))
    assert deserved() == [("12", ""), ("8", "shrunk to 6"), ("8", "shrunk to 6"), ("1", "raised to 2")]


def test_quota_is_divided_in_one_step_and_never_gained(team):
    team.admin.apply(
        queue("org"), *(queue(name, parent="org", deserved={GPU: 8}) for name in ("team", "a.b"))
    )
    editor = Editor("lead", "/queues/org/divide/")
    assert "No amount differs" in editor.press("preview").text
    page = editor.press("preview", {"deserved.team": "13", "deserved.a.b": "4", "capability.a.b": "x"})
    assert set(page.context["form"].errors) == {"deserved.team", "capability.a.b"}
    editor.save({"deserved.team": "12", "capability.a.b": ""})
    amounts = [stored(name)["spec"]["deserved"] for name in ("org", "team", "a.b")]
    assert amounts == [{}, {GPU: "12"}, {GPU: "4"}]


@pytest.mark.parametrize(
    ("command", "state", "meanwhile"),
    [
        ("close", "closing_state", ("POST", "queues/", queue("new", parent="other"))),
        ("open", "closing_state", ("POST", "queues/", queue("new", parent="other"))),
        ("delete", "deleting_state", ("PATCH", "queues/other/", {"spec": {"weight": 2}})),
        (
            "delete",
            "deleting_state",
            ("POST", "memberships/", {"queue": "other", "user": "lead", "role": "admin"}),
        ),
    ],
)
def test_a_command_does_nothing_to_a_queue_that_has_changed(team, command, state, meanwhile):
    team.admin.apply(queue("other", state="Closed" if command == "open" else "Open"))
    client = pages_of("admin")

    def ask():
        return {"command": command, "seen": client.get("/queues/other/").context[state], "back": "/queues/"}

    asked = ask()
    team.admin.send(*meanwhile)
    before = stored("other")
    assert (
        "has changed since you were asked" in client.post("/queues/other/command/", asked, follow=True).text
    )
    assert stored("other") == before
    client.post("/queues/other/command/", ask())
    assert not Queue.objects.filter(manifest=before).exists()


def test_changes_need_an_admin_of_the_queue_above(team):
    for username, name, status in (
        ("outsider", "team", 404),
        ("submitter", "team", 403),
        ("lead", "org", 403),
    ):
        client = pages_of(username)
        assert client.get(f"/queues/{name}/edit/").status_code == status
        assert client.post(f"/queues/{name}/command/", {"command": "close"}).status_code == status
    assert pages_of("submitter").get("/queues/_new/").status_code == 403
    page = Editor("lead", "/queues/team/edit/").press("preview", {f"guarantee.{GPU}": "3"})
    assert "raises the guarantee of queue org" in page.text


@pytest.mark.parametrize("path", ["/queues/", "/queues/org/"])
def test_the_number_of_queries_is_fixed(team, path):
    client, counts = pages_of("lead"), []
    for names in ("a", "bcdefg"):
        team.admin.apply(*(each for n in names for each in (queue(n, parent="org"), job(n, queue=n))))
        client.get(path)
        with CaptureQueriesContext(connection) as queries:
            assert client.get(path).status_code == 200
        counts.append(len(queries))
    assert counts[0] == counts[1]


def test_a_queue_admins_preview_names_only_what_they_may_view(scheduling, api, alice):
    api.apply(queue("org", priority=1), queue("team", parent="org"), queue("secret"))
    give_role("alice", "admin", "org")
    api.reaches(api.submit(job("ours", FOREVER, queue="team", replicas=8, minimum=1, gpu=1)), "Running")
    api.waits(api.submit(job("secret-job", FOREVER, queue="secret", replicas=4, gpu=1)), "NoNodeFits")
    change = [queue("team", parent="org", capability={GPU: 4})]
    assert [each["name"] for each in api.ok("POST", "preview/", change)["start"]] == ["secret-job"]
    answer = alice.send("POST", "preview/", change)
    assert answer.json["hidden"] == {"start": 1, "evict": 0}
    [evicted] = answer.json["evict"]
    assert evicted["name"] == "ours"
    assert evicted["message"].startswith("reclaimed for a job of another team: queue org held")
    assert b"secret" not in answer.content
    page = Editor("alice", "/queues/team/edit/").press("preview", {f"capability.{GPU}": "4"}).text
    assert "1 job that you may not view" in page
    assert "secret" not in page
    give_role("alice", "viewer", "secret")
    assert "for job secret-job" in alice.ok("POST", "preview/", change)["evict"][0]["message"]
    assert alice.send("POST", "preview/", [queue("secret")]).status == 403
    assert alice.send("GET", "snapshot/").status == 403


def test_a_preview_says_who_goes_when_a_minimum_runtime_ends(scheduling, api):
    api.apply(queue("a", deserved={GPU: 8}, minRuntime="1h"), queue("b"))
    api.reaches(api.submit(job("young", FOREVER, queue="a", gpu=8)), "Running")
    api.waits(api.submit(job("owner", FOREVER, queue="b", gpu=8)), "NoNodeFits")
    change = [queue("a", minRuntime="1h"), queue("b", deserved={GPU: 8})]
    preview = api.ok("POST", "preview/", change)
    [start], [evict] = preview["start"], preview["evict"]
    assert (start["name"], evict["name"], "for job owner" in evict["message"]) == ("owner", "young", True)
    assert 3000 < evict["afterSeconds"] == start["afterSeconds"] <= 3600
    # Once the job would go in any case, only a change that brings that forward evicts it.
    api.apply(*change)
    assert api.ok("POST", "preview/", queue("b", deserved={GPU: 8}, weight=2))["evict"] == []
    assert [each["afterSeconds"] for each in api.ok("POST", "preview/", queue("a"))["evict"]] == [0]
    spared = api.ok("POST", "preview/", [queue("a", deserved={GPU: 8}), queue("b")])
    assert spared["start"] + spared["evict"] == []


def test_a_save_evicts_no_job_that_its_preview_did_not_name(scheduling, api):
    api.apply(queue("a", priority=1), queue("b"))
    api.reaches(api.submit(job("victim", FOREVER, queue="a", gpu=8)), "Running")
    editor = Editor("admin", "/queues/b/edit/")
    assert "evict nothing" in editor.press("preview", {f"deserved.{GPU}": "8"}).text
    api.waits(api.submit(job("owner", FOREVER, queue="b", gpu=8)), "NoNodeFits")
    page = editor.press("save").text
    assert ("not saved yet" in page, ">victim<" in page, stored("b")["spec"]["deserved"]) == (True, True, {})
    assert editor.press("save").status_code == 302
