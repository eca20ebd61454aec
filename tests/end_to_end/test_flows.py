import json
from pathlib import Path

import pytest

from tests.support.manifests import cronjob, flow, step

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_the_examples_from_the_command_line(server):
    api = server.start()
    applied = server.run("apply", "-f", EXAMPLES / "pipeline.yaml", "-f", EXAMPLES / "train-and-publish.yaml")
    assert "jobflow/release-model created" in applied.stdout
    assert server.run("wait", "release-model").stdout.endswith("is Completed: steps: 5 completed\n")
    steps = json.loads(server.run("get", "flows", "release-model", "-o", "json").stdout)["steps"].values()
    times = [each[key] for each in steps for key in ("startedAt", "finishedAt")]
    assert times == sorted(times)

    assert server.run("wait", "flow/classifier").returncode == 0
    drawn = server.run("describe", "classifier").stdout.replace("\u00a0", " ")
    assert "└─● evaluate" in drawn
    assert "3 completed" in drawn
    published = json.loads(server.run("logs", "classifier", "--step", "publish").stdout.splitlines()[-1])
    assert published["accuracy"] > 0.9
    assert "loss" in server.run("submit", "fit", "-p", "rate=0.1", "--follow").stdout

    api.apply(cronjob("@yearly"), flow(step("a", script="sleep 999")))
    assert server.run("cronjob", "trigger", "cron").stdout.startswith("job/cron-")
    assert "@yearly" in server.run("get", "cronjobs").stdout
    assert "aborted by admin" in server.run("flow", "abort", "flow").stdout
    assert server.run("wait", "flow").returncode == 1
    assert server.run("delete", "flow", "flow").returncode == 0


@pytest.mark.kubelet
def test_the_pipeline_and_outputs_in_real_containers(kube, server):
    api = server.start("--kubeconfig", kube.config)
    pipeline = api.ok("POST", "apply/", (EXAMPLES / "pipeline.yaml").read_bytes())["results"][-1]["id"]
    writer = step("a", script="""echo 'word=$HOME; `id`' > /dev/termination-log""")
    [passing] = api.apply(flow(writer, step("b", "a", script="echo ${{ steps.a.outputs.word }}")))
    assert api.logs(api.flow_ends(passing)["steps"]["b"]["items"][0]["jobs"][0]["id"]) == "$HOME; `id`\n"
    assert api.flow_ends(pipeline, seconds=180)["stepCounts"]["Completed"] == 5
