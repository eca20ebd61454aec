import pytest

from batchyard.core.errors import Invalid
from batchyard.jobs.pods.metric_terms import with_metrics_of, without_metrics
from batchyard.manifests.field import Field
from batchyard.manifests.kinds import admit
from batchyard_scheduler.model.selectors import REQUIRED
from batchyard_scheduler.model.shape import PodShape
from tests.support.manifests import job, node, task
from tests.support.waiting import eventually

RACK = "topology.kubernetes.io/rack"
QUIET = {"key": "metrics.gpu.utilization", "operator": "Lt", "values": ["60%"]}
FAST = {"key": "disk", "operator": "In", "values": ["ssd"]}
RULE = {"topologyKey": "zone", "labelSelector": {}}


def annotated(manifest, **levels):
    notes = {f"kai.scheduler/topology-{mode}-placement": level for mode, level in levels.items()}
    return manifest | {"metadata": manifest.get("metadata", {}) | {"annotations": notes}}


def requiring(*terms):
    return {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [{"matchExpressions": each} for each in terms]}}}


@pytest.mark.parametrize(
    ("manifest", "topology"),
    [
        (
            job(spec={"topology": {"required": "zone", "preferred": "rack"}}),
            {"required": "zone", "preferred": "rack"},
        ),
        (job(spec={"networkTopology": {"mode": "hard"}}), {"required": "1"}),
        (job(spec={"networkTopology": {"highestTierAllowed": 2}}), {"required": "2", "preferred": "1"}),
        (job(spec={"networkTopology": {"highestTierName": "zone"}}), {"required": "zone", "preferred": "1"}),
        (job(spec={"networkTopology": {"mode": "soft"}}), {"preferred": "1"}),
        (annotated(job(), required=RACK), {"required": RACK}),
    ],
)
def test_each_form_of_topology_is_read_and_stays_when_read_again(manifest, topology):
    admitted = admit(Field(manifest)).manifest
    assert admitted["spec"]["topology"] == topology
    assert admit(Field(admitted)).manifest == admitted


@pytest.mark.parametrize(
    ("manifest", "cause"),
    [
        (job(spec={"topology": {"required": "a b"}}), "spec.topology.required"),
        (
            job(spec={"topology": {"required": "rack"}, "networkTopology": {"mode": "soft"}}),
            "together with topology",
        ),
        (job(fields={"topologyPolicy": "tight"}), "topologyPolicy: must be"),
        (job(pod={"affinity": {"podAffinity": {REQUIRED: [RULE | {"topologyKey": ""}]}}}), "topologyKey"),
        (
            job(
                pod={
                    "topologySpreadConstraints": [RULE | {"maxSkew": 0, "whenUnsatisfiable": "DoNotSchedule"}]
                }
            ),
            "maxSkew",
        ),
        (job(pod={"affinity": {"podAffinity": {REQUIRED: [RULE] * 101}}}), "the limit is 100"),
        (job(pod={"resourceClaims": [{"name": "gpu"}]}), "needs either resourceClaimName"),
    ],
)
def test_bad_constraints_are_named(manifest, cause):
    with pytest.raises(Invalid) as refusal:
        admit(Field(manifest))
    assert cause in str(refusal.value)


def test_the_cluster_is_given_no_metric_terms_and_the_scheduler_keeps_them():
    assert without_metrics(requiring([QUIET, FAST])) == requiring([FAST])
    assert without_metrics(requiring([QUIET], [FAST])) == {"nodeAffinity": {}}
    written, admitted = (PodShape.from_spec({"affinity": requiring([each])}) for each in (QUIET, FAST))
    [term] = with_metrics_of(written, admitted).required_affinity
    assert [each.key for each in term] == ["disk", "metrics.gpu.utilization"]


@pytest.mark.apiserver
def test_racks_and_label_keys_on_a_real_cluster(kube, control, api):
    sizes = {"a": 1, "b": 3, "c": 2}
    names = [f"{rack}{at}" for rack, count in sizes.items() for at in range(count)]
    kube.add_nodes(*(node(name, gpu=8, labels={"shelf": name[0], "host": name}) for name in names))
    control.configure(topologyLevels=[{"name": "shelf", "nodeLabel": "shelf"}])
    control.on_cluster(kube.config)
    worker = task(replicas=2, gpu=8)
    worker["template"] = annotated(worker["template"], required="shelf")
    pods = kube.await_pods(api.submit(job("kai", tasks=[worker])), 2)
    assert {pod["spec"]["nodeName"] for pod in pods} == {"c0", "c1"}

    own_pods = {"topologyKey": "host", "labelSelector": {}, "matchLabelKeys": ["batchyard.io/job-id"]}
    for name in ("first", "second"):
        apart = api.submit(
            job(name, replicas=6, pod={"affinity": {"podAntiAffinity": {REQUIRED: [own_pods]}}})
        )
        eventually(lambda apart=apart: len({pod["spec"]["nodeName"] for pod in kube.pods(apart)}) == 6)
