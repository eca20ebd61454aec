"""The `utilisation` section of the configuration file: thresholds, and what is asked of Prometheus."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from batchyard.manifests.durations import read_seconds
from batchyard.manifests.field import Field
from batchyard.manifests.metric_names import DEFAULT_QUERIES, UTILISATION_SECONDS, PromQuery
from batchyard.manifests.metric_terms import check_metric_name, read_reading
from batchyard_scheduler.config import Config

_BY_GPU = "max by (UUID, GPU_I_ID, gpu, Hostname, hostname, namespace, pod, exported_namespace, exported_pod)"
_BY_POD = "sum by (namespace, pod) (max by (namespace, pod, container) (%s))"
_CONTAINERS = '{container!="", container!="POD"}'  # cAdvisor also reports each pod's total and its sandbox
# DCGM has no GPU_UTIL for a MIG device, and reports a huge number where a GPU gives no value.
JOB_QUERIES = {
    "gpu": (
        f"{_BY_GPU} (avg_over_time(DCGM_FI_DEV_GPU_UTIL[1m]) <= 100)"
        f" or {_BY_GPU} (100 * avg_over_time(DCGM_FI_PROF_GR_ENGINE_ACTIVE[1m]) <= 100)"
    ),
    "gpuMemory": f"{_BY_GPU} (DCGM_FI_DEV_FB_USED < 2^30) * 2^20",
    "cpu": _BY_POD % f"rate(container_cpu_usage_seconds_total{_CONTAINERS}[2m])",
    "memory": _BY_POD % f"container_memory_working_set_bytes{_CONTAINERS}",
}


class Collection(NamedTuple):
    """Kept out of the scheduler's `Config`, and so out of snapshots."""

    queries: Mapping[str, PromQuery] = DEFAULT_QUERIES
    node_labels: tuple[str, ...] = ("node", "nodename", "kubernetes_node", "Hostname", "hostname", "instance")
    max_writes: int = 1000  # in one round
    job_queries: Mapping[str, str] = JOB_QUERIES


_PROMETHEUS_LABEL = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_LEAST_STALE_SECONDS = 2 * UTILISATION_SECONDS


def read_utilisation(field: Field) -> tuple[Collection, dict[str, Any]]:
    """How readings are collected, and the fields of `Config` that say how they are used."""
    field.only("staleAfter", "thresholds", "queries", "jobQueries", "nodeLabels", "maxWrites")
    default = Collection()
    stale_seconds = read_seconds(field["staleAfter"], Config().stale_reading_seconds)
    if stale_seconds < _LEAST_STALE_SECONDS:
        field["staleAfter"].fail(
            f"must be at least {_LEAST_STALE_SECONDS:g}s: readings are taken every {UTILISATION_SECONDS:g}s"
        )
    collection = Collection(
        _queries(field["queries"]),
        _node_labels(field["nodeLabels"]) if field["nodeLabels"] else default.node_labels,
        field["maxWrites"].integer(default.max_writes, low=1),
        JOB_QUERIES
        | {name: each.required().text() for name, each in field["jobQueries"].only(*JOB_QUERIES).entries()},
    )
    for name, entry in field["thresholds"].entries():
        check_metric_name(entry, name, known=collection.queries, is_typo_fatal=True)
    thresholds = {name: read_reading(entry) for name, entry in field["thresholds"].entries()}
    return collection, {"stale_reading_seconds": stale_seconds, "usage_thresholds": thresholds}


def _queries(field: Field) -> Mapping[str, PromQuery]:
    queries = dict(DEFAULT_QUERIES)
    for name, entry in field.entries():
        check_metric_name(entry, name)
        if entry.required().value is False:
            entry.holding(name).choice(DEFAULT_QUERIES)
            del queries[name]
            continue
        entry = entry.holding({"query": entry.value}) if isinstance(entry.value, str) else entry
        entry.only("query", "percent", "minChange")
        usual = queries.get(name) or PromQuery(entry["query"].required().text())
        is_percent = entry["percent"].boolean(usual.is_percent)
        min_change = usual.min_change if is_percent == usual.is_percent else 5 * is_percent
        queries[name] = PromQuery(
            entry["query"].text(usual.text),
            is_percent,
            read_reading(entry["minChange"]) if entry["minChange"] else min_change,
        )
    return queries


def _node_labels(field: Field) -> tuple[str, ...]:
    for label in field.required().items():
        if not _PROMETHEUS_LABEL.fullmatch(label.text()):
            label.fail("must be the name of a Prometheus label: letters, digits and '_'")
    return tuple(field.value)
