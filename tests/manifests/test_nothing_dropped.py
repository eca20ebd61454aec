"""What a manifest asks of a scheduler is done, or earns a warning."""

import pytest

from tests.support.manifests import job, queue


def warnings(api, manifest):
    return api.ok("POST", "apply/", manifest)["warnings"]


def marked(group, marks, on_template=False, **fields):
    manifest = job(**fields)
    holder = manifest["spec"]["tasks"][0]["template"] if on_template else manifest
    holder["metadata"] = holder.get("metadata", {}) | {group: marks}
    return manifest


def test_a_queues_limits_that_do_not_apply_earn_a_warning_each(api):
    lab = queue(
        "lab", capability={"deviceclass/gpu.example.com": "2"}, deserved={"requests.nvidia.com/gpu": 1}
    )
    lab["metadata"]["annotations"] = {
        "volcano.sh/nodegroup-resource-limits": '{"fast": {"cpu": "4"}}',
        "a": "b",
    }
    found = warnings(api, lab)
    assert len(found) == 3
    for name in ("deviceclass/gpu.example.com", "requests.nvidia.com/gpu", "nodegroup-resource-limits"):
        assert any(name in each and "has no effect" in each for each in found)


@pytest.mark.parametrize("on_template", [False, True])
@pytest.mark.parametrize("key", ["volcano.sh/cooldown-time", "pod-group-name"])
def test_an_annotation_that_is_not_acted_on_earns_a_warning(api, key, on_template):
    [warning] = warnings(api, marked("annotations", {key: "1", "mine": "1"}, on_template))
    assert key in warning
    assert "has no effect" in warning


@pytest.mark.parametrize(
    ("group", "key", "on_template"),
    [
        ("labels", "batchyard.io/queue", False),
        ("labels", "kai.scheduler/queue", True),
        ("annotations", "scheduling.volcano.sh/queue-name", True),
    ],
)
def test_a_label_names_the_queue_unless_the_spec_does(api, group, key, on_template):
    api.apply(queue("lab"))
    assert api.job(api.submit(marked(group, {key: "lab"}, on_template)))["queue"] == "lab"
    [warning] = warnings(api, marked(group, {key: "lab"}, on_template, name="other", queue="default"))
    assert key in warning
    assert warning.endswith("has no effect: the job's queue is default")


def test_a_pod_templates_finalizers_earn_a_warning(api):
    [warning] = warnings(api, marked("finalizers", ["example.com/keep"], on_template=True))
    assert "template.metadata.finalizers: has no effect" in warning
