import json

import pytest
from aiohttp import web

from batchyard.config.file import load_configuration
from batchyard.core.errors import Invalid
from batchyard.jobs.models import Pod
from batchyard_scheduler.simulation.codec import decode
from batchyard_scheduler.simulation.recording import Recording, replay
from tests.support.extender import Extender
from tests.support.kube import path_of
from tests.support.manifests import job, node, priority_class
from tests.support.waiting import eventually

FOREVER, FPGA = "sleep 600", "example.com/fpga"


@pytest.fixture
def extender():
    extender = Extender()
    yield extender
    extender.close()


def allowing(*names, cause="no bitstream", key="FailedNodes"):
    def answer(arguments):
        asked = arguments["NodeNames"] or [each["metadata"]["name"] for each in arguments["Nodes"]["items"]]
        return {"nodenames": [each for each in asked if each in names], key: dict.fromkeys(asked, cause)}

    return answer


def node_of(api, job_id):
    return eventually(lambda: api.pods(job_id))[0]["node"]


@pytest.mark.apiserver
def test_an_extender_filters_scores_and_binds(kube, control, api, extender):
    def bind(arguments):
        if arguments["PodName"].startswith("unlucky"):
            return {"Error": "the card is flashing"}
        metadata = {
            "name": arguments["PodName"],
            "namespace": arguments["PodNamespace"],
            "uid": arguments["PodUID"],
        }
        binding = {"metadata": metadata, "target": {"name": arguments["Node"]}}
        kube.call("POST", f"{path_of(binding)}/binding", binding)
        return {}

    extender.verbs = {
        "filter": lambda arguments: {
            "Nodes": {
                "items": [
                    each
                    for each in arguments["Nodes"]["items"]
                    if each["metadata"].get("annotations", {}).get("cards")
                ]
            }
        },
        "prioritize": lambda _: [
            {"Host": "n3", "Score": 10},
            {"Host": "n2", "Score": 2},
            {"Host": "n1", "Score": 10},
        ],
        "bind": bind,
    }
    nodes = [node("n1"), node("n2"), node("n3"), node("full", cpu=0)]
    for each in nodes[1:]:
        each["metadata"]["annotations"] = {"cards": "2"}
    kube.add_nodes(*nodes)
    control.configure(extenders=[extender.settings(weight=5)])
    control.on_cluster(kube.config)

    gang = api.submit(job("gang", cpu=1, replicas=2))
    eventually(lambda: [pod["spec"].get("nodeName") for pod in kube.pods(gang)] == ["n3", "n3"])
    [question] = extender.asked("filter")
    assert question["Pod"]["spec"]["containers"][0]["resources"]["requests"] == {"cpu": "1"}
    assert len(question["Nodes"]["items"]) == 3
    assert len(extender.asked("bind")) == 2

    unlucky = api.submit(job("unlucky", cpu=1))
    eventually(lambda: "extender fpga did not bind it: the card is flashing" in api.job(unlucky)["reason"])
    assert api.job(unlucky)["retries"] == 0


def test_managed_resources_and_replay(control, api, extender):
    extender.verbs = {"filter": allowing("n2")}
    managed = [{"name": FPGA, "ignoredByScheduler": True}]
    control.configure(extenders=[extender.settings(nodeCacheCapable=True, managedResources=managed)])
    control.on_local_nodes(node("n1", labels={"old": "yes"}), node("n2"))
    api.reaches(api.submit(job("plain")), "Completed")
    assert extender.calls == []

    resources = {"limits": {FPGA: "1"}}
    assert node_of(api, api.submit(job("card", resources=resources))) == "n2"
    picky = api.submit(job("picky", resources=resources, pod={"nodeSelector": {"old": "yes"}}))
    api.waits(picky, "NoNodeFits")
    assert "1 is refused by extender fpga (no bitstream)" in api.job(picky)["reason"]

    snapshot = api.get("snapshot/")
    assert extender.url not in json.dumps(snapshot)
    recording, calls = decode(Recording, snapshot), len(extender.calls)
    assert "no bitstream" in recording.outcome.reasons[picky]
    assert replay(recording) == recording.outcome
    recording.answers.clear()
    assert replay(recording) != recording.outcome
    assert len(extender.calls) == calls


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (..., "it did not answer in 0.3 s"),
        (web.Response(status=500), "it answered with status 500"),
        ({"Error": "no\nlicence"}, "no licence"),
        (["n1"], "its answer is not in kube-scheduler's format"),
    ],
)
def test_a_failing_extender_holds_back_only_its_own_pods(control, api, extender, answer, cause):
    extender.verbs = {
        "filter": lambda _: web.Response(status=500) if isinstance(answer, web.Response) else answer
    }
    timeout = "300ms" if answer is ... else "20s"
    control.configure(
        extenders=[extender.settings(httpTimeout=timeout, managedResources=[{"name": "nvidia.com/gpu"}])]
    )
    control.on_local_nodes(node("n1", gpu=8))
    held = [api.submit(job(f"held{number}", gpu=1)) for number in range(3)]
    api.reaches(api.submit(job("plain")), "Completed")
    for each in held:
        api.waits(each, "ExtenderFailed")
        assert api.job(each)["reason"] == f"extender fpga failed: {cause}"


