"""Shares and claims with a real kubelet."""

import signal

import pytest

from tests.support import devices
from tests.support.kube import NODES, path_of
from tests.support.kubelet_plugins import device_plugin, dra_driver
from tests.support.manifests import GPU, IMAGE, job
from tests.support.waiting import eventually

pytestmark = pytest.mark.kubelet

TELL = "trap exit TERM; echo gpu=$NVIDIA_VISIBLE_DEVICES; sleep 999 & wait"


def await_gpus(kube, count):
    eventually(lambda: kube.call("GET", f"{NODES}/node-0")["status"]["allocatable"].get(GPU, "0") == count)


def test_two_halves_get_one_gpu_and_a_whole_pod_another_and_all_is_given_back(kube, server):
    def gpu_of(job_id):
        api.prints(job_id, "gpu=")
        return api.logs(job_id).strip().removeprefix("gpu=")

    def start():
        return server.start("--kubeconfig", kube.config, BATCHYARD_HELPER_IMAGE=IMAGE)

    def holders():
        return [each for each in kube.pods() if "batchyard.io/gpu-holder" in each["metadata"]["labels"]]

    with device_plugin(2):
        await_gpus(kube, "2")
        api = start()
        greedy = [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"}]
        sizes = {"a": 0.5, "b": 0.5, "whole": 1, "none": None}
        jobs = [api.submit(job(name, TELL, gpu=size, env=greedy)) for name, size in sizes.items()]
        a, b, whole, none = map(gpu_of, jobs)
        assert (a, {a, whole}, none) == (b, {"GPU-0", "GPU-1"}, "void")
        assert api.pods(jobs[0])[0]["requests"][GPU] == "0.5"

        [holder] = holders()
        kube.call("DELETE", path_of(holder))
        eventually(
            lambda: (
                [
                    each["status"]["phase"]
                    for each in holders()
                    if each["metadata"]["uid"] != holder["metadata"]["uid"]
                ]
                == ["Running"]
            ),
            seconds=60,
        )
        assert [len(api.pods(each)) for each in jobs] == [1] * 4

        # The sharers end while no scheduler runs, so only the cluster says that their holder is there.
        server.stop(signal.SIGKILL)
        for pod in (*kube.pods(jobs[0]), *kube.pods(jobs[1])):
            kube.call("PATCH", path_of(pod), {"spec": {"activeDeadlineSeconds": 1}})
        api = start()
        jobs.append(api.submit(job("next", TELL, gpu=1)))
        assert gpu_of(jobs[-1]) == a
        assert (holders(), len(api.pods(jobs[-1]))) == ([], 1)


def test_a_gang_runs_on_claims_that_batchyard_has_allocated(kube, server):
    kube.call("PATCH", f"{NODES}/node-0/status", {"status": {"capacity": {GPU: "0"}}})
    await_gpus(kube, "0")
    with dra_driver(devices.DRIVER) as prepared:
        slice = devices.resource_slice("node-0", devices.gpus(4))
        devices.create(kube, devices.device_class(), slice, devices.claim_template("one"))
        api = server.start("--kubeconfig", kube.config)
        resources = {"claims": [{"name": "one"}]}
        jobs = [
            api.submit(job("gang", TELL, replicas=2, pod=devices.using("one"), resources=resources)),
            api.submit(job("halves", TELL, replicas=2, gpu=0.5)),
            api.submit(job("whole", TELL, gpu=1)),
        ]
        for each in jobs:
            api.reaches(each, "Running")
        claims = devices.claims_in(kube)
        assert prepared == claims.keys()
        assert sorted(name for each in claims.values() for name in devices.devices_of(each)) == [
            f"gpu-{n}" for n in range(4)
        ]
        assert api.pods(jobs[0])[0]["requests"][GPU] == "1"
        for each in jobs:
            api.cancel(each)
        eventually(lambda: not (prepared or devices.claims_in(kube) or kube.pods()), seconds=60)
