import json

import pytest

from batchyard.config.file import load_configuration
from batchyard.core.errors import Invalid
from batchyard.insights.scenarios import load_scenario
from batchyard.manifests.field import Field
from batchyard.manifests.kinds import admit, warnings_of
from batchyard.manifests.metric_names import DEFAULT_QUERIES, PromQuery
from tests.support.manifests import job, node
from tests.support.readings import reading_affinity

BUSY = "metrics.gpu.utilization"


def reading(name, value, **others):
    manifest = node(name)
    manifest["metadata"]["annotations"] = {BUSY: value} | others
    return manifest


def written(folder, name, content):
    (folder / name).write_text(json.dumps(content))
    return str(folder / name)


@pytest.mark.parametrize(
    ("manifest", "refusal"),
    [
        (job(pod=reading_affinity("In", "60%")), "operator: must be one of Gt, Lt, Exists, DoesNotExist"),
        (job(pod=reading_affinity("Lt", "1", "2")), 'values: must be one number, such as "60%"'),
        (job(pod=reading_affinity("Lt", "low", weight=1)), "values[0]: must be a number from 0 up"),
        (job(pod=reading_affinity("Exists", "1")), "values: must be empty when the operator is Exists"),
        (job(pod=reading_affinity("Exists", key="metrics.")), "key: 'metrics.' is not a valid key"),
        (reading("n", "-1"), f"metadata.annotations.{BUSY}: must be a number from 0 up"),
        (reading("n", "1", **{"batchyard.io/metrics-at": "2030-01-01"}), "must be a time such as"),
    ],
)
def test_a_faulty_reading_is_refused(manifest, refusal):
    with pytest.raises(Invalid) as raised:
        admit(Field(manifest))
    assert refusal in str(raised.value)


@pytest.mark.parametrize(
    ("key", "warnings"),
    [
        (
            "metrics.gpu.utilisation",
            [f"metrics.gpu.utilisation is not a known reading; did you mean {BUSY}?"],
        ),
        ("metrics.disk.iops", ["metrics.disk.iops is no percentage, so 60% means 60"]),
        ("metrics.gpu.temperature", []),
    ],
)
def test_a_likely_slip_earns_a_warning(key, warnings):
    admitted = admit(Field(job(pod=reading_affinity("Lt", "60%", key=key))))
    assert [each.message for each in warnings_of([admitted])] == warnings


@pytest.mark.parametrize(
    ("options", "refusal"),
    [
        ({"staleAfter": 30}, "utilisation.staleAfter: must be at least 60s"),
        ({"thresholds": {"cpu": 1}}, "'cpu' is not the name of a reading"),
        ({"thresholds": {"metrics.gpu.utilisation": 1}}, f"did you mean {BUSY}?"),
        ({"thresholds": {BUSY: True}}, "must be a number from 0 up"),
        ({"queries": {"metrics.mine": {"percent": True}}}, "metrics.mine.query: is required"),
        ({"queries": {"metrics.mine": False}}, "must be one of metrics.cpu.utilization"),
        ({"nodeLabels": ["kubernetes.io/hostname"]}, "nodeLabels[0]: must be the name of a Prometheus label"),
    ],
)
def test_faulty_options_are_refused(tmp_path, options, refusal):
    with pytest.raises(Invalid) as raised:
        load_configuration(written(tmp_path, "config.json", {"utilisation": options}))
    assert refusal in str(raised.value)


def test_queries_are_added_replaced_and_dropped(tmp_path):
    queries = {BUSY: "a", "metrics.disk.iops": False, "metrics.heat": {"query": "b", "minChange": 2}}
    found = load_configuration(written(tmp_path, "config.json", {"utilisation": {"queries": queries}}))
    expected = DEFAULT_QUERIES | {BUSY: PromQuery("a", True, 5), "metrics.heat": PromQuery("b", False, 2)}
    del expected["metrics.disk.iops"]
    assert found.utilisation.queries == expected


NODES = [reading("n1", "95%"), reading("n2", "45%"), reading("n3", "70%")]
CONFIG = {"utilisation": {"thresholds": {BUSY: "90%"}}}
WANTS_BUSY = job(pod=reading_affinity("Gt", "60%"))


def test_annotations_count_in_a_simulation(tmp_path):
    files = written(tmp_path, "scenario.json", [*NODES, WANTS_BUSY]), written(tmp_path, "config.json", CONFIG)
    simulation, _ = load_scenario(*files)
    simulation.run()
    assert [pod.node for run in simulation.runs.values() for pod in run.pods.values()] == ["n3"]


def test_annotations_count_on_the_local_back_end(control, api):
    control.configure(**CONFIG)
    control.on_local_nodes(*NODES)
    api.reaches(job_id := api.submit(WANTS_BUSY), "Completed")
    assert api.pods(job_id)[0]["node"] == "n3"
