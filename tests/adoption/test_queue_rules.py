"""Which queues take other operators' pods, whose makers need no role."""

import pytest

from tests.support.manifests import node, queue
from tests.support.operators import Operators, external_pod

pytestmark = pytest.mark.apiserver


def test_a_queue_takes_only_pods_that_its_access_allows(kube, control, api):
    kube.add_nodes(node("n1", gpu=4))
    api.apply(queue("team"))
    control.on_cluster(kube.config)
    operators = Operators(kube, api)
    operators.add(
        external_pod("stranger", labels={"batchyard.io/queue": "team"}),
        external_pod("critical", spec={"priorityClassName": "system-node-critical"}),
        external_pod("lasting", spec={"terminationGracePeriodSeconds": 10**9}),
    )
    assert "access.namespaces" in operators.told("stranger", "NamespaceNotAllowed")
    assert "criticalPriority" in operators.told("critical", "PriorityNotAllowed")
    assert "above 600 s" in operators.told("lasting", "GracePeriodNotAllowed")
    assert api.get("jobs/")["results"] == []

    api.apply(queue("team", access={"namespaces": ["default"]}))
    api.allow(allow=["criticalPriority"], maxGracePeriod=10**9)
    operators.bound("stranger", "critical", "lasting")
