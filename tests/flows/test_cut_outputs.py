"""A kubelet keeps 4 KiB of a termination message, and 12 KiB of all those of a pod."""

import pytest

from tests.support.manifests import container, flow, job, node, step


def writer(name, size, others=0, letter="x"):
    script = f"yes {letter} | tr -d '\\n' | head -c {size} > /dev/termination-log"
    pod = {"initContainers": [container(name=f"idle-{number}") for number in range(others)]}
    return step(name, job=job(script=script, pod=pod)["spec"], maxRetry=1)


def check_that_only_whole_outputs_pass(api):
    writers = [
        writer("fits", 4095),
        writer("long", 5000),
        writer("accents", 5001, letter="é"),
        writer("fits-shared", 3071, others=3),
        writer("shared", 3500, others=3),
    ]
    reader = step("reader", "long", script="echo ${{ steps.long.outputs.result }}")
    steps = api.flow_ends(api.apply(flow(*writers, reader))[0], seconds=180)["steps"]
    assert [steps[name]["outputs"] for name in ("fits", "fits-shared")] == [
        {"result": "x" * size} for size in (4095, 3071)
    ]
    for name, limit in (("long", "4,096"), ("accents", "4,096"), ("shared", "3,072")):
        assert (steps[name]["phase"], steps[name]["outputs"], steps[name]["retries"]) == ("Failed", {}, 0)
        assert "pod worker-0: the termination message of container main was cut" in steps[name]["message"]
        assert f"fewer than {limit} bytes" in steps[name]["message"]
    assert steps["reader"]["phase"] == "Skipped"


def test_outputs_that_a_kubelet_would_cut_fail_their_step_on_the_local_back_end(control, api, flow_worker):
    control.on_local_nodes(node("n1"))
    check_that_only_whole_outputs_pass(api)


@pytest.mark.kubelet
def test_outputs_that_a_kubelet_has_cut_fail_their_step(kube, control, api, flow_worker):
    control.on_cluster(kube.config)
    check_that_only_whole_outputs_pass(api)
