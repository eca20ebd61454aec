import re

import pytest

from batchyard.jobs.models import Job
from batchyard.manifests import kinds, metadata
from tests.support.manifests import cronjob, flow, job, queue, step, template


def generated(prefix="sweep-"):
    return flow(step("a")) | {"metadata": {"generateName": prefix}}


def test_each_flow_with_a_generated_name_is_a_new_one(desk):
    api = desk.api
    names = [each["name"] for _ in "12" for each in api.ok("POST", "apply/", [generated()] * 2)["results"]]
    first, again = (api.ok("POST", "flows/", generated(), 201, {"Idempotency-Key": "k"}) for _ in "12")
    names += [first["name"], api.ok("POST", f"flows/{again['id']}/clone/", {}, 201)["name"]]
    assert all(re.fullmatch("sweep-[a-z0-9]{5}", name) for name in names)
    assert (first["id"], desk.settle().running) == (again["id"], sorted(f"{name}-a" for name in names))
    assert len(api.ok("POST", "flows/", generated("x" * 63), 201)["name"]) == 63
    assert "metadata.generateName: " in api.send("POST", "flows/", generated("Sweep_")).refusal[1]


def test_a_generated_name_that_is_taken_is_generated_again(desk, monkeypatch):
    names = iter(["sweep-aaaaa", "sweep-aaaaa", "sweep-bbbbb"])
    for module in (kinds, metadata):
        monkeypatch.setattr(module, "with_new_suffix", lambda name: next(names))
    results = [desk.api.ok("POST", "apply/", generated())["results"][0] for _ in "12"]
    assert [(each["name"], each["action"]) for each in results] == [
        ("sweep-aaaaa", "created"),
        ("sweep-bbbbb", "created"),
    ]


@pytest.mark.parametrize("road", ["template", "flow", "schedule", "scheduled flow"])
def test_a_job_gets_its_queues_only_namespace_unless_its_maker_names_another(desk, road):
    def start(namespace):
        steps = flow(step("a", template="stage"))
        manifests = [template(queue="research")] + {
            "template": [],
            "flow": [steps],
            "schedule": [cronjob("@daily", jobTemplate={"spec": job(queue="research")["spec"]})],
            "scheduled flow": [cronjob("@daily", flowTemplate={"spec": steps["spec"]})],
        }[road]
        for each in manifests:
            each["metadata"]["namespace"] = namespace
        answer = desk.api.send("POST", "apply/", manifests)
        if road == "flow" or answer.status != 200:
            return answer
        route = "templates/{id}/submit/" if road == "template" else "cronjobs/{id}/trigger/"
        return desk.api.send("POST", route.format(**answer.json["results"][-1]))

    desk.api.apply(queue("research", access={"namespaces": ["lab"]}))
    assert "does not allow the namespace other" in start("other").refusal[1]
    assert start(None).status in (200, 201)
    assert (len(desk.settle().running), Job.objects.get().namespace) == (1, "lab")
