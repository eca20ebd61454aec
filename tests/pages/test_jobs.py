import re

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

from batchyard.jobs.models import Job
from batchyard_frontend.templatetags.batchyard import as_yaml
from tests.support.manifests import GPU, job, node, queue, template
from tests.support.teams import pages_of

FORM = {"image": "trainer", "command": "train", "queue": "default"}


@pytest.fixture
def pages(api):
    return pages_of("admin")


@pytest.mark.parametrize(
    ("field", "typed"),
    [
        ("memory", "16 GB"),
        ("cpu", "lots"),
        ("name", "My Job"),
        ("env", "NO_VALUE"),
        ("volumes", "Claim!:/data"),
        ("namespace", "kube-system"),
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
        ("pytorch", {"master": 1, "worker": 2}),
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
