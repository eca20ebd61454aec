"""A step's claims hold its checkpoints, so they stay while it can be tried again."""

import pytest

from tests.support.kube import COMPANIONS
from tests.support.manifests import flow, job, node, step
from tests.support.storage import HOST, Storage, claim_spec, collection_of, storage_class, volume
from tests.support.waiting import eventually

CLAIMS = COMPANIONS["persistentvolumeclaims"]


def with_claim(script="true"):
    return job(script=script, spec={"volumes": [{"mountPath": "/work", "volumeClaim": claim_spec()}]})["spec"]


def latest_job(api, flow_id, name, attempts):
    def read():
        return [each["id"] for item in api.flow(flow_id)["steps"][name]["items"] for each in item["jobs"]]

    return eventually(read, lambda jobs: len(jobs) == attempts)[-1]


@pytest.mark.apiserver
def test_claims_pass_to_each_attempt_and_go_when_none_can_follow(kube, control, api, flow_worker):
    def claims():
        found = kube.ours(CLAIMS).values()
        return {each["metadata"]["uid"]: each["metadata"]["labels"]["batchyard.io/job-id"] for each in found}

    def attempt(name, number, code):
        job_id = latest_job(api, flow_id, name, number)
        uid = eventually(lambda: next((uid for uid, holder in claims().items() if holder == job_id), None))
        [claim] = [name for name, each in kube.ours(CLAIMS).items() if each["metadata"]["uid"] == uid]
        if not kube.ours(CLAIMS)[claim]["spec"].get("volumeName"):
            storage.provision(claim)
        [pod] = kube.await_pods(job_id, 1)
        assert claim in [
            each.get("persistentVolumeClaim", {}).get("claimName") for each in pod["spec"]["volumes"]
        ]
        kube.finish(pod, code=code)
        return job_id, uid

    kube.add_nodes(node("n1"))
    (storage := Storage(kube)).add(storage_class())
    control.on_cluster(kube.config)
    steps = (
        step("train", job=with_claim(), backoff=0),
        step("tidy", "train", job=with_claim(), when="always", maxRetry=0),
    )
    [flow_id] = api.apply(flow(*steps, abort_after=1))
    first, checkpoints = attempt("train", 1, code=1)
    second, same = attempt("train", 2, code=1)
    tidy, scratch = attempt("tidy", 1, code=0)
    assert (api.flow_ends(flow_id)["phase"], same) == ("Aborted", checkpoints)
    eventually(lambda: not kube.live_pods())
    api.ok("DELETE", f"jobs/{first}/", status=204)
    control.idle()
    assert claims() == {checkpoints: second, scratch: tidy}

    api.ok("POST", f"flows/{flow_id}/retry/")
    third, same = attempt("train", 3, code=0)
    api.reaches(third, "Completed")
    eventually(lambda: api.flow(flow_id)["steps"]["tidy"]["items"])
    tidy, scratch = attempt("tidy", 1, code=0)
    assert (api.flow_ends(flow_id)["phase"], same) == ("Completed", checkpoints)
    eventually(claims, lambda found: found == {checkpoints: third, scratch: tidy})
    api.ok("DELETE", f"flows/{flow_id}/", status=204)
    eventually(claims, lambda found: not found)


@pytest.mark.kubelet
def test_a_retried_step_of_an_aborted_flow_finds_its_checkpoint(kube, control, api, flow_worker, tmp_path):
    (folder := tmp_path / "disk").mkdir()
    disk = volume("checkpoints", on={HOST: ["node-0"]}, driver=None, local={"path": str(folder)})
    for each in (storage_class(provisioner=None), disk):
        kube.create(collection_of(each), each)
    control.on_cluster(kube.config)
    script = "cat /work/checkpoint > /dev/termination-log || { echo epoch=7 > /work/checkpoint; exit 1; }"
    [flow_id] = api.apply(flow(step("train", job=with_claim(script)), abort_after=0))
    assert api.flow_ends(flow_id)["phase"] == "Aborted"
    eventually(lambda: not kube.live_pods())
    api.ok("POST", f"flows/{flow_id}/retry/")
    assert api.flow_ends(flow_id)["steps"]["train"]["outputs"] == {"epoch": "7"}
    api.ok("DELETE", f"flows/{flow_id}/", status=204)
    eventually(lambda: not kube.ours(CLAIMS))
