import html
import re

import pytest
import yaml
from django.core.files.uploadedfile import SimpleUploadedFile

from batchyard.jobs.models import Job
from batchyard_frontend.templatetags.batchyard import as_yaml
from batchyard_jobflow.models import JobTemplate, Schedule
from tests.support.manifests import GPU, cronjob, flow, job, node, queue, step, template
from tests.support.teams import pages_of

FORM = {"image": "trainer", "command": "train", "queue": "default"}
SIZED = template(
    parameters=[{"name": "workers", "default": 2}, {"name": "memory", "default": "1Gi"}, {"name": "data"}],
    replicas="${{ params.workers }}",
    memory="${{ params.memory }}",
    env=[{"name": "DATA", "value": "${{ params.data }}"}],
)


@pytest.fixture
def pages(api):
    return pages_of("admin")


def container():
    return Job.objects.latest("id").spec["tasks"][0]["template"]["spec"]["containers"][0]


def words(page):
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", page.text)).split())


def opened(pages, path):
    form = pages.get(path).context["form"]
    return {field.name: field.value() or "" for field in form}


@pytest.mark.parametrize(
    ("field", "typed"),
    [
        ("memory", "16 GB"),
        ("cpu", "lots"),
        ("name", "My Job"),
        ("env", "NO_VALUE"),
        ("volumes", "Claim!:/data"),
        ("namespace", "kube-system"),
        ("time_limit", "4 hours"),
        ("time_limit", "0"),
        ("labels", "a b=c"),
    ],
)
def test_an_error_stands_beside_its_field_and_keeps_what_was_typed(pages, field, typed):
    page = pages.post("/submit/", FORM | {field: typed})
    assert (list(page.context["form"].errors), typed in page.text, Job.objects.count()) == ([field], True, 0)


@pytest.mark.parametrize(
    ("framework", "tasks"),
    [
        ("", {"worker": 3}),
        ("tensorflow", {"worker": 3}),
        ("pytorch", {"worker": 3}),
        ("mpi", {"master": 1, "worker": 3}),
        ("ray", {"head": 1, "worker": 2}),
    ],
)
def test_the_form_makes_each_frameworks_tasks(pages, framework, tasks):
    more = {"framework": framework, "replicas": 3, "gpus": 2, "retries": 1, "env": "A=b=c\r\n\r\n"}
    assert (
        pages.post("/submit/", FORM | more | ({"command": ""} if framework == "ray" else {})).status_code
        == 302
    )
    spec = Job.objects.get().spec
    assert {each["name"]: each["replicas"] for each in spec["tasks"]} == tasks
    [container] = spec["tasks"][-1]["template"]["spec"]["containers"]
    assert (container["env"], container["resources"]) == (
        [{"name": "A", "value": "b=c"}],
        {"limits": {GPU: "2"}},
    )


def test_yaml_is_opened_checked_applied_and_cloned(pages):
    text = as_yaml(job("mine"))
    file = SimpleUploadedFile("job.yaml", text.encode("utf-16"))
    assert (
        pages.post("/submit/yaml/", {"load": "", "file": file}).context["form"]["manifests"].value() == text
    )
    assert 'data-line="1"' in pages.post("/submit/yaml/", {"manifests": "x: 1", "check": 1}).text
    assert "It is valid" in pages.post("/submit/yaml/", {"manifests": text, "check": 1}).text
    assert not Job.objects.exists()
    job_id = pages.post("/submit/yaml/", {"manifests": text})["Location"].split("/")[2]
    assert "name: mine-2" in pages.get(f"/submit/yaml/?clone={job_id}").text


def test_a_template_is_filled_in(api, pages):
    [key] = api.apply(template(parameters=[{"name": "n", "type": "integer"}], replicas="${{ params.n }}"))
    refused = pages.post(f"/submit/templates/{key}/", {"parameters.n": "x"})
    assert list(refused.context["form"].errors) == ["parameters.n"]
    pages.post(f"/submit/templates/{key}/", {"parameters.n": "3"})
    assert Job.objects.get().counts["total"] == 3


