"""A ConfigMap that is sent beside a job becomes that job's own."""

import json

import pytest

from batchyard.cluster.local.support import check_runnable
from batchyard.cluster.local.variables import environment_for
from batchyard.core.errors import Invalid
from batchyard.jobs import store
from batchyard.jobs.pods.manifest import Target, auxiliary_manifests, pod_manifest
from batchyard.manifests.config_maps import references_to_config_maps
from batchyard.manifests.files import read_files
from batchyard.manifests.kinds import admit_all, warnings_of
from tests.support.manifests import config_map, cronjob, flow, job, queue, step, template

CLUSTER, LOCAL = Target("it", is_local=False), Target("it", is_local=True)
FROM_ALL = {"envFrom": [{"configMapRef": {"name": "settings"}, "prefix": "ALL_"}]}
FROM_ONE = {"env": [{"name": "ONE", "valueFrom": {"configMapKeyRef": {"name": "settings", "key": "rate"}}}]}
VOLUMES = [
    {"name": "a", "configMap": {"name": "settings"}},
    {"name": "b", "projected": {"sources": [{"configMap": {"name": "settings"}}]}},
    {"name": "c", "configMap": {"name": "shared"}},
]
SETTINGS, USING = config_map(rate="0.1"), job(**FROM_ALL)


def admitted(*files):
    return admit_all(read_files([(json.dumps(each).encode(), f"{at}.json") for at, each in enumerate(files)]))


def state_of(job_id):
    [state] = store.load([job_id]).values()
    return state


def names_in_pod(job_id):
    pod = pod_manifest(CLUSTER, state_of(job_id), "worker", 0, 1, "n1")
    return [each["name"] for each in references_to_config_maps(pod)]


def test_each_job_and_each_clone_gets_a_copy_under_a_name_of_its_own(api):
    [first] = api.apply(SETTINGS, job("fit", pod={"volumes": VOLUMES}, **FROM_ALL, **FROM_ONE))
    clone = api.command(first, "clone", 201)["id"]
    made = [auxiliary_manifests(CLUSTER, state_of(each))[0] for each in (first, clone)]
    names = [each["metadata"]["name"] for each in made]
    assert names == [f"fit-cm-{first[-10:]}-settings", f"fit-2-cm-{clone[-10:]}-settings"]
    assert [each["data"] for each in made] == [{"rate": "0.1"}] * 2
    assert sorted(names_in_pod(first)) == [names[0]] * 4 + ["shared"]


def test_another_users_job_cannot_name_the_copy(alice, bob):
    [theirs] = alice.apply(SETTINGS, USING)
    [name] = names_in_pod(theirs)
    prying = job("pry", envFrom=[{"configMapRef": {"name": name}}])
    status, message = bob.send("POST", "apply/", prying).refusal
    assert status == 403 and "belongs to another user's job" in message
    alice.apply(prying)


def test_the_local_back_end_gives_the_variables_as_they_are_written(api):
    sent = [config_map(rate="$(ALL_rate) $$"), job(**FROM_ALL, **FROM_ONE)]
    answer = api.ok("POST", "apply/", sent)
    assert answer["warnings"] == []
    pod = pod_manifest(LOCAL, state_of(answer["results"][0]["id"]), "worker", 0, 1, "n1")
    check_runnable(pod)
    given = environment_for(pod, pod["spec"]["containers"][0])
    own = {name: value for name, value in given.items() if not name.startswith("BATCHYARD_")}
    assert own == dict.fromkeys(("ALL_rate", "ONE"), "$(ALL_rate) $$")


def test_the_jobs_of_templates_and_schedules_get_the_text_as_it_is(api):
    text = {"ci": "${{ github.sha }} $${{"}
    schedule = cronjob("@daily", jobTemplate={"spec": USING["spec"]})
    stage, cron = api.apply(config_map(**text), template(**FROM_ALL), schedule)
    jobs = [
        api.ok("POST", path, status=201)["id"]
        for path in (f"templates/{stage}/submit/", f"cronjobs/{cron}/trigger/")
    ]
    assert [state_of(each).spec["configMaps"] for each in jobs] == [[{"name": "settings", "data": text}]] * 2


def test_only_the_steps_that_use_it_get_it():
    [each] = admitted([SETTINGS, flow(step("a"), step("b", job=USING["spec"]))])
    assert ["configMaps" in one["job"] for one in each.manifest["spec"]["steps"]] == [False, True]


def test_of_two_with_one_name_a_job_gets_that_of_its_own_file():
    found = admitted(*([config_map(rate=name), job(name, **FROM_ALL)] for name in "ab"))
    assert [each.manifest["spec"]["configMaps"][0]["data"] for each in found] == [
        {"rate": "a"},
        {"rate": "b"},
    ]


def test_one_that_the_only_job_does_not_mount_is_kept_with_a_warning():
    found = admitted([SETTINGS, job()])
    assert found[0].manifest["spec"]["configMaps"] == [{"name": "settings", "data": {"rate": "0.1"}}]
    [warning] = warnings_of(found)
    assert "kubectl apply -f" in warning.message


REFUSALS = {
    "alone": ([SETTINGS, queue("q")], "mounts it. To create it under its own name.*kubectl apply -f"),
    "unused among jobs": ([SETTINGS, job("a"), job("b")], "mounts it.*kubectl apply -f"),
    "other namespace": (
        [SETTINGS | {"metadata": {"name": "settings", "namespace": "a"}}, job(namespace="b", **FROM_ALL)],
        "mounts it",
    ),
    "twice": ([SETTINGS, SETTINGS, USING], "ConfigMap settings is given twice"),
    "number": ([config_map(rate=0.1), USING], "data.rate: must be text, not 0.1; put it in quotes"),
    "bad key": ([config_map(**{"a/b": ""}), USING], "is not a valid key"),
    "not base64": ([SETTINGS | {"binaryData": {"a": "?"}}, USING], "binaryData.a: is not base64"),
    "missing key": ([config_map(rat="1"), job(**FROM_ONE)], "has no key 'rate'; did you mean rat"),
    "too large": ([config_map(rate="x" * 2**18), USING], "may hold 256 KiB in all"),
    "too many copies": (
        [config_map(rate="x" * 250_000), *(job(f"j{at}", **FROM_ALL) for at in range(70))],
        "come to more than 16 MiB",
    ),
    "a Service": ([SETTINGS | {"kind": "Service"}, job()], "not 'Service'.*kubectl apply -f"),
    "a Pod": ([SETTINGS | {"kind": "Pod"}], "not 'Pod'.*kubectl apply -f"),
    "Kubernetes' Job": ([job() | {"apiVersion": "batch/v1"}], "not 'batch/v1'.*kubectl apply -f"),
}


@pytest.mark.parametrize(("manifests", "message"), REFUSALS.values(), ids=list(REFUSALS))
def test_refusals_say_what_to_do(manifests, message):
    with pytest.raises(Invalid, match=message):
        admitted(manifests)
