from batchyard_scheduler.model.autoscaling import Autoscaling
from tests.scheduler.world import World, node


class Autoscaled(World):
    """The simulator with autoscaling on. The test adds the nodes."""

    def __init__(self, nodes, jobs=(), queues=(), most=100, quota_room=None):
        super().__init__(nodes, jobs, queues)
        self.scheduler.set_autoscaling(Autoscaling(most, quota_room={"default": {}} | (quota_room or {})))

    def running(self, after=10):
        return self.settle(self.now + after)

    def asking(self, after=10):
        """Placeholders by job."""
        self.running(after)
        scale_ups = self.scheduler.scale_ups.state.scale_ups
        return {name: sum(group.replicas for group in each.placeholders) for name, each in scale_ups.items()}

    def add_nodes(self, *names, **fields):
        for name in names:
            self.cache.set_node(node(name, gpu=8, **fields))
        self.running()
