from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from batchyard_scheduler.extenders.settings import ExtenderSettings
from batchyard_scheduler.model.gpu_models import DEFAULT_MODEL_LABEL
from batchyard_scheduler.model.topology import DEFAULT_LEVELS, Level

ACTIONS = ("allocate", "consolidate", "reclaim", "preempt", "stale-gangs")


@dataclass(frozen=True, slots=True)
class PluginChoice:
    name: str
    options: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Config:
    actions: tuple[str, ...] = ACTIONS
    plugins: tuple[PluginChoice, ...] = ()  # asked before the built-in ones
    disabled_plugins: tuple[str, ...] = ()
    reserve_after_seconds: float = 30.0
    # How long a gang that is larger than its queue's share waits for its turn, and how long that lasts.
    turn_after_seconds: float = field(default=3600.0, metadata={"sparse": True})
    # The longest that a job waits for room to free by itself, rather than evict a long run.
    eviction_patience_seconds: float = field(default=14400.0, metadata={"sparse": True})
    stale_gang_seconds: float = 60.0
    stuck_pod_seconds: float = 30.0  # beyond a pod's grace period
    usage_half_life_seconds: float = 0.0  # 0 leaves past usage out
    usage_weight: float = 1.0
    cycle_budget: int = 5000  # units of work: one for each pod placed, and one for a class's first refusal
    scoring: str = "binpack"  # or "spread"
    # How much each resource counts in scoring.
    resource_weights: Mapping[str, int] = field(default_factory=dict)
    tie_seed: int = 1  # 0 breaks ties by node name
    usage_thresholds: Mapping[str, float] = field(default_factory=dict)  # by the name of the node metric
    stale_reading_seconds: float = 300.0
    gpu_model_label: str = DEFAULT_MODEL_LABEL
    queues_share_gpus: bool = field(default=False, metadata={"sparse": True})
    topology_levels: tuple[Level, ...] = DEFAULT_LEVELS  # widest first
    extenders: tuple[ExtenderSettings, ...] = ()
