"""Restates a task's constraints for pods that live in another namespace, and have no volume or host port.

Preferences are left out, since Karpenter would buy nodes to meet them.
"""

from collections.abc import Iterator
from itertools import islice, product

from batchyard_scheduler.framework.session import Session
from batchyard_scheduler.model.autoscaling import PLACEHOLDER_LABEL, Placeholders
from batchyard_scheduler.model.gpu_models import models_meant
from batchyard_scheduler.model.job import Job, Task
from batchyard_scheduler.model.neighbours import HostPort, PodTerm, Spread, narrowed
from batchyard_scheduler.model.quantity import ONE_GPU
from batchyard_scheduler.model.resources import PODS
from batchyard_scheduler.model.selectors import Requirement, Term, equal_to, selects
from batchyard_scheduler.model.shape import in_whole_gpus
from batchyard_scheduler.model.storage import ZONE_LABELS
from batchyard_scheduler.model.topology import HOST_LABEL, path_of
from batchyard_scheduler.plugins.volumes.claims import uses

_TASK_LABEL = "batchyard.io/placeholder-task"  # the task's position in its job
_JOB_ID_LABEL = "batchyard.io/job-id"
_MOST_TERMS = 32


def node_terms(session: Session, job: Job, task: Task, also: Term = ()) -> tuple[Term, ...]:
    """The terms of which a new node must match one. There is none if no new node can serve the task."""
    if task.shape.claims and not job.is_adopted:  # a placeholder cannot use its namespace's claims
        return ()
    shape, pool = task.shape, session.snapshot.queues.pool_of(job.queue)
    choices = [shape.required_affinity or ((),), *_volume_terms(session, job, task)]
    if task in job.tasks_on_one_model:
        also += (Requirement(session.snapshot.model_label, "In", _models_to_ask_for(session, job)),)
    for label, _ in _required_levels(session, job, task):
        also += _peers_domain(session, job, label)
    terms = []
    for parts in islice(product(*choices), _MOST_TERMS):
        term = (*shape.selector, *pool, *also, *(each for part in parts for each in part))
        # Karpenter ignores a pod that has a requirement on a node's name, even one that rules a node out.
        by_name = [each for each in term if each.is_field or each.key == HOST_LABEL]
        if all(each.operator != "In" for each in by_name) and _is_consistent(term):
            terms.append(tuple(dict.fromkeys(e for e in term if e not in by_name and not e.is_metric)))
    return tuple(dict.fromkeys(terms))


