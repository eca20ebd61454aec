from typing import NamedTuple

_QUICK = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 60)
_SLOW = (0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 900, 3600, 4 * 3600, 86400)


class Metric(NamedTuple):
    name: str
    help: str
    labels: tuple[str, ...] = ()
    bounds: tuple[float, ...] = ()  # a counter has none
    is_level: bool = False


METRICS = {
    "cycle": Metric("cycle_seconds", "A cycle that had work, with the storing of its decisions.", (), _QUICK),
    "action": Metric("action_seconds", "An action's own time in one cycle.", ("action",), _QUICK),
    "plugin": Metric(
        "plugin_seconds",
        "A plugin's time at one point in one cycle, for every tenth.",
        ("plugin", "point"),
        _QUICK,
    ),
    "algorithm": Metric(
        "scheduling_algorithm_seconds", "Finding nodes for one job, or finding none.", (), _QUICK
    ),
    "binding": Metric("binding_seconds", "From a pod's stored placement until it has its node.", (), _QUICK),
    "start": Metric("submission_to_start_seconds", "From a job's submission until it first runs.", (), _SLOW),
    "evictions": Metric("evictions", "Decisions to evict some or all of a job's pods.", ("cause",)),
    "bind failures": Metric("bind_failures", "Pods that could not be created or bound."),
    "set aside": Metric("jobs_set_aside", "Times that Batchyard itself failed on a job."),
    "placeholders": Metric(
        "placeholder_pods", "Pods that show waiting jobs to an autoscaler.", is_level=True
    ),
    "leftovers": Metric("leftover_pods", "Pods with our labels that no job knows.", is_level=True),
}
