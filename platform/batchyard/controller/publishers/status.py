"""Every periodic write of status, with its period."""

from batchyard.controller.adoption.adopter import Adopter
from batchyard.controller.autoscaling.controller import AutoscalingController
from batchyard.controller.clock import Clock
from batchyard.controller.informer.informer import Informer
from batchyard.controller.periodic import PeriodicTasks, sync_period
from batchyard.controller.publishers.gpu_models import GpuModelSync
from batchyard.controller.publishers.nodes import NodeSync
from batchyard.controller.publishers.object_faults import FaultSync
from batchyard.controller.publishers.pod_conditions import PodConditionUpdater
from batchyard.controller.publishers.queues import QueueSync
from batchyard.leadership.lease import Term
from batchyard.metrics.recorder import Recorder
from batchyard_scheduler.scheduler import Scheduler


class StatusPublisher:
    def __init__(
        self,
        term: Term,
        scheduler: Scheduler,
        informer: Informer,
        adopter: Adopter,
        autoscaling: AutoscalingController,
        metrics: Recorder,
        clock: Clock,
    ) -> None:
        cluster, loop, strays = informer.cluster, informer.loop, informer.cache.pods.strays
        self._conditions = PodConditionUpdater(
            cluster, loop, adopter, scheduler, autoscaling.is_undecided, clock
        )
        self._tasks = tasks = PeriodicTasks(clock)
        queues, period = QueueSync(term, scheduler), sync_period()
        tasks.every(period / 2, queues.store_figures)
        tasks.every(period, NodeSync(term, scheduler.cache).store)
        tasks.every(period, GpuModelSync(term, scheduler).store)
        tasks.every(period, self._conditions.update)
        tasks.every(period * 5, lambda: metrics.set_level("leftovers", sum(strays.values())))
        tasks.every(period * 5, metrics.store)
        tasks.every(period, FaultSync(term, informer.cache.faults).store)
        tasks.every(60, queues.store_usage)

    def publish(self) -> None:
        self._tasks.run_due()

    def close(self) -> None:
        self._conditions.close()
