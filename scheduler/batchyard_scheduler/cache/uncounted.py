from collections.abc import Set
from dataclasses import replace

from batchyard_scheduler.model.devices import GPU
from batchyard_scheduler.model.job import Job, Task


def without_resources(job: Job, names: Set[str]) -> Job:
    """Removes these resources from the job's requests, because extenders account for them."""
    if not any(names & task.shape.request.keys() for task in job.tasks):
        return job
    return replace(job, tasks=tuple(_without(task, names) for task in job.tasks))


def _without(task: Task, names: Set[str]) -> Task:
    request = {name: amount for name, amount in task.shape.request.items() if name not in names}
    uncounted = tuple(sorted(names & task.shape.request.keys()))
    shape = replace(task.shape, request=request, uncounted=uncounted)
    return replace(task, shape=replace(shape, share=0, device_request={}) if GPU in uncounted else shape)