def test_it_says_whether_a_job_would_start_wait_or_never_fit(control, api, pages):
    control.on_local_nodes(node("n1", gpu=4))
    api.reaches(api.submit(job(script="sleep 999", gpu=2)), "Running")
    api.apply(queue("capped", capability={GPU: 1}))
    headings = [
        re.search("<h2>(.*?)</h2>", pages.post("/submit/", FORM | {"check": 1} | more).text)[1]
        for more in ({"gpus": 2}, {"gpus": 3}, {"gpus": 5}, {"gpus": 2, "queue": "capped"})
    ]
    assert headings == ["It would start now", "It would wait", "It would never fit", "It would never fit"]
    assert "lacks free nvidia.com/gpu" in api.ok("POST", "jobs/check/", job("other", gpu=3))["reason"]
    assert Job.objects.count() == 1


def test_the_job_form_shows_all_its_errors_at_once(api, pages):
    api.submit(job("taken"))
    typed = {"image": "", "name": "taken", "cpu": "four", "memory": "4 GB", "replicas": 0, "env": "é=1"}
    assert set(pages.post("/submit/", FORM | typed).context["form"].errors) == set(typed)
    assert "That is 16 bytes" in pages.post("/submit/", FORM | {"memory": "16"}).text
    assert Job.objects.count() == 1


def test_the_template_form_shows_all_its_errors_at_once(api, pages):
    [key] = api.apply(SIZED)
    typed = {"parameters.workers": "0", "parameters.memory": "4 GB", "parameters.data": "", "name": "A"}
    errors = pages.post(f"/submit/templates/{key}/", typed).context["form"].errors
    assert set(errors) == set(typed)
    assert errors["parameters.workers"][0].startswith("with this value, the job's tasks have 0 replicas")
    assert errors["parameters.memory"][0].startswith("'4 GB' is not a quantity")
    typed |= {"parameters.memory": "2Gi", "parameters.data": "x", "name": ""}
    assert list(pages.post(f"/submit/templates/{key}/", typed).context["form"].errors) == [
        "parameters.workers"
    ]


@pytest.mark.parametrize(("chosen", "blamed"), [("", "parameters.queue"), ("gone", "queue")])
def test_a_templates_queue_is_blamed_on_the_field_that_gave_it(api, pages, chosen, blamed):
    [key] = api.apply(template(parameters=[{"name": "queue"}], queue="${{ params.queue }}"))
    page = pages.post(
        f"/submit/templates/{key}/", {"parameters.queue": "default" if chosen else "x", "queue": chosen}
    )
    assert list(page.context["form"].errors) == [blamed]


def test_an_untouched_page_shows_no_error(api, pages):
    [key] = api.apply(SIZED)
    for path, hint in (
        ("/submit/", "Fill in Image to see whether it would start now."),
        (f"/submit/templates/{key}/", "Fill in data to see whether it would start now."),
        ("/submit/yaml/", "Whether it would start now is shown here as you type."),
    ):
        assert words(pages.post(path, opened(pages, path) | {"check": 1})) == hint
        assert all(
            each.startswith("e.g. ") for each in re.findall('placeholder="([^"]+)"', pages.get(path).text)
        )


def test_a_queue_that_takes_no_jobs_is_not_swapped_for_another(pages):
    assert pages.get("/submit/?queue=gone").context["form"].fields["queue"].choices[0] == ("", "Choose…")


@pytest.mark.parametrize(
    ("declared", "sent", "value"),
    [
        ({"default": "lr: 0.1\nbatch: 32"}, "lr: 0.1\r\nbatch: 32", "lr: 0.1\nbatch: 32"),
        ({"default": "\na\r\nb\rc\n"}, "\r\na\r\nb\r\nc\r\n", "\na\r\nb\rc\n"),
        ({"default": "a\nb"}, " c\r\nd ", " c\nd "),
        ({"choices": ["a\nb", ""]}, '"a\\nb"', "a\nb"),
        ({"choices": ["a", ""]}, '""', ""),
        ({"choices": ["a", "b"]}, "", None),
        ({"type": "boolean"}, "", None),
    ],
)
def test_a_parameter_reaches_the_job_as_it_was_shown(api, pages, declared, sent, value):
    [key] = api.apply(
        template(parameters=[{"name": "p"} | declared], env=[{"name": "P", "value": "${{ params.p }}"}])
    )
    path = f"/submit/templates/{key}/"
    control = str(pages.get(path).context["form"]["parameters.p"])
    assert (
        control.startswith("<textarea") if "default" in declared else 'value="" selected>Choose…' in control
    )
    answer = pages.post(path, {"parameters.p": sent})
    if value is None:
        assert (list(answer.context["form"].errors), Job.objects.count()) == (["parameters.p"], 0)
    else:
        assert container()["env"][0].get("value", "") == value


