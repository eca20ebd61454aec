"""Stores which GPU models the cluster has and has had, for admission and for asking an autoscaler."""

from batchyard.jobs.gpu_models import stored_gpu_models
from batchyard.leadership.lease import Term
from batchyard.leadership.models import GpuModels, Installation
from batchyard_scheduler.scheduler import Scheduler


class GpuModelSync:
    def __init__(self, term: Term, scheduler: Scheduler) -> None:
        self._term = term
        self._scheduler = scheduler
        self._stored = stored_gpu_models()

    def store(self) -> None:
        state, autoscaling = self._scheduler.cache.state, self._scheduler.autoscaling
        if not (state.nodes or autoscaling or self._stored):  # the first nodes have yet to join
            return
        present = state.nodes.domains(state.model_label).names
        seen = sorted({*present, *(self._stored["seen"] if self._stored else ())})
        models: GpuModels = {"present": present, "seen": seen, "is_autoscaled": autoscaling is not None}
        if autoscaling:
            autoscaling.gpu_models = tuple(seen)
        if models != self._stored:
            with self._term.fenced():
                Installation.objects.update(gpu_models=models)
            self._stored = models
