import pytest

from tests.support.manifests import GPU, job, node, queue
from tests.support.operators import Operators, external_pod


@pytest.mark.apiserver
def test_no_mark_or_budget_keeps_what_another_queue_deserves(kube, control, api, alice):
    kube.add_nodes(node("n1", gpu=8))
    spec = {"maxUnavailable": 0, "selector": {"matchLabels": {"batchyard.io/job": "covered"}}}
    budgets = "/apis/policy/v1/namespaces/default/poddisruptionbudgets"
    kube.create(budgets, {"metadata": {"name": "keep"}, "spec": spec})
    api.apply(queue("owner", deserved={GPU: 8}))
    control.on_cluster(kube.config)
    operators, ours = Operators(kube, api), {"batchyard.io/queue": "default"}
    operators.add(
        external_pod("volcano", labels=ours, annotations={"volcano.sh/preemptable": "false"}, gpu=8),
        external_pod("kai", labels=ours | {"kai.scheduler/preemptibility": "non-preemptible"}, gpu=8),
    )
    for hog in alice.apply(job("hog", gpu=8, spec={"preemptible": False}), job("covered", gpu=8)):
        assert f"queue default would keep 0 {GPU}" in alice.waits(hog, "NonPreemptibleOverQuota")
    for name in ("volcano", "kai"):
        operators.told(name, "NonPreemptibleOverQuota")
    assert kube.await_pods(api.submit(job("due", queue="owner", gpu=8)), 1)[0]["spec"]["nodeName"] == "n1"
