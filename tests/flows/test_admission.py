import pytest

from tests.support.manifests import cronjob, flow, job, manifest, step, template

COUNT = {"name": "count", "type": "integer"}
REFUSED = {
    "a name twice": (flow(step("a"), step("a"), step("b")), "steps[1].name: duplicate step name 'a'"),
    "a cycle": (flow(step("a", "c"), step("b", "a"), step("c", "b")), "makes a cycle: a -> c -> b -> a"),
    "itself": (flow(step("a", "a")), "makes a cycle: a -> a"),
    "an unknown step": (flow(step("train"), step("b", "trian")), "step b depends on trian, but there is no"),
    "an unknown template": (flow(step("a", template="stge")), "step a needs the JobTemplate stge"),
    "no work": (flow({"name": "a"}), "step a needs a template or a job"),
    "no steps": (flow(), "spec.steps: is required"),
    "an unknown queue": (flow(step("a"), queue="nope"), "there is no queue nope"),
    "a bad job": (flow(step("a", job={"tasks": [{}]})), "steps[0].job.tasks[0].template: is required"),
    "a bad patch": (
        flow(step("a", template="stage", patch={"jobSpec": {"minAvailable": 9}})),
        "patch.jobSpec.minAvailable: is 9",
    ),
    "a handler of nothing": (flow(step("a", when="failure")), "depends on no step that could fail"),
    "a limit with no list": (flow(step("a", parallelism=2)), "needs forEach"),
    "no list": (flow(step("a", forEach="x")), "forEach: must be a list"),
    "an unknown parameter": (flow(step("a", script="${{ params.x }}")), "refers to params.x"),
    "an expression": (flow(step("a", script="${{ 1 + 1 }}")), "is not a reference"),
    "an item of nothing": (flow(step("a", script="${{ item }}")), "only the jobs of a step with forEach"),
    "a stranger's output": (
        flow(step("a"), step("b", script="${{ steps.a.outputs.x }}")),
        "on which step b does not depend",
    ),
    "a missing argument": (flow(step("a", template="sized")), "parameters.count: is required"),
    "a mistyped argument": (
        flow(step("a", template="sized", parameters={"count": "many"})),
        "must be a whole number, not 'many'",
    ),
    "a parameter with no value": (flow(step("a"), parameters=[COUNT]), "default: is required"),
    "a template's own fault": (template("t", parameters=[COUNT], cpu="lots"), "limits.cpu"),
    "a default of another type": (template("t", parameters=[COUNT | {"default": "x"}]), "a whole number"),
    "a version without quotes": (
        template("t", parameters=[{"name": "python", "choices": [3.9, 3.10]}]),
        "choices[0]: must be text, not the number 3.9; put it in quotes",
    ),
    "a value run as code": (
        template("t", parameters=[{"name": "x"}], command=["python3", "-c", "print('${{ params.x }}')"]),
        "would run a value as code",
    ),
    "a bad minute": (cronjob("61 * * * *"), "is not a schedule: bad minute"),
    "a day that never comes": (cronjob("0 0 30 2 *"), "is not a schedule"),
    "seconds": (cronjob("* * * * * *"), "five cron fields"),
    "a zone inside": (cronjob("TZ=UTC 0 * * * *"), "use timeZone"),
    "no such zone": (cronjob("@daily", timeZone="Europe/Berlim"), "did you mean Europe/Berlin?"),
    "a long name": (cronjob("@daily", name="x" * 53), "the limit is 52"),
}


@pytest.mark.parametrize(("refused", "cause"), REFUSED.values(), ids=list(REFUSED))
def test_a_refusal_names_its_cause_and_stores_nothing(api, refused, cause):
    sized = template("sized", parameters=[COUNT], replicas="${{ params.count }}")
    status, detail = api.send("POST", "apply/", [job(), template(), sized, refused]).refusal
    assert (status, cause in detail) == (400, True), detail
    assert [api.get(f"{each}/")["results"] for each in ("jobs", "templates", "flows")] == [[]] * 3


def test_one_template_serves_two_steps(desk):
    desk.start(template(), flow(step("a", template="stage"), step("b", "a", template="stage")))
    assert desk.finish("a").finish("b").flow["phase"] == "Completed"


def test_over_5000_steps_are_refused(api):
    steps = [step(f"s{number}", template="stage") for number in range(5001)]
    assert "has 5,001 steps; the limit is 5,000" in api.send("POST", "flows/", flow(*steps)).refusal[1]


def test_values_cannot_grow_a_job_without_bound(api):
    big = flow(
        step("a", script="${{ params.x }}" * 100), parameters=[{"name": "x", "default": "x" * 100_000}]
    )
    assert "limit of 4 MiB" in api.send("POST", "flows/", big).refusal[1]


def test_a_number_beyond_64_bits_is_stored(desk):
    assert desk.start(flow(step("a", forEach=[10**30]))).flow["steps"]["a"]["items"][0]["value"] > 2**64
    desk.command("clone", 201)


def test_volcanos_form_with_a_patch_and_a_probe(desk):
    patch = {"jobSpec": {"tasks": [{"name": "worker", "replicas": 3}]}}
    flows = [{"name": "a"}, {"name": "b", "patch": patch, "dependsOn": {"targets": ["a"], "probe": {"x": 1}}}]
    volcanos = manifest("JobFlow", "flow", {"flows": flows}) | {"apiVersion": "flow.volcano.sh/v1alpha1"}
    answer = desk.api.ok("POST", "apply/", [volcanos, template("a"), template("b", "echo b")])
    assert "flows[1].dependsOn.probe: has no effect" in answer["warnings"][0]
    assert desk.settle().finish("a").job("b").spec["minAvailable"] == 3
    assert desk.container("b")["command"][-1] == "echo b"


def test_a_flow_is_started_once_by_key_and_once_by_apply(api):
    one, key = flow(step("a")), {"Idempotency-Key": "k"}
    first = api.ok("POST", "flows/", one, 201, key)["id"]
    assert api.ok("POST", "flows/", one, 201, key)["id"] == api.apply(one)[0] == first
    assert api.send("POST", "flows/", flow(step("b")), key).status == 409
    assert api.send("POST", "flows/", one).status == 409
    assert [each["id"] for each in api.get("flows/?name=flow&phase=Pending")["results"]] == [first]
