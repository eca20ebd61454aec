"""The built-in policy."""

from batchyard_scheduler.framework.plugin import Plugin
from batchyard_scheduler.plugins.binpack import BinPack
from batchyard_scheduler.plugins.capability import Capability
from batchyard_scheduler.plugins.drf import DominantResourceFairness
from batchyard_scheduler.plugins.gang import Gang
from batchyard_scheduler.plugins.node_affinity import NodeAffinity, NodeSelector
from batchyard_scheduler.plugins.node_resources import NodeResources
from batchyard_scheduler.plugins.node_state import Cordon, Readiness, Taints
from batchyard_scheduler.plugins.priority import Priority


def default_plugins() -> list[Plugin]:
    return [
        Priority(),
        Gang(),
        DominantResourceFairness(),
        Readiness(),
        Cordon(),
        Taints(),
        NodeSelector(),
        NodeAffinity(),
        NodeResources(),
        Capability(),
        BinPack(),
    ]
