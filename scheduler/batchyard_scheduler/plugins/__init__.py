"""The built-in policy, and the loading of others' plugins."""

from importlib.metadata import entry_points
from typing import TypeVar

from batchyard_scheduler.config import Config, PluginChoice
from batchyard_scheduler.framework.plugin import Plugin
from batchyard_scheduler.plugins import volumes
from batchyard_scheduler.plugins.backfill import Backfill
from batchyard_scheduler.plugins.binpack import BinPack
from batchyard_scheduler.plugins.budgets import Budgets
from batchyard_scheduler.plugins.devices.claims import Claims
from batchyard_scheduler.plugins.devices.guarantees import GuaranteedGpus
from batchyard_scheduler.plugins.devices.shares import GpuShares
from batchyard_scheduler.plugins.direct_binder import DirectBinder
from batchyard_scheduler.plugins.drf import DominantResourceFairness
from batchyard_scheduler.plugins.extenders import Extenders
from batchyard_scheduler.plugins.fair_share import FairShare
from batchyard_scheduler.plugins.gang import Gang
from batchyard_scheduler.plugins.host_ports import HostPorts
from batchyard_scheduler.plugins.lost_work import LostWork
from batchyard_scheduler.plugins.node_affinity import NodeAffinity, NodeSelector
from batchyard_scheduler.plugins.node_classes import Contested, GuaranteedNodes
from batchyard_scheduler.plugins.node_resources import NodeResources
from batchyard_scheduler.plugins.node_state import BadNodes, Cordon, PastRefusals, Readiness, Taints
from batchyard_scheduler.plugins.numa import Numa
from batchyard_scheduler.plugins.pod_affinity import AffinityOrder, PodAffinity
from batchyard_scheduler.plugins.pools import GpuModels, NodePools
from batchyard_scheduler.plugins.priority import Priority
from batchyard_scheduler.plugins.protection import Conformance, DisruptionBudgets, MinimumRuntime, Turns
from batchyard_scheduler.plugins.quotas import Capability, Guarantee, QueueGate
from batchyard_scheduler.plugins.reservations import Reservations, ReservedFirst
from batchyard_scheduler.plugins.settling import Settling
from batchyard_scheduler.plugins.spare_gpus import SpareGpus
from batchyard_scheduler.plugins.spread import TopologySpread
from batchyard_scheduler.plugins.topology import Topologies
from batchyard_scheduler.plugins.unevictable import NonPreemptible
from batchyard_scheduler.plugins.usage import Usage

T = TypeVar("T")

ENTRY_POINTS = "batchyard.plugins"
BUILT_IN: tuple[type[Plugin], ...] = (
    QueueGate,
    Budgets,
    ReservedFirst,
    Priority,
    AffinityOrder,
    Gang,
    FairShare,
    DominantResourceFairness,
    Readiness,
    Cordon,
    Taints,
    NodeSelector,
    NodeAffinity,
    NodePools,
    BadNodes,
    Topologies,
    *volumes.PLUGINS,
    PodAffinity,
    TopologySpread,
    HostPorts,
    Reservations,
    NodeResources,
    GpuShares,
    Claims,
    Numa,
    GpuModels,
    Usage,
    Capability,
    Guarantee,
    GuaranteedNodes,
    GuaranteedGpus,
    NonPreemptible,
    Backfill,
    BinPack,
    SpareGpus,
    Contested,
    PastRefusals,
    Conformance,
    MinimumRuntime,
    Turns,
    LostWork,
    Settling,
    DisruptionBudgets,
    DirectBinder,
)
# Only these may be disabled. The others enforce a guarantee of Batchyard's or a rule of Kubernetes.
OPTIONAL = (
    DominantResourceFairness.name,
    BinPack.name,
    SpareGpus.name,
    NonPreemptible.name,
    MinimumRuntime.name,
    LostWork.name,
)


class LoadError(Exception):
    pass


def load_plugins(config: Config) -> list[Plugin]:
    chosen = [load_entry_point(ENTRY_POINTS, choice, Plugin) for choice in config.plugins]
    built_in: tuple[type[Plugin], ...] = (*BUILT_IN, Extenders) if config.extenders else BUILT_IN
    return chosen + [kind() for kind in built_in if kind.name not in config.disabled_plugins]


def load_entry_point(group: str, choice: PluginChoice, base: type[T]) -> T:
    """The options are the class's keyword arguments."""
    installed = entry_points(group=group)
    if choice.name not in installed.names:
        others = ", ".join(sorted(installed.names)) or "none"
        raise LoadError(
            f"no installed package has an entry point {choice.name} in {group} (installed: {others})"
        )
    try:
        made = installed[choice.name].load()(**choice.options)
    except Exception as error:
        raise LoadError(f"{choice.name} cannot be loaded: {error}") from error
    if not isinstance(made, base):
        raise LoadError(f"{choice.name} is not a subclass of {base.__module__}.{base.__name__}")
    if not hasattr(made, "name"):
        made.name = choice.name  # type: ignore[attr-defined]
    return made
