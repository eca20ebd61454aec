from batchyard_scheduler.framework.plugin import BuiltIn


class Numa(BuiltIn):
    name = "numa"
