import re

from batchyard.manifests import metadata
from tests.support.manifests import job


def unnamed(prefix="sweep-"):
    return job() | {"metadata": {"generateName": prefix}}


def test_each_submission_gets_a_name_of_its_own(api):
    ids = [api.submit(unnamed()), *api.apply(unnamed(), unnamed()), *api.apply(unnamed())]
    names = {api.job(each)["name"] for each in ids}
    assert len(names) == 4
    assert all(re.fullmatch(r"sweep-[a-z0-9]{5}", each) for each in names)


def test_a_request_that_is_sent_again_makes_no_second_job(api):
    assert len({api.submit(unnamed(), **{"Idempotency-Key": "K"}) for _ in range(2)}) == 1


def test_a_generated_name_that_is_taken_is_generated_again(api, monkeypatch):
    suffixes = iter(["bbbbb", "bbbbb", "ccccc", "ccccc", "bbbbb", "ddddd"])
    monkeypatch.setattr(metadata.random, "choices", lambda *_, k: next(suffixes))
    ids = [*api.apply(unnamed(), unnamed()), api.submit(unnamed())]
    assert [api.job(each)["name"] for each in ids] == ["sweep-bbbbb", "sweep-ccccc", "sweep-ddddd"]


def test_a_name_wins_and_a_long_prefix_is_cut_to_fit_the_host_names(api):
    both = job() | {"metadata": {"name": "mine", "generateName": "sweep-"}}
    assert api.job(api.submit(both))["name"] == "mine"
    assert len(api.job(api.submit(unnamed("a" * 60)))["name"] + "-worker-0") == 63


def test_a_bad_prefix_is_refused_by_its_field(api):
    assert (
        "metadata.generateName: 'Sweep' is not a valid name"
        in api.send("POST", "jobs/", unnamed("Sweep-")).refusal[1]
    )
