import pytest

from tests.support.manifests import job, node
from tests.support.readings import numa_report
from tests.support.waiting import eventually

pytestmark = pytest.mark.apiserver

GROUP = "topology.node.k8s.io"
DEFINITIONS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
REPORTS = f"/apis/{GROUP}/v1alpha2/noderesourcetopologies"
SCHEMA = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
DEFINITION = {
    "metadata": {
        "name": f"noderesourcetopologies.{GROUP}",
        "annotations": {"api-approved.kubernetes.io": "unapproved, for a test"},
    },
    "spec": {
        "group": GROUP,
        "scope": "Cluster",
        "names": {"kind": "NodeResourceTopology", "plural": "noderesourcetopologies"},
        "versions": [{"name": "v1alpha2", "served": True, "storage": True, "schema": SCHEMA}],
    },
}


@pytest.fixture
def definition(kube):
    path = f"{DEFINITIONS}/{DEFINITION['metadata']['name']}"
    kube.call("POST", DEFINITIONS, DEFINITION)
    eventually(
        lambda: kube.call("GET", path)["status"].get("conditions") or (),
        lambda found: any((each["type"], each["status"]) == ("Established", "True") for each in found),
    )
    yield
    kube.call("DELETE", path)
    eventually(lambda: kube.call("GET", path, allow=[404]).get("code") == 404)


def test_a_task_waits_for_a_report_of_room_in_one_zone(kube, definition, control, api):
    kube.add_nodes(node("split", gpu=8), node("unreported", gpu=8))
    kube.call("POST", REPORTS, numa_report("split", {"gpu": 2}, {"gpu": 2}, gpu=4))
    control.on_cluster(kube.config)
    job_id = api.submit(job(gpu=4, fields={"topologyPolicy": "single-numa-node"}))
    assert "1 has no NUMA report, 1 lacks aligned room in NUMA zones" in api.waits(job_id, "NoNodeFits")
    kube.call("PATCH", f"{REPORTS}/split", numa_report("split", {"gpu": 2}, {}, gpu=4))
    assert kube.await_pods(job_id, 1)[0]["spec"]["nodeName"] == "split"
