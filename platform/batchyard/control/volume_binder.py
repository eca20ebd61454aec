from batchyard.cluster.interface import Cluster
from batchyard_scheduler.framework.plugin import BuiltIn


class VolumeBinder(BuiltIn):
    name = "volume-binder"

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
