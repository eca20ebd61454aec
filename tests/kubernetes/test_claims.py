"""DRA on a real API server, where no controller manager tidies up after Batchyard."""

import asyncio

import pytest

from batchyard.controller.devices.claims import Claims
from tests.support import devices
from tests.support.devices import DRIVER, claims_in, devices_of
from tests.support.kube import is_create, path_of, refusal
from tests.support.manifests import GPU, job, node
from tests.support.waiting import eventually

pytestmark = pytest.mark.apiserver

CONFIG = [{"opaque": {"driver": DRIVER, "parameters": {"mode": "fast"}}}]


@pytest.fixture(autouse=True)
def cluster(kube):
    kube.add_nodes(node("n1"))
    slice = devices.resource_slice("n1", devices.gpus(3))
    devices.create(kube, devices.device_class(config=CONFIG), slice, devices.claim_template("one"))


def bound(kube, job_id, count):
    return eventually(
        lambda: kube.live_pods(job_id), lambda pods: sum("nodeName" in each["spec"] for each in pods) == count
    )


def test_a_claim_is_allocated_before_its_pod_is_bound_and_goes_when_that_ends(kube, control, api):
    devices.create(kube, devices.allocated(devices.claim("theirs"), "n1", "gpu-0"))
    control.on_cluster(kube.config)
    pods = bound(kube, api.submit(job("gang", replicas=2, pod=devices.using("one"))), 2)
    claims = [claims_in(kube)[each["spec"]["resourceClaims"][0]["resourceClaimName"]] for each in pods]
    assert sorted(map(devices_of, claims)) == [["gpu-1"], ["gpu-2"]]
    assert [each["status"]["reservedFor"][0]["uid"] for each in claims] == [
        each["metadata"]["uid"] for each in pods
    ]
    assert claims[0]["status"]["allocation"]["devices"]["config"][0]["opaque"] == CONFIG[0]["opaque"]

    waiting = api.submit(job("next", pod=devices.using("one")))
    assert "lacks free devices for request gpu of claim one" in api.waits(waiting, "NoNodeFits")
    control.stop()
    kube.finish(*pods)
    control.start()
    [pod] = bound(kube, waiting, 1)
    eventually(lambda: len(claims_in(kube)) == 2)
    kube.finish(pod)
    eventually(lambda: list(claims_in(kube)) == ["theirs"])


def test_a_shared_claim_counts_once_for_as_long_as_any_pod_has_it(kube, control, api):
    def counted():
        return [each["requests"].get(GPU) for each in api.pods(job_id) if each["phase"] != "Succeeded"]

    devices.create(kube, devices.claim("common", devices.request(count=2)))
    control.on_cluster(kube.config)
    first, second = bound(
        kube, job_id := api.submit(job(replicas=2, pod=devices.using(claims=["common"]))), 2
    )
    assert (counted(), len(claims_in(kube)["common"]["status"]["reservedFor"])) == (["2", None], 2)
    kube.finish(first)
    eventually(lambda: counted() == ["2"])
    kube.finish(second)
    claim = eventually(lambda: claims_in(kube)["common"], lambda each: "finalizers" not in each["metadata"])
    assert (claim["status"], claim["metadata"].get("annotations")) == ({}, None)


def test_a_gang_that_is_rolled_back_keeps_no_device(kube, control, api, proxy):
    async def refuse_the_second(request, body, forward):
        if is_create(request) and "-worker-1-" in body["metadata"]["name"]:
            await asyncio.sleep(0.5)
            return refusal(403)
        return None

    proxy.rule = refuse_the_second
    control.on_cluster(proxy.config)
    job_id = api.submit(job(replicas=2, pod=devices.using("one")))
    eventually(lambda: "TakenBack" in api.events(job_id))
    api.command(job_id, "suspend")
    eventually(lambda: kube.confirm_deletion(*kube.pods()) or not (kube.pods() or claims_in(kube)))


def test_a_sharer_that_is_bound_after_a_restart_gets_the_gpu_that_is_held_then(
    kube, control, api, monkeypatch
):
    def report(gpu):
        """Returns the holder."""
        [holder] = eventually(
            lambda: [each for each in kube.live_pods() if "-gpu-" in each["metadata"]["name"]]
        )
        status = {"name": "report", "image": "", "imageID": "", "ready": True, "restartCount": 0}
        state = {"terminated": {"exitCode": 0, "message": gpu}}
        kube.set_status(holder, phase="Running", initContainerStatuses=[status | {"state": state}])
        return holder

    kube.add_nodes(node("n2", gpu=1, labels={"pool": "plugin"}))
    pool = devices.resource_slice("fabric", devices.gpus(1), "nic.example.com", allNodes=True)
    template = devices.claim_template("nic", devices.request(device_class="nic"))
    devices.create(kube, devices.device_class("nic", "nic.example.com"), pool, template)
    control.on_cluster(kube.config)
    with monkeypatch.context() as patched:
        patched.setattr(Claims, "allocate", lambda *_: asyncio.sleep(3600))
        job_id = api.submit(job(gpu=0.5, pod=devices.using("nic") | {"nodeSelector": {"pool": "plugin"}}))
        first = report("GPU-old")
        kube.await_pods(job_id, 1)
        control.stop()
    kube.call("DELETE", path_of(first), {"gracePeriodSeconds": 0})
    control.start()
    report("GPU-new")
    [pod] = bound(kube, job_id, 1)
    assert (pod["metadata"]["annotations"]["batchyard.io/gpu"], len(api.pods(job_id))) == ("GPU-new", 1)
