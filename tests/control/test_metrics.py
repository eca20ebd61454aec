from batchyard.cluster.interface import ClusterError
from batchyard.cluster.local.backend import LocalCluster
from tests.support.manifests import GPU, job, node, priority_class
from tests.support.metrics import scrape
from tests.support.waiting import eventually


def test_the_figures_add_up_across_schedulers(control, api):
    control.on_local_nodes(node("n1", gpu=2))
    api.apply(priority_class("high", 10))
    api.reaches(api.submit(job("first")), "Completed")
    eventually(lambda: scrape(api)["submission_to_start_seconds_count",] == 1)
    control.restart()

    api.reaches(api.submit(job("low", "sleep 600", gpu=2)), "Running")
    api.reaches(api.submit(job("high", "sleep 600", gpu=1, spec={"priorityClassName": "high"})), "Running")
    expected = {
        ("scheduling",): 1,
        ("submission_to_start_seconds_count",): 3,
        ("binding_seconds_count",): 3,
        ("binding_seconds_bucket", "+Inf"): 3,
        ("evictions_total", "Preempted"): 1,
        ("bind_failures_total",): 0,
        ("waiting_jobs", "NoNodeFits"): 1,
        ("queue_used", "default", GPU): 1,
        ("queue_fair_share", "default", GPU): 2,
        ("queue_demand", "default", GPU): 2,
    }
    seen = eventually(lambda: scrape(api), lambda seen: expected.items() <= seen.items())
    for timing in (
        ("cycle_seconds_sum",),
        ("scheduling_algorithm_seconds_sum",),
        ("action_seconds_sum", "evict"),
        ("plugin_seconds_sum", "resources", "filter"),
    ):
        assert seen[timing] > 0


def test_a_refused_pod_counts_as_a_bind_failure(control, api, monkeypatch):
    async def refuse(self, pod):
        raise ClusterError(403, "not today")

    monkeypatch.setattr(LocalCluster, "create_pod", refuse)
    control.on_local_nodes(node("n1"))
    api.submit(job())
    eventually(lambda: scrape(api)["bind_failures_total",] >= 1)
