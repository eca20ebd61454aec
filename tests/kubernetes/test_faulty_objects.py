"""No single object in the cluster stops the others from being scheduled."""

import json

import pytest
from django.db import DataError
from django.test import Client

from batchyard.accounts.models import User
from batchyard.cluster import observed
from batchyard.controller.adoption import admission
from batchyard.controller.adoption.pod_grouper import PodGrouper
from batchyard.doctor import examination
from batchyard_scheduler.model.disruption import DisruptionBudget
from batchyard_scheduler.model.node import Node
from tests.support.kube import NODES, PODS
from tests.support.manifests import container, job, node
from tests.support.operators import VOLCANO, Operators, external_pod, path_for
from tests.support.waiting import eventually

pytestmark = pytest.mark.apiserver


@pytest.fixture
def named(monkeypatch):
    """The objects that `doctor` names."""
    monkeypatch.setattr(examination, "check_cluster", lambda namespaces: [])
    return lambda: {
        each.message.partition(":")[0] for each in examination.examine() if each.subject == "objects"
    }


def other(name, spec=None, **fields):
    return {"metadata": {"name": name}, "spec": {"containers": [container(**fields)]} | (spec or {})}


def test_quantities_beyond_64_bits_stop_nothing(kube, control, api, named, caplog):
    kube.add_nodes(node("full", gpu=1), node("huge", memory="10E", cpu="1e100", gpu=1))
    kube.create(PODS, other("unplaced", memory="10E"))
    kube.create(PODS, other("placed", {"nodeName": "full"}, memory="1e999"))
    control.on_cluster(kube.config)
    operators = Operators(kube, api)
    operators.add(external_pod("guest", memory="10E", gpu=2))
    [pod] = kube.await_pods(api.submit(job(gpu=1, memory="1Gi")), 1)
    assert pod["spec"]["nodeName"] == "huge"
    operators.told("guest", "Unschedulable")
    objects = {"nodes huge", "pods default/unplaced", "pods default/placed", "pods default/guest"}
    eventually(named, objects.__eq__)
    assert caplog.text.count("pods default/guest: its memory counts as 32Pi") == 1
    browser = Client()
    browser.force_login(User.objects.get(username="admin"))
    for path in ("/", "/queues/", "/queues/default/", "/nodes/", "/nodes/full/", "/nodes/huge/"):
        assert browser.get(path).status_code == 200
    kube.confirm_deletion(operators.pod("unplaced"))
    eventually(named, (objects - {"pods default/unplaced"}).__eq__)


def failing(monkeypatch, owner, name, is_faulty, error=RuntimeError):
    call = getattr(owner, name)

    def fail(*arguments):
        if is_faulty(*arguments):
            raise error("unexpected")
        return call(*arguments)

    monkeypatch.setattr(owner, name, fail)


def is_odd(item):
    return item["metadata"]["name"] == "odd"


def test_an_object_that_cannot_be_read_is_named_and_the_rest_go_on(
    kube, control, api, named, caplog, monkeypatch
):
    failing(
        monkeypatch, Node, "from_manifest", lambda item: is_odd(item) and "labels" not in item["metadata"]
    )
    failing(monkeypatch, DisruptionBudget, "from_manifest", is_odd)
    failing(monkeypatch, observed.PodInfo, "from_manifest", lambda pod: pod["spec"].get("hostname") == "odd")
    failing(monkeypatch, observed, "_report", lambda spec, status: status.get("message") == "odd")
    kube.add_nodes(node("odd", gpu=8), node("n1", gpu=2))
    kube.create(PODS, other("odd", {"nodeName": "n1", "hostname": "odd"}, gpu=1))
    budgets = "/apis/policy/v1/namespaces/default/poddisruptionbudgets"
    kube.create(budgets, {"metadata": {"name": "odd"}, "spec": {"minAvailable": 1}})
    control.on_cluster(kube.config)

    first, second = api.apply(job("first", gpu=1), job("second", gpu=1))
    [pod] = kube.await_pods(first, 1)
    api.waits(second, "NoNodeFits")
    objects = {"nodes odd", "pods default/odd", "poddisruptionbudgets default/odd"}
    eventually(named, objects.__eq__)
    assert all(f"{each}: Batchyard failed on it" in caplog.text for each in objects)

    kube.call("PATCH", f"{NODES}/odd", {"metadata": {"labels": {"mended": "yes"}}})
    kube.await_pods(second, 1)
    eventually(named, (objects - {"nodes odd"}).__eq__)
    kube.set_status(pod, message="odd")
    kube.finish(pod)
    api.reaches(first, "Completed")
    assert len(api.pods(first)) == 1


def test_one_group_does_not_stop_the_adoption_of_others(kube, control, api, named, monkeypatch):
    kube.add_nodes(node("n1"))
    operators = Operators(kube, api)
    operators.install((VOLCANO, "PodGroup"))
    text = '{"a":[' * 600 + "{}" + "]}" * 600
    with monkeypatch.context() as patch:  # Python's own encoder and decoder refuse such depth
        dumps = json.dumps
        patch.setattr(json, "dumps", lambda body: dumps(body).replace('"NESTED"', text))
        group = {
            "apiVersion": VOLCANO,
            "kind": "PodGroup",
            "metadata": {"name": "deep"},
            "spec": {"a": "NESTED"},
        }
        assert kube._send("POST", path_for(VOLCANO, "PodGroup"), group).status == 201
    operators.make(VOLCANO, "PodGroup", "odd", {})
    kube.call("PATCH", f"{path_for(VOLCANO, 'PodGroup')}/odd", {"status": "a string"})
    operators.add(
        *(external_pod(name, annotations={"scheduling.k8s.io/group-name": name}) for name in ("deep", "odd"))
    )
    operators.add(external_pod("unsorted"), external_pod("unstored"), external_pod("plain"))

    with monkeypatch.context() as patch:
        failing(patch, PodGrouper, "source_of", lambda _, pod, *rest: pod.ref.name == "unsorted")
        failing(patch, admission, "_free_name", lambda source: source.name == "unstored", DataError)
        control.on_cluster(kube.config)
        operators.bound("plain", "deep")
        assert "PodGroup odd" in operators.told("odd", "Unsupported")
        for name in ("unsorted", "unstored"):
            operators.told(name, "InternalError")
        objects = {f"{VOLCANO}/podgroups default/odd"}
        eventually(named, (objects | {"pods default/unsorted", "pods default/unstored"}).__eq__)
    operators.bound("unsorted", "unstored")
    eventually(named, objects.__eq__)