def test_an_ignorable_extender_that_times_out_is_passed_over(control, api, extender):
    extender.verbs = {"filter": lambda _: ..., "prioritize": lambda _: ...}
    control.configure(extenders=[extender.settings(httpTimeout="200ms", ignorable=True)])
    control.on_local_nodes(node("n1"))
    api.reaches(api.submit(job()), "Completed")


@pytest.mark.parametrize("has_cache", [False, True])
def test_an_extender_chooses_where_pods_may_be_evicted(control, api, extender, has_cache):
    def preempt(arguments):
        offered = arguments["NodeNameToMetaVictims" if has_cache else "NodeNameToVictims"]
        uids = [
            {"UID": pod.get("UID") or pod["metadata"]["uid"]} for pod in offered.get("n1", {}).get("Pods", ())
        ]
        return {"NodeNameToMetaVictims": {"n1": {"Pods": uids}} if uids else {}}

    extender.verbs = {"preempt": preempt}
    control.configure(extenders=[extender.settings(nodeCacheCapable=has_cache)])
    control.on_local_nodes(*(node(name, gpu=1, labels={"at": name}) for name in ("n1", "n2")))
    api.apply(priority_class("high", 10))
    for name in ("n1", "n2"):  # the newer would be the first choice
        api.reaches(api.submit(job(name, FOREVER, gpu=1, pod={"nodeSelector": {"at": name}})), "Running")
    assert node_of(api, api.submit(job("high", FOREVER, gpu=1, spec={"priorityClassName": "high"}))) == "n1"


def test_an_extender_names_a_further_victim(control, api, extender):
    def preempt(arguments):
        offered = arguments["NodeNameToMetaVictims"]["n1"]["Pods"]
        return {"NodeNameToMetaVictims": {"n1": {"Pods": [*offered, {"UID": uid}]}}}

    def evictions():
        return [len(api.get(f"jobs/{each}/why/")["evictions"]) for each in running]

    extender.verbs = {"preempt": preempt}
    control.configure(extenders=[extender.settings(nodeCacheCapable=True)])
    control.on_local_nodes(node("n1", gpu=1))
    api.apply(priority_class("high", 10))
    high = {"priorityClassName": "high"}
    running = api.apply(
        job("peer", FOREVER, spec=high), job("bystander", FOREVER), job("in-the-way", FOREVER, gpu=1)
    )
    for each in running:
        api.reaches(each, "Running")
    uid = "another scheduler's"
    api.waits(refused := api.submit(job("refused", gpu=1, spec=high)), "NoNodeFits")
    api.cancel(refused)
    api.reaches(refused, "Terminated")
    assert evictions() == [0, 0, 0]
    uid = Pod.objects.get(job=running[0]).uid
    api.reaches(api.submit(job("high", FOREVER, gpu=1, spec=high)), "Running")
    assert evictions() == [1, 0, 1]


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (
            {"extenders": [{"urlPrefix": "ftp://x", "filterVerb": "f"}]},
            "extenders[0].urlPrefix: must be an address",
        ),
        ({"extenders": [{"urlPrefix": "http://x"}]}, "needs one of filterVerb"),
        ({"extenders": [{"urlPrefix": "http://x", "bindVerb": "b"}] * 2}, "only one extender can bind"),
        ({"extenders": [{"urlPrefix": "http://x", "bindVerb": "b", "httpTimeout": "5m"}]}, "at most 30s"),
        (
            {"extenders": [{"urlPrefix": "https://x", "bindVerb": "b", "tlsConfig": {"caFile": "no"}}]},
            "cannot be used",
        ),
        ({"scoring": {"strategy": "tight"}}, "scoring.strategy: must be"),
        ({"scoring": {"weights": {"cpu": -1}}}, "scoring.weights.cpu"),
        (
            {"topologyLevels": [{"name": "a", "nodeLabel": "x"}, {"name": "a", "nodeLabel": "y"}]},
            "duplicate level",
        ),
    ],
)
def test_bad_placement_settings_are_named(tmp_path, config, message):
    (file := tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(Invalid) as refusal:
        load_configuration(str(file))
    assert message in str(refusal.value)
