"""Lists by label and by time."""

from urllib.parse import quote

import pytest

from tests.support.manifests import flow, job, labelled, step
from tests.support.teams import pages_of

LABELS = {"a": {"team": "x", "7": "true"}, "b": {"team": "y", "example.com/a__b": ""}, "c": {}}


@pytest.fixture
def listed(api):
    for name, labels in LABELS.items():
        for each in (job(name), flow(step("s"), name=name)):
            api.apply(labelled(each, **labels) if labels else each)

    def names(query):
        jobs, flows = (
            [each["name"] for each in api.get(f"{kind}/?{query}")["results"]] for kind in ("jobs", "flows")
        )
        assert jobs == flows
        return "".join(sorted(jobs))

    return names


def test_selectors_mean_what_they_do_in_kubernetes(listed, api, cli):
    cases = {"team=x": "a", "team!=x": "bc", "team in (x,y),!7": "b", "7=true": "a", "example.com/a__b": "b"}
    assert {each: listed(f"selector={quote(each)}") for each in cases} == cases
    assert api.send("GET", "jobs/?selector=a%22b").status == 400
    assert "team=y" in cli("get jobs -l team=y") and "team=x" not in cli("get flows -l team=y")
    page = pages_of("admin").get("/jobs/", {"labels": "team=y", "since": "1h"}).text
    assert ">team=y</a>" in page and "team=x" not in page


def test_since_includes_its_moment_and_before_does_not(listed, api, cli):
    moment = quote(api.get("jobs/?name=b")["results"][0]["submittedAt"])
    assert (listed(f"since={moment}"), listed(f"before={moment}")) == ("bc", "a")
    assert [len(cli(f"get jobs {each}").splitlines()) for each in ("--since 1h", "--before 1h")] == [4, 1]
