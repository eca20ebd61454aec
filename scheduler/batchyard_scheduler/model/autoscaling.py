"""What the scheduler knows and has decided about a cluster that an autoscaler can grow."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from batchyard_scheduler.model.job import Pod
from batchyard_scheduler.model.neighbours import PodTerm, Spread
from batchyard_scheduler.model.node import Toleration
from batchyard_scheduler.model.resources import Resources
from batchyard_scheduler.model.selectors import Term

PLACEHOLDER_LABEL = "batchyard.io/placeholder-for"  # the id of the job whose demand the pod shows
# How long a scale-up may take. Cluster Autoscaler too gives up on a node after 15 minutes.
SCALE_UP_SECONDS = 900.0


class Placeholders(NamedTuple):
    """Identical pods that show one task's demand. A pod term with no namespace is about placeholders."""

    replicas: int
    request: Resources
    labels: Mapping[str, str]
    node_terms: tuple[Term, ...]  # a node must match one of them
    tolerations: tuple[Toleration, ...]
    pod_terms: tuple[PodTerm, ...]
    spreads: tuple[Spread, ...]


class ScaleUp(NamedTuple):
    """The pods of one job for which new nodes are asked."""

    since: float
    counts: Mapping[str, int] = {}  # by task; empty until it has been planned
    placeholders: tuple[Placeholders, ...] = ()  # none if the job's own pods show the demand


class NewNode(NamedTuple):
    joined_at: float
    open_at: float  # until then it is left to its DaemonSets


@dataclass
class Autoscaling:
    """The scheduler's caller fills in the first five fields, and the scheduler the others."""

    max_placeholders: int
    daemon_pods: tuple[Pod, ...] = ()  # DaemonSets' pods that are not bound yet, with the node of each
    quota_room: dict[str, Resources] = field(default_factory=dict)  # what ResourceQuotas leave, by namespace
    refused: tuple[str, ...] = ()  # the jobs whose placeholders the cluster does not take
    # The GPU models that nodes have ever had, so that a short name still finds a group that has no node now.
    gpu_models: tuple[str, ...] = field(default=(), metadata={"sparse": True})
    scale_ups: dict[str, ScaleUp] = field(default_factory=dict)  # by job id
    new_nodes: dict[str, NewNode] = field(default_factory=dict)
    # These two are by `EquivalenceClass.kind`.
    turns: dict[str, float] = field(default_factory=dict)  # when the class's turn to ask began
    objections: dict[str, str] = field(default_factory=dict)  # why its other jobs may not ask
    plan_at: float = 0.0  # the earliest time for the next plan