def placeholders_for(
    session: Session, job: Job, task: Task, count: int, padding: int, terms: tuple[Term, ...]
) -> Placeholders:
    shape, levels = task.shape, list(_required_levels(session, job, task))
    together = 1  # the pods for which one placeholder stands
    if (HOST_LABEL, (task,)) in levels:
        # An autoscaler places pods one by one, so it may start on a node that cannot hold them all.
        together = count
    elif shape.share and not (shape.pod_terms or shape.spreads or shape.ports):
        together = min(count, ONE_GPU // shape.share)
    request = in_whole_gpus(
        {name: amount * together for name, amount in shape.footprint.items() if name != PODS}
    )
    count, padding = -(-count // together), padding // together
    labels = {PLACEHOLDER_LABEL: job.id, _TASK_LABEL: str(job.tasks.index(task))}
    pod_terms = (
        *(PodTerm(_selecting(job, tasks), label) for label, tasks in levels),
        *_pod_terms(session, job, task),
        *_port_terms(session, task),
    )
    return Placeholders(
        count + padding,
        request,
        labels | {_port_label(each): "" for each in shape.ports},
        terms,
        shape.tolerations,
        tuple(dict.fromkeys(pod_terms)),
        tuple(_spreads(job, task)),
    )


def _is_consistent(term: Term) -> bool:
    return all(
        any(all(other.holds(value) for other in term if other.key == each.key) for value in each.values)
        for each in term
        if each.operator == "In"
    )


def _volume_terms(session: Session, job: Job, task: Task) -> Iterator[tuple[Term, ...]]:
    cluster_objects = session.snapshot.cluster_objects
    for use in uses(cluster_objects, job.namespace, task.shape.volumes):
        if volume := cluster_objects.volumes.get(use.claim.volume):
            zones = volume.zones.items()
            yield (tuple(Requirement(ZONE_LABELS[key], "In", tuple(values)) for key, values in zones),)
            if volume.affinity is not None:
                yield volume.affinity
        elif use.awaits_node and not use.storage_class.provisioner:
            yield ()  # it needs one of the volumes that exist, and those are on the nodes that exist
        elif use.storage_class.topologies:
            yield use.storage_class.topologies


def _required_levels(session: Session, job: Job, task: Task) -> Iterator[tuple[str, tuple[Task, ...]]]:
    """Yields the label of each domain that the task's pods must share, and with which tasks."""
    for topology, tasks in ((job.topology, job.tasks), (task.topology, (task,))):
        if topology and (path := path_of(topology.required, session.config.topology_levels)):
            yield path[-1], tasks
    tasks = job.tasks_on_one_model
    if (
        task in tasks
        and sum(each.replicas for each in tasks) > 1
        and len(_models_to_ask_for(session, job)) > 1
    ):
        yield session.snapshot.model_label, tasks


def _models_to_ask_for(session: Session, job: Job) -> tuple[str, ...]:
    """An autoscaler compares whole labels. A name that means no known model is passed on as it is."""
    found = (models_meant([name], session.known_gpu_models) or (name,) for name in job.gpu_models)
    return tuple(sorted({model for models in found for model in models}))


def _peers_domain(session: Session, job: Job, label: str) -> Term:
    """A gang that has lost a part must grow where the rest of it runs."""
    nodes = session.snapshot.nodes
    for pod in session.snapshot.allocation_of(job.id).pods.values():
        if pod.is_allocated and pod.node in nodes.columns:
            is_peer = any(each == label for each, _ in _required_levels(session, job, job.task(pod.task)))
            if is_peer and (value := nodes.nodes[nodes.columns[pod.node]].labels.get(label)):
                return (Requirement(label, "In", (value,)),)
    return ()


def _selecting(job: Job, tasks: tuple[Task, ...]) -> Term:
    """Selects the placeholders of these tasks."""
    positions = tuple(str(job.tasks.index(each)) for each in tasks)
    return Requirement(PLACEHOLDER_LABEL, "In", (job.id,)), Requirement(_TASK_LABEL, "In", positions)


def _pod_terms(session: Session, job: Job, task: Task) -> Iterator[PodTerm]:
    cluster_objects, allocation = session.snapshot.cluster_objects, session.snapshot.allocation_of(job.id)
    for term in job.pod_info_of(task).terms:
        if term.weight or term.selector is None:
            continue
        peers = tuple(each for each in job.tasks if job.pod_info_of(each).meets(term, cluster_objects))
        is_met_by_pods = not peers or any(allocation.active.get(each.name) for each in peers)
        if term.repels or is_met_by_pods:
            yield term._replace(same_keys=(), other_keys=())
        if peers and (term.repels or not is_met_by_pods):
            yield PodTerm(_selecting(job, peers), term.topology_key, term.repels)


def _port_terms(session: Session, task: Task) -> Iterator[PodTerm]:
    """The restricted Pod Security Standard forbids host ports, so anti-affinity stands in for them."""
    pod_index, terms = session.snapshot.pod_index, set()
    for port in task.shape.ports:
        yield PodTerm((Requirement(_port_label(port), "Exists"),), HOST_LABEL, repels=True)
        for pod in session.snapshot.pods_of(pod_index.tagged(("port", port.port))):
            user = pod_index.pod_info_of(pod)
            if pod.node and user.labels and any(map(port.clashes_with, user.ports)):
                labels = (
                    {_JOB_ID_LABEL: user.labels[_JOB_ID_LABEL]}
                    if _JOB_ID_LABEL in user.labels
                    else user.labels
                )
                terms.add(PodTerm(equal_to(labels), HOST_LABEL, repels=True, namespaces=(user.namespace,)))
    yield from sorted(terms)[:_MOST_TERMS]


def _port_label(port: HostPort) -> str:
    return f"batchyard.io/host-port-{port.port}-{port.protocol.lower()}"


def _spreads(job: Job, task: Task) -> Iterator[Spread]:
    for spread in task.shape.spreads:
        selector = narrowed(spread.selector, task.labels, spread.same_keys)
        peers = tuple(each for each in job.tasks if selects(selector, each.labels))
        if spread.is_required and peers:
            yield spread._replace(selector=_selecting(job, peers), same_keys=())
