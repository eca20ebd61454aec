from batchyard_scheduler.framework.plugin import BuiltIn


class NodePools(BuiltIn):
    name = "node-pools"


class GpuModels(BuiltIn):
    name = "gpu-models"
