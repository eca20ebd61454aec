"""Changing a job that waits, and asking for GPU models."""

from tests.support.manifests import GPU, job, node, queue
from tests.support.teams import pages_of
from tests.support.waiting import eventually

MODEL = "nvidia.com/gpu.product"


def limits(described):
    return described["manifest"]["spec"]["tasks"][0]["template"]["spec"]["containers"][0]["resources"][
        "limits"
    ]


def test_a_job_that_is_too_large_runs_once_it_is_edited(control, api, cli):
    control.on_local_nodes(node("a", gpu=2))
    key = api.submit(job("big", "echo $CUDA_VISIBLE_DEVICES; sleep 60", gpu=4))
    eventually(lambda: api.job(key)["reasonCode"] != "Queued")
    cli("edit big --gpus 2 --time-limit 1h")
    api.prints(key, "0,1")
    assert api.job(key)["manifest"]["spec"]["activeDeadlineSeconds"] == 3600
    assert "suspend it, edit it and resume it" in api.command(key, "edit", 409, gpus=1)["detail"]


def test_a_job_moves_only_to_a_queue_that_would_take_it(team, cli):
    team.admin.apply(queue("sibling", parent="org"))
    key = team.submitter.submit(job("moving", queue="team"))
    assert (
        "not a submitter of queue other" in team.submitter.command(key, "edit", 403, queue="other")["detail"]
    )
    assert "not a submitter of queue other" in team.admin.command(key, "edit", 403, queue="other")["detail"]
    cli("edit moving --queue sibling", by=team.submitter)
    assert team.submitter.job(key)["queue"] == "sibling"
    assert (
        "queue from team to sibling" in team.admin.get("audit/?action=edit")["results"][0]["after"]["event"]
    )


def test_the_page_edits_only_what_is_filled_in(api):
    key = api.submit(job(gpu=1, cpu=1))
    pages_of("admin").post(f"/jobs/{key}/command/", {"command": "edit", "memory": "2Gi", "cpu": ""})
    assert limits(api.job(key)) == {GPU: "1", "cpu": "1", "memory": "2Gi"}


def test_a_gang_runs_on_one_of_its_models_and_a_wrong_name_lists_those_that_exist(control, api, cli):
    models = {
        "a": "NVIDIA-A100-SXM4-80GB",
        "h1": "NVIDIA-H100-PCIe",
        "h2": "NVIDIA-H100-PCIe",
        "t": "Tesla-T4",
    }
    control.on_local_nodes(*(node(name, gpu=1, labels={MODEL: model}) for name, model in models.items()))
    cli("run --name gang --image i --gpus 1 --replicas 2 --gpu-model A100,H100 -f -- true")
    [gang] = api.get("jobs/")["results"]
    assert {pod["node"] for pod in api.pods(gang["id"])} == {"h1", "h2"}
    assert cli("run --image i --gpus 1 --gpu-model A10 -- true", status=1).endswith(
        "no node has the GPU model A10: there are NVIDIA-A100-SXM4-80GB, NVIDIA-H100-PCIe, Tesla-T4"
    )
