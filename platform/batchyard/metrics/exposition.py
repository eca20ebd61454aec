from collections import Counter
from collections.abc import Iterator
from itertools import accumulate

from django.db.models import Count
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from batchyard.jobs.models import Job
from batchyard.jobs.state import Phase
from batchyard.leadership.lease import scheduler_status
from batchyard.leadership.models import Totals
from batchyard.metrics.catalogue import METRICS
from batchyard.metrics.recorder import SEPARATOR
from batchyard.queues.models import Figures
from batchyard.reports import bad_nodes
from batchyard_scheduler.model.quantity import parse_quantity
from batchyard_scheduler.model.queue import ROOT

_QUEUE_FIGURES = {
    "used": ("queue_used", "What a queue's pods hold."),
    "fairShare": ("queue_fair_share", "A queue's fair share."),
    "demand": ("queue_demand", "What a queue holds and waits for."),
}


class _Everything(Collector):
    def collect(self) -> Iterator[Metric]:
        yield GaugeMetricFamily(
            "batchyard_scheduling",
            "1 if a scheduler leads and sees the cluster.",
            int(scheduler_status().scheduling),
        )
        yield _waiting_jobs()
        yield _avoided_nodes()
        yield from _queues()
        yield from _totals()


def as_text() -> bytes:
    registry = CollectorRegistry()
    registry.register(_Everything())
    return generate_latest(registry)


def _waiting_jobs() -> Metric:
    family = GaugeMetricFamily("batchyard_waiting_jobs", "Pending jobs, by reason code.", labels=["state"])
    pending, counts = Job.objects.filter(phase=Phase.PENDING, deleted_at__isnull=True), Counter({"Queued": 0})
    for own, diagnosis, jobs in pending.values_list("reason_code", "diagnosis__code").annotate(n=Count("*")):
        counts[own or diagnosis or "Queued"] += jobs
    for state, jobs in sorted(counts.items()):
        family.add_metric([state], jobs)
    return family


def _avoided_nodes() -> Metric:
    description = "The users whose jobs are kept off a node, because they keep failing there."
    family = GaugeMetricFamily("batchyard_node_avoided_users", description, labels=["node"])
    for node, users in bad_nodes.in_force().values_list("node").annotate(n=Count("*")).order_by("node"):
        family.add_metric([node], users)
    return family


def _queues() -> Iterator[Metric]:
    figures = list(Figures.objects.exclude(queue=ROOT).order_by("queue").values_list("queue", "status"))
    for key, (name, description) in _QUEUE_FIGURES.items():
        family = GaugeMetricFamily(f"batchyard_{name}", description, labels=["queue", "resource"])
        for queue, status in figures:
            for resource in sorted(status["ceiling"].keys() | status[key].keys()):
                family.add_metric([queue, resource], float(parse_quantity(status[key].get(resource, "0"))))
        yield family


def _totals() -> Iterator[Metric]:
    totals = Totals.objects.values_list("series", flat=True).first() or {}
    stored = [(name.split(SEPARATOR), series) for name, series in sorted(totals.items())]
    for key, (name, description, labels, bounds, is_level) in METRICS.items():
        own = [
            (parts[1:], series)
            for parts, series in stored
            if parts[0] == key and len(series) == len(bounds) + 2
        ]
        if not (own or labels):
            own = [([], [0] * (len(bounds) + 2))]
        if bounds:
            histogram = HistogramMetricFamily(f"batchyard_{name}", description, labels=labels)
            for values, (*counts, total) in own:
                edges = [*(str(float(each)) for each in bounds), "+Inf"]
                histogram.add_metric(values, list(zip(edges, accumulate(counts), strict=True)), total)
            yield histogram
        else:
            kind = GaugeMetricFamily if is_level else CounterMetricFamily
            counter = kind(f"batchyard_{name}", description, labels=labels)
            for values, series in own:
                counter.add_metric(values, series[-1])
            yield counter
