import pytest

from batchyard.core.errors import Invalid
from batchyard.manifests import json_values, limits, yaml_values
from batchyard.manifests.reader import read_documents
from tests.support.manifests import job, queue

LISTS = {
    "YAML": lambda count: "a: [" + "1," * count + "]",
    "YAML in lines": lambda count: "a:\n" + "- 1\n" * count,
    "YAML of lists": lambda count: "a: [" + "[]," * count + "]",
    "JSON": lambda count: '{"a": [' + ",".join("1" * count) + "]}",
    "JSON of mappings": lambda count: '{"a": [' + ",".join(['{"b":1}'] * (count // 2)) + "]}",
}


@pytest.fixture
def low_limit(monkeypatch):
    for module in (limits, yaml_values, json_values):
        monkeypatch.setattr(module, "MAX_VALUES", 2000, raising=False)


@pytest.fixture
def nothing_is_built(monkeypatch):
    monkeypatch.delattr(yaml_values, "_Builder")
    monkeypatch.delattr(json_values, "_checked")


def test_a_list_of_over_a_million_values_is_refused_before_it_is_built(nothing_is_built):
    with pytest.raises(Invalid, match=r"^big\.yaml: holds more than the limit of 1,000,000 values$"):
        read_documents(LISTS["YAML"](1_100_000).encode(), "big.yaml")


@pytest.mark.parametrize("form", LISTS)
def test_too_many_values_are_refused_before_they_are_built_in_any_form(form, low_limit, nothing_is_built):
    with pytest.raises(Invalid, match=r"holds more than the limit of 2,000 values$"):
        read_documents(LISTS[form](2200).encode(), "")


@pytest.mark.parametrize("form", LISTS)
def test_the_limit_on_values_is_exact_and_grows_with_the_scale(form, low_limit):
    assert read_documents(LISTS[form](1998).encode(), "")
    assert read_documents(LISTS[form](2200).encode(), "", scale=2)
    with pytest.raises(Invalid, match=r"holds more than the limit of 2,000 values$"):
        read_documents(LISTS[form](2000).encode(), "")


def test_commas_in_text_are_not_values_and_other_faults_keep_their_messages(low_limit):
    assert read_documents(b"a: " + b"1," * 3000, "")[0].value == {"a": "1," * 3000}
    for content, cause in ((b"a: " + b"[" * 200, "nested deeper"), (b"a: [}", "not valid YAML")):
        with pytest.raises(Invalid, match=cause):
            read_documents(content + b"1," * 3000, "")


def test_every_route_takes_the_same_number_of_jobs(api):
    jobs = [job(f"job-{number}") for number in range(1001)]
    for route in ("jobs/", "apply/", "apply/?dryRun=true"):
        assert api.send("POST", route, jobs).refusal == (
            413,
            "one request takes at most 1,000 jobs, not 1,001",
        )
    assert len(api.ok("POST", "apply/", [queue("more"), *jobs[1:]])["results"]) == 1001
