"""What must hold among queues. A fault is laid at the nearest of the manifests that are being applied."""

from collections.abc import Iterable, Sequence

from batchyard.manifests.field import Field, nearest
from batchyard.manifests.kinds import Admitted
from batchyard.queues.pools import contradiction_in
from batchyard.queues.spec import QueueManifest
from batchyard_scheduler.fairness.shares import overpromises
from batchyard_scheduler.model.gpu_models import split_name
from batchyard_scheduler.model.quantity import describe_amount, format_amount
from batchyard_scheduler.model.queue import Queue, QueueTree
from batchyard_scheduler.model.resources import Resources, sum_of


def check_tree(tree: QueueTree, batch: Sequence[Admitted[QueueManifest]], total: Resources | None) -> None:
    specs = {each.name: each.origin["spec"] for each in batch}
    queues = {queue.name: queue for queue in tree.given}
    for name, spec in specs.items():
        if name not in tree:
            _explain_orphan(name, spec, queues)
    _check_guarantees(tree, specs)
    _check_guarantees(tree.by_model, specs)
    _check_models_within_capability(tree, specs)
    _warn_of_empty_pools(tree, specs)
    told: set[str] = set()
    for name, warnings in overpromises(tree, total).items():
        for warning in warnings:
            blamed = next((specs[each.name] for each in tree.path(name) if each.name in specs), None)
            if blamed is not None and warning not in told:
                told.add(warning)
                blamed.warn(warning)


def _check_guarantees(tree: QueueTree, specs: dict[str, Field]) -> None:
    for queue in reversed(tree.top_down):
        for resource, promised in tree.guarantee[queue.name].items():
            if promised > (ceiling := queue.capability.get(resource, promised)):
                is_own = promised == queue.guarantee.get(resource)
                whose = f"queue {queue.name} is" if is_own else f"the queues below {queue.name} are"
                _blame(tree, queue.name, specs)["guarantee"].fail(
                    f"{whose} guaranteed {describe_amount(resource, promised)}, "
                    f"above the capability of {queue.name}, which is {format_amount(resource, ceiling)}"
                )


def _check_models_within_capability(tree: QueueTree, specs: dict[str, Field]) -> None:
    for queue in reversed(tree.top_down):
        promises = tree.by_model.guarantee[queue.name].items()
        for resource, promised in sum_of(({split_name(name)[0]: each}, 1) for name, each in promises).items():
            if promised > (ceiling := queue.capability.get(resource, promised)):
                _blame(tree, queue.name, specs)["guarantee"].fail(
                    f"the guarantees by model in queue {queue.name} add up to "
                    f"{describe_amount(resource, promised)}, above its capability, "
                    f"which is {format_amount(resource, ceiling)}"
                )


def _warn_of_empty_pools(tree: QueueTree, specs: dict[str, Field]) -> None:
    for queue in tree.top_down:
        blamed = next((specs[each.name] for each in tree.path(queue.name) if each.name in specs), None)
        if blamed is not None and queue.pool and (label := contradiction_in(tree.pool_of(queue.name))):
            blamed.warn(
                f"queue {queue.name} can use no node: no value of the label {label} "
                "suits both its own pool and those of the queues above it"
            )


def _explain_orphan(name: str, spec: Field, queues: dict[str, Queue]) -> None:
    line = [name]
    while (parent := queues[line[-1]].parent) in queues:
        if parent in line:
            spec["parent"].fail(f"makes a cycle: {' -> '.join([*line[line.index(parent) :], parent])}")
        line.append(parent)
    if len(line) == 1:
        spec["parent"].fail(f"there is no queue {parent}{nearest(parent, queues.keys() - {name})}")


def _blame(tree: QueueTree, name: str, specs: dict[str, Field]) -> Field:
    below: Iterable[str] = (each for each in reversed(specs) if tree.is_within(each, name))
    return specs[name if name in specs else next(iter(below), next(iter(specs)))]