def test_a_default_is_selected_however_its_number_is_spelt(api, pages):
    [key] = api.apply(
        template(parameters=[{"name": "p", "type": "number", "choices": [0.5, 1.0], "default": 1}])
    )
    assert re.search(r'value="1(\.0)?" selected', pages.get(f"/submit/templates/{key}/").text)


def test_a_form_that_is_not_complete_becomes_yaml_too(pages):
    page = pages.post("/submit/", FORM | {"image": "", "env": "A", "cpu": "2", "as_yaml": ""}, follow=True)
    [written] = yaml.safe_load(page.context["form"]["manifests"].value())["spec"]["tasks"]
    assert written["template"]["spec"]["containers"] == [
        {"name": "main", "image": "", "command": ["sh", "-c", "train"], "resources": {"limits": {"cpu": "2"}}}
    ]
    assert "Environment is left out: Line 1 is not like NAME=value." in page.text


def test_a_file_that_is_not_opened_leaves_the_text(api, pages):
    path = f"/submit/yaml/?clone={api.submit(job())}"
    for file in ({}, {"file": SimpleUploadedFile("job.yaml", b"a: \xff\xff")}):
        page = pages.post(path, {"load": "", "manifests": "typed"} | file)
        assert page.context["form"]["manifests"].value() == "typed"


def test_no_page_says_that_a_job_would_start_if_it_would_be_refused(api, pages):
    [key, _] = api.apply(template(), job("taken"))
    for path, fields in (
        ("/submit/", FORM | {"name": "taken"}),
        (f"/submit/templates/{key}/", {"name": "taken"}),
        ("/submit/yaml/", {"manifests": as_yaml(job("taken", script="false"))}),
    ):
        assert re.match(
            "It would be refused .* is named taken", words(pages.post(path, fields | {"check": 1}))
        )
    same = {"manifests": as_yaml(job("taken")), "check": 1}
    assert words(pages.post("/submit/yaml/", same)) == "It is valid Job taken would be unchanged."


def test_editing_and_applying_changes_nothing(api, pages):
    steps = flow(step("a", forEach=["07", "08", "1e-3", 8]))["spec"]
    [key] = api.apply(cronjob("@daily", flowTemplate={"spec": steps}))
    path = f"/submit/yaml/?schedule={key}"
    assert "CronJob cron unchanged." in pages.post(path, opened(pages, path), follow=True).text


@pytest.mark.parametrize("text", ["edited", "pasted", "restored"])
def test_a_stale_edit_does_not_resume_a_schedule(api, pages, text):
    [key] = api.apply(cronjob("@daily"))
    fields = opened(pages, path := f"/submit/yaml/?schedule={key}")
    typed = (
        as_yaml(cronjob("@hourly")) if text == "pasted" else fields["manifests"].replace("@daily", "@hourly")
    )
    api.ok("POST", f"cronjobs/{key}/suspend/")
    if text == "restored":  # a draft, in a page that is up to date
        fields = opened(pages, path)
    page = pages.post(path, fields | {"manifests": typed})
    assert "spec.suspend from true to false" in words(page)
    assert (page.context["form"]["manifests"].value(), Schedule.objects.get().is_suspended) == (typed, True)
    meant = yaml.safe_load(typed)
    meant["metadata"]["resourceVersion"] = re.search(r"set this field to ([\w-]+)", page.text)[1]
    pages.post(path, fields | {"manifests": as_yaml(meant)})
    assert Schedule.objects.get().manifest["spec"]["schedule"] == "@hourly"


def test_a_stale_edit_undoes_neither_a_change_to_a_template_nor_its_deletion(api, alice, bob, pages):
    bob.apply(template(script="older"))
    [key] = alice.apply(template(script="first"))
    fields = opened(pages, path := f"/submit/yaml/?template={key}")
    alice.apply(template(script="second"))
    assert "has changed since this text was taken from it" in pages.post(path, fields).text
    fresh = opened(pages, path)
    pages.post(path, fresh | {"manifests": fresh["manifests"].replace("second", "third")})
    assert "third" in str(JobTemplate.objects.get(id=key).manifest)
    copy = pages.post(path, fresh | {"manifests": fresh["manifests"].replace("name: stage", "name: copy")})
    assert copy.status_code == 302
    alice.ok("DELETE", f"templates/{key}/", status=204)
    assert "has since been deleted" in pages.post(path, fresh).text
    assert sorted(JobTemplate.objects.values_list("name", "author__username")) == [
        ("copy", "admin"),
        ("stage", "bob"),
    ]
