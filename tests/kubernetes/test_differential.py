"""Our filters against the real kube-scheduler's, on random clusters.

DIFFERENTIAL_CLUSTERS=100 tries more of them. The number of each is its seed.
"""

import json
import os
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from random import Random

import pytest

from tests.support.differential.clusters import (
    NAMESPACES,
    NODE_NAMES,
    random_nodes,
    random_storage,
    runtime_classes,
)
from tests.support.differential.judges import OurFilters, ask_kube_scheduler
from tests.support.differential.pods import pending_pod, running_pod
from tests.support.kube import Kube, path_of
from tests.support.storage import Storage

pytestmark = pytest.mark.apiserver

CLUSTERS = max(5, int(os.environ.get("DIFFERENTIAL_CLUSTERS", "5")))
RUNNING, PENDING = 36, 100  # pods in each
# Each of these must have been the only objection to some node.
OBJECTIONS = [
    "are cordoned",
    "are tainted",
    "do not match the node selector",
    "do not match the required node affinity",
    "lack free CPU",
    "lack free memory",
    "lack free nvidia.com/gpu",
    "are at their pod limit",
    "have host port",
    "do not match its pod affinity",
    "conflict with its pod anti-affinity",
    "conflict with another pod's anti-affinity",
    "lack the label",
    "are beyond maxSkew",
    "there is no PersistentVolumeClaim",
    "PersistentVolumeClaim useless",
    "are out of reach of the volume",
    "are outside the zone",
    "have no volume to offer to claim",
    "have no volume to offer to ephemeral volume",
    "is being provisioned",
    "ReadWriteOncePod",
    "have another pod that uses the disk",
    "have no room to attach",
]
# Each of these must have changed the answer for some pod.
FIELDS = [
    "tolerations",
    "initContainers",
    "matchFields",
    "hostIP",
    "namespaces",
    "namespaceSelector",
    "matchLabelKeys",
    "mismatchLabelKeys",
    "minDomains",
    "nodeAffinityPolicy",
    "nodeTaintsPolicy",
]


@pytest.fixture
def namespaces(kube):
    for name, labels in NAMESPACES.items():
        kube.call("POST", "/api/v1/namespaces", {"metadata": {"name": name, "labels": labels}})
    yield
    for name in NAMESPACES:  # there is no controller to empty a namespace and let it go
        kube.call("DELETE", f"/api/v1/namespaces/{name}/events")
        ending = kube.call("DELETE", f"/api/v1/namespaces/{name}")
        kube.call("PUT", f"/api/v1/namespaces/{name}/finalize", ending | {"spec": {}})


def build(kube, rng):
    """Returns each pending pod as it was written, and as the API server has stored it."""
    storage = Storage(kube)

    def add_pod(pod):
        stored = kube.call("POST", path_of(pod).rpartition("/")[0], pod)
        storage.add(*ephemeral_claims(stored))
        return stored

    kube.add_nodes(*random_nodes(rng))
    for each in runtime_classes(rng):
        kube.create("/apis/node.k8s.io/v1/runtimeclasses", each)
    running = [running_pod(rng, f"running-{number}") for number in range(RUNNING)]
    pending = [pending_pod(rng, f"pending-{number}") for number in range(PENDING)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(storage.add, random_storage(rng)))
        list(pool.map(add_pod, running))
        stored = list(pool.map(add_pod, pending))
    for pod in running[:6]:
        kube.call("DELETE", path_of(pod))  # with no kubelet, it stays terminating
    kube.finish(*running[6:8])
    return list(zip(pending, stored, strict=True))


def ephemeral_claims(pod):
    """As their controller would make them."""
    metadata = pod["metadata"]
    owner = {
        "apiVersion": "v1",
        "kind": "Pod",
        "name": metadata["name"],
        "uid": metadata["uid"],
        "controller": True,
    }
    for each in pod["spec"].get("volumes", ()):
        if "ephemeral" in each:
            names = {"name": f"{metadata['name']}-{each['name']}", "namespace": metadata["namespace"]}
            spec = each["ephemeral"]["volumeClaimTemplate"]["spec"]
            yield {
                "kind": "PersistentVolumeClaim",
                "metadata": names | {"ownerReferences": [owner]},
                "spec": spec,
            }


def without(field, pod):
    return json.loads(
        json.dumps(pod), object_hook=lambda part: {key: part[key] for key in part if key != field}
    )


def compare(seed, folder, decisive, sizes):
    """Yields the differences."""
    kube = Kube()
    try:
        pods = build(kube, Random(seed))
        filters, their_verdicts = OurFilters(kube.config), ask_kube_scheduler(kube, folder)
    finally:
        kube.clean(has_kubelet=False)
    for written, stored in pods:
        theirs = their_verdicts[written["metadata"]["name"]]
        ours, without_admission = filters.judge(stored), filters.judge(written)
        decisive.update(each for each in OBJECTIONS if any(each in words for words in ours.words))
        sizes[len(theirs.nodes)] += 1
        # The server merges matchLabelKeys and fills in defaults. Nothing but a RuntimeClass needs it to.
        if "runtimeClassName" in written["spec"]:
            decisive["runtimeClassName"] += without_admission.nodes != ours.nodes
            without_admission = ours
        else:
            for field in FIELDS:
                if (plainer := without(field, written)) != written:
                    decisive[field] += filters.judge(plainer).nodes != ours.nodes
        for diagnosis in (ours, without_admission):
            if diagnosis.nodes != theirs.nodes:
                yield (
                    f"seed {seed}: only we allow {sorted(diagnosis.nodes - theirs.nodes)} {diagnosis.words}; "
                    f"only it allows {sorted(theirs.nodes - diagnosis.nodes)} {theirs.words}; "
                    f"the pod is {json.dumps(written)}"
                )
                break


def test_we_allow_exactly_the_nodes_that_kube_scheduler_allows(namespaces, tmp_path):
    decisive, sizes = Counter(), Counter()
    differences = [each for seed in range(CLUSTERS) for each in compare(seed, tmp_path, decisive, sizes)]
    print(f"{sizes.total()} pods; by feasible nodes: {sorted(sizes.items())}; what decided: {decisive}")
    assert not differences, "\n\n".join(differences)
    assert [each for each in (*OBJECTIONS, *FIELDS, "runtimeClassName") if not decisive[each]] == []
    assert sizes[0] + sizes[len(NODE_NAMES)] < sizes.total() / 2
