"""Claims on a real API server. The tests play the provisioner and the volume controller."""

import pytest

from batchyard_scheduler.model.storage import SELECTED_NODE
from tests.support.kube import PODS, refusal
from tests.support.manifests import container, job, node
from tests.support.storage import (
    CLAIMS,
    HOST,
    VOLUMES,
    ZONE,
    Storage,
    claim,
    claim_spec,
    csi_node,
    ephemeral,
    storage_class,
    using,
    volume,
)
from tests.support.waiting import eventually

pytestmark = pytest.mark.apiserver


@pytest.fixture
def storage(kube):
    zones = {"n1": "a", "n2": "b", "n3": "b"}
    kube.add_nodes(*(node(name, cpu=4, labels={HOST: name, ZONE: zone}) for name, zone in zones.items()))
    return Storage(kube)


def nodes_of(kube, job_id, count):
    return sorted(pod["spec"]["nodeName"] for pod in kube.await_pods(job_id, count))


def own_claim(kube, api, name, spec, **fields):
    job_id = api.submit(job(name, spec={"volumes": [{"mountPath": "/own", "volumeClaim": spec}]}, **fields))
    [made] = eventually(lambda: [each for each in kube.ours(CLAIMS) if each.startswith(name)])
    return job_id, made


def taken_back(api, job_id):
    events = eventually(
        lambda: [each for each in api.get(f"jobs/{job_id}/events/")["results"] if each["type"] == "TakenBack"]
    )
    return events[0]["message"]


def test_claims_are_waited_for_and_prepared_before_a_pod_is_created(kube, storage, control, api):
    storage.add(storage_class(), storage_class("local", None), csi_node("n1", keys=[ZONE]))
    storage.add(*(volume(f"of-{size}", "local", size, on={HOST: ["n1"]}) for size in (9, 5, 1)))
    control.on_cluster(kube.config)

    single = api.submit(job("single", pod=using("data")))
    assert "PersistentVolumeClaim data" in api.waits(single, "ClaimMissing")
    storage.add(claim("data", "local", size=2))
    holder = eventually(lambda: kube.call("GET", f"{VOLUMES}/of-5")["spec"].get("claimRef"))
    assert holder["uid"] == kube.call("GET", f"{CLAIMS}/data")["metadata"]["uid"]

    gang, shared = own_claim(kube, api, "gang", claim_spec(mode="ReadWriteMany"), replicas=2, cpu=4)
    assert storage.selected_node(shared) in ("n2", "n3")
    control.idle()
    assert kube.pods() == []

    storage.bind("data", "of-5")
    storage.provision(shared, on={ZONE: ["b"]})
    assert (nodes_of(kube, single, 1), nodes_of(kube, gang, 2)) == (["n1"], ["n2", "n3"])
    assert "TakenBack" not in api.events(single) + api.events(gang)


def test_a_gang_is_placed_again_if_its_volume_does_not_come_where_it_is(kube, storage, control, api):
    storage.add(storage_class(), storage_class("soon", waits=False))
    control.on_cluster(kube.config)
    astray, made = own_claim(kube, api, "astray", claim_spec("soon"))
    elsewhere = "n1" if api.pods(astray)[0]["node"] != "n1" else "n2"
    storage.provision(made, on={HOST: [elsewhere]})

    refused, made = own_claim(kube, api, "refused", claim_spec())
    first = storage.selected_node(made)
    kube.call("PATCH", f"{CLAIMS}/{made}", {"metadata": {"annotations": {SELECTED_NODE: None}}})
    assert f"{made} could not be provisioned" in taken_back(api, refused)
    second = storage.selected_node(made)
    assert second != first
    storage.provision(made, on={HOST: [second]})

    assert "which that node cannot reach" in taken_back(api, astray)
    assert (nodes_of(kube, astray, 1), nodes_of(kube, refused, 1)) == ([elsewhere], [second])


def test_a_claim_that_is_never_bound_frees_the_nodes_and_is_made_again_if_deleted(
    kube, storage, control, api, settings, monkeypatch
):
    settings.BIND_TIMEOUT_SECONDS = 10
    monkeypatch.setattr("batchyard.controller.binder.volumes._PATIENCE", 0.1)
    control.on_cluster(kube.config)
    job_id, made = own_claim(kube, api, "stuck", claim_spec("absent"))
    assert f"{made} was not bound within 1 s" in taken_back(api, job_id)
    assert "there is no StorageClass absent" in api.waits(job_id, "ClaimNotReady")
    settings.BIND_TIMEOUT_SECONDS = 600
    kube.call("PATCH", f"{CLAIMS}/{made}", {"metadata": {"finalizers": None}})
    kube.call("DELETE", f"{CLAIMS}/{made}")
    eventually(lambda: made in kube.ours(CLAIMS))
    storage.provision(made)
    kube.await_pods(job_id, 1)


def test_an_ephemeral_volumes_template_names_its_volume_or_its_node(kube, storage, control, api):
    storage.add(storage_class(zones=["b"]), storage_class("local", None))
    storage.add(*(volume(name, "local", on={HOST: [name[:2]]}) for name in ("n1-x", "n2-x", "n2-y", "n3-x")))
    control.on_cluster(kube.config)
    job_id = api.submit(job(replicas=3, pod=using(ephemeral(), ephemeral("local"))))
    chosen = []
    for pod in kube.await_pods(job_id, 3):
        new, existing = (each["ephemeral"]["volumeClaimTemplate"] for each in pod["spec"]["volumes"])
        assert new["metadata"]["annotations"][SELECTED_NODE] == pod["spec"]["nodeName"]
        chosen.append((pod["spec"]["nodeName"], existing["spec"]["volumeName"]))
    assert sorted(chosen) == [("n2", "n2-x"), ("n2", "n2-y"), ("n3", "n3-x")]


def test_another_operators_pod_is_bound_once_its_ephemeral_claim_is(kube, storage, control, api):
    storage.add(storage_class(zones=["a"]))
    control.on_cluster(kube.config)
    spec = {"schedulerName": "batchyard", "containers": [container()]} | using(ephemeral())
    uid = kube.create(PODS, {"metadata": {"name": "theirs"}, "spec": spec})["metadata"]["uid"]
    [adopted] = eventually(lambda: api.get("jobs/")["results"])
    assert "theirs-v0" in api.waits(adopted["id"], "ClaimMissing")
    made = claim("theirs-v0")
    made["metadata"]["ownerReferences"] = [{"apiVersion": "v1", "kind": "Pod", "name": "theirs", "uid": uid}]
    storage.add(made)
    assert storage.selected_node("theirs-v0") == "n1"
    storage.provision("theirs-v0", on={ZONE: ["a"]})
    assert eventually(lambda: kube.pods()[0]["spec"].get("nodeName")) == "n1"


def test_without_the_right_to_list_claims_a_named_one_need_only_exist(kube, storage, proxy, control, api):
    async def forbid(request, body, forward):
        return refusal(403) if request.path == "/api/v1/persistentvolumeclaims" else None

    proxy.rule = forbid
    control.on_cluster(proxy.config)
    job_id = api.submit(job(spec={"volumes": [{"mountPath": "/data", "volumeClaimName": "data"}]}))
    assert "there is no PersistentVolumeClaim data" in api.waits(job_id, "ClusterRefused")
    storage.add(claim("data"))
    kube.await_pods(job_id, 1)
