"""What a pod's claims, or its share by memory, count as. That depends on the cluster's objects and nodes."""

from dataclasses import replace

import numpy as np

from batchyard_scheduler.cache.catalogue import Catalogue
from batchyard_scheduler.cache.snapshot import Snapshot
from batchyard_scheduler.model.cluster_objects import ClusterObjects
from batchyard_scheduler.model.devices import GPU, GPU_MEMORY_LABEL
from batchyard_scheduler.model.dra import ClaimSpec, Device, PodClaim
from batchyard_scheduler.model.job import Job, Task
from batchyard_scheduler.model.node import Node
from batchyard_scheduler.model.node_table import Amounts
from batchyard_scheduler.model.quantity import ONE_GPU
from batchyard_scheduler.model.resources import add_to, sum_of
from batchyard_scheduler.model.shape import PodShape

NO_FIT = ONE_GPU + 1  # the size of a share on a node whose GPUs cannot hold it


def with_least_devices(snapshot: Snapshot, job: Job) -> Job:
    tasks = tuple(_sized(snapshot, job, task) if task.shape.varies else task for task in job.tasks)
    return job if tasks == job.tasks else replace(job, tasks=tasks)


def spec_of(objects: ClusterObjects, namespace: str, entry: PodClaim) -> ClaimSpec | None:
    if entry.template:
        return objects.claim_templates.get(f"{namespace}/{entry.template}")
    claim = objects.resource_claims.get(f"{namespace}/{entry.claim}")
    return claim.spec if claim else None


def share_sizes(snapshot: Snapshot, shape: PodShape) -> int | Amounts:
    """The thousandths of a GPU that the share takes: one figure, or one for each node if they differ."""
    nodes, catalogue = snapshot.nodes, snapshot.devices.catalogue
    if not (shape.gpu_memory or catalogue.offers):
        return shape.share

    def compute() -> int | Amounts:
        sizes = np.array([_size_on(node, catalogue, shape) for node in nodes.nodes], np.int64)
        return shape.share if (sizes == shape.share).all() else sizes

    return nodes.memo(("share sizes", shape.share, shape.gpu_memory), compute)


def capacity_for(device: Device, size: int) -> tuple[tuple[str, int], ...]:
    """What a share consumes of a device that takes many allocations."""
    asked = (
        (name, each, each.value // 1000 * size // ONE_GPU * 1000) for name, each in device.capacity.items()
    )
    return tuple(sorted((name, each.consumed_by(amount) or amount) for name, each, amount in asked))


def _size_on(node: Node, catalogue: Catalogue, shape: PodShape) -> int:
    """A node's GPUs are taken to be alike."""
    listed = next(iter(catalogue.offers.get(GPU, {}).get(node.name, ())), None)
    size, label = shape.share, node.labels.get(GPU_MEMORY_LABEL, "")
    if shape.gpu_memory:
        memory = int(label) << 20 if label.isascii() and label.isdigit() else 0
        if listed and (capacity := listed.device.capacity.get("memory")):
            memory = capacity.value // 1000
        size = -(-shape.gpu_memory * ONE_GPU // memory) if memory else NO_FIT
    if listed and listed.device.is_shareable and listed.device.capacity:
        size = max(size, listed.charge(capacity_for(listed.device, size)))
    return min(size, NO_FIT)


def _sized(snapshot: Snapshot, job: Job, task: Task) -> Task:
    shape = task.shape
    least = {GPU: shape.share} if shape.share else {}
    if shape.gpu_memory:
        least = {GPU: int(np.min(share_sizes(snapshot, shape) if snapshot.nodes else (), initial=ONE_GPU))}
    for entry in shape.claims:
        if spec := spec_of(snapshot.cluster_objects, job.namespace, entry):
            # A claim that the job's pods share counts once, so each of them stands for a part of it.
            pods = (
                sum(each.replicas for each in job.tasks if entry.claim in _named(each)) if entry.claim else 1
            )
            whole = snapshot.devices.catalogue.least(spec)
            add_to(least, {name: amount // max(1, pods) for name, amount in whole.items()})
    if least == shape.device_request:
        return task
    return replace(task, shape=shape.resized(sum_of([(shape.request, 1), (shape.device_request, -1)]), least))


def _named(task: Task) -> list[str]:
    return [each.claim for each in task.shape.claims]
