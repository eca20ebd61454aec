"""Arrays and grids."""

import csv

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from batchyard.jobs.models import Job
from batchyard_jobflow.models import Flow, Item
from tests.support.teams import pages_of


@pytest.fixture
def sweep(desk, cli):
    def start(options, name="flow"):
        assert cli(f"run --name {name} --image i {options} -- true") == f"sweep/{name} created\n"
        desk.id = str(Flow.objects.get(name=name).id)
        return desk.settle()

    return start


def variables(desk, name):
    return {each["name"]: each["value"] for each in desk.container(name)["env"]}


def test_an_array_has_slurms_ranges_and_limit(sweep):
    desk = sweep("--array 1,10-30:10%2")
    assert desk.running == ["1", "10"]
    assert variables(desk, "10") == {"BATCHYARD_ARRAY_INDEX": "10", "BATCHYARD_ARRAY_SIZE": "4"}
    assert desk.finish("1").running == ["10", "20"]
    assert desk.finish("10", "20").finish("30").flow["phase"] == "Completed"


def test_a_grid_has_a_table_that_sorts_by_outputs_and_is_csv(sweep, cli):
    desk = sweep("--grid lr=0.1,0.01 --grid note=a,=cmd --label team=x")
    assert (variables(desk, "1")["lr"], variables(desk, "1")["note"], desk.job("1").labels) == (
        "0.1",
        "=cmd",
        {"team": "x"},
    )
    for index, loss in enumerate((9, 10, 2)):
        desk.finish(str(index), output=f"loss={loss}")
    assert [line.split()[0] for line in cli("items flow --sort -loss").splitlines()[1:]] == [
        "1",
        "0",
        "2",
        "3",
    ]
    rows = list(csv.DictReader(cli("items flow --sort loss -o csv").splitlines()))
    assert [(each["lr"], each["note"], each["loss"]) for each in rows[:3]] == [
        ("0.01", "a", "2"), ("0.1", "a", "9"), ("0.1", "'=cmd", "10")
    ]  # fmt: skip
    page = pages_of("admin").get(f"/flows/{desk.id}/?sort=outputs.loss").text
    assert page.index('id="item-2"') < page.index('id="item-0"') < page.index('id="item-3"')


def test_only_failed_items_run_again_with_more_resources(sweep, cli):
    desk = sweep("--array 0-2 --memory 1Gi").finish("0").finish("1", code=137)
    assert "lots" in cli("retry flow --memory lots", status=1)
    cli("retry flow --memory 4Gi --time-limit 1h")
    assert desk.settle().running == ["1", "2"]
    assert desk.container("1")["resources"]["limits"] == {"memory": "4Gi"}
    assert desk.job("1").spec["activeDeadlineSeconds"] == 3600
    desk.finish("1").finish("2", code=1)
    pages_of("admin").post(f"/flows/{desk.id}/command/", {"command": "retry", "cpu": "2"})
    assert desk.settle().container("2")["resources"]["limits"] == {"memory": "4Gi", "cpu": "2"}
    assert (desk.finish("2").flow["phase"], Job.objects.count()) == ("Completed", 5)


def test_an_items_cost_does_not_depend_on_the_size(sweep, cli):
    costs = []
    for name, size in (("small", 1000), ("large", 100_000)):
        desk = sweep(f"--array 0-{size - 1}%5", name)
        with CaptureQueriesContext(connection) as queries:
            desk.finish(f"{name}-0", f"{name}-1")
        costs.append(len(queries))
    assert (costs[0], Item.objects.count()) == (costs[1], 14)
    assert "the limit is 100,000" in cli("run --image i --array 0-100000 -- true", status=1)
    cli("cancel large")
    assert desk.settle().flow["itemCounts"].items() >= {"Completed": 2, "Aborted": 99_998}.items()


def test_the_form_submits_a_sweep(api):
    form = {"image": "i", "queue": "default", "name": "swept", "grid": "lr=1,2"}
    assert "is not an index or a range" in pages_of("admin").post("/submit/", form | {"array": "x"}).text
    assert pages_of("admin").post("/submit/", form | {"array": "0-2"}).status_code == 302
    assert api.get("flows/?sweep=true")["results"][0]["itemCounts"]["Pending"] == 6
