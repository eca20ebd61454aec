"""Manifests about what nodes report: their utilisation and their NUMA zones."""

from batchyard_scheduler.model.selectors import PREFERRED, REQUIRED
from tests.support.manifests import amounts


def reading_affinity(operator, *values, key="metrics.gpu.utilization", weight=None):
    """A part of a pod's spec. With a weight, it is only a preference."""
    term = {"matchExpressions": [{"key": key, "operator": operator, "values": list(values)}]}
    preferred = {PREFERRED: [{"weight": weight, "preference": term}]}
    return {"affinity": {"nodeAffinity": preferred if weight else {REQUIRED: {"nodeSelectorTerms": [term]}}}}


def numa_report(name, *available, policy="single-numa-node", **size):
    """Each zone has `size`, and one of `available` says where less than that is free."""
    whole = amounts(**size)
    zones = [
        {
            "name": f"node-{number}",
            "type": "Node",
            "resources": [
                {
                    "name": key,
                    "capacity": each,
                    "allocatable": each,
                    "available": amounts(**free).get(key, each),
                }
                for key, each in whole.items()
            ],
        }
        for number, free in enumerate(available)
    ]
    return {
        "apiVersion": "topology.node.k8s.io/v1alpha2",
        "kind": "NodeResourceTopology",
        "metadata": {"name": name},
        "attributes": [{"name": "topologyManagerPolicy", "value": policy}],
        "zones": zones,
    }
