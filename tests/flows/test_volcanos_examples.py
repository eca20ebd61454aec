from pathlib import Path

import pytest

pytestmark = pytest.mark.foreign


def apply(api, request, name):
    file = Path(request.config.getoption("--foreign"), "volcano", name)
    return api.ok("POST", "apply/", file.read_bytes())["results"][-1]["id"]


def test_the_flows_steps_start_in_order(desk, request):
    apply(desk.api, request, "jobflow-JobTemplate.yaml")
    desk.id = apply(desk.api, request, "jobflow-JobFlow.yaml")
    waves = []
    while desk.settle().running:
        waves.append(desk.running)
        desk.finish(*desk.running)
    assert waves == [["test-a"], ["test-b"], ["test-c", "test-d"], ["test-e"]]
    assert (desk.flow["phase"], desk.api.get("jobs/")["results"]) == ("Completed", [])


def test_the_cronjob_fires(desk, request):
    desk.now = desk.now.replace(minute=4)
    apply(desk.api, request, "cronjob-cronjob.yaml")
    [name] = desk.wait(60).running
    assert (name[:24], desk.job(name).spec["schedulerName"]) == ("volcano-cronjob-example-", "volcano")
