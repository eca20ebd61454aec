"""What must hold among queues. A fault is laid at the nearest of the manifests that are being applied."""

from collections.abc import Collection, Iterator, Mapping, Sequence

from batchyard.core.errors import Invalid, Problem
from batchyard.manifests.field import Field, nearest
from batchyard.manifests.kinds import Admitted
from batchyard.queues.spec import QueueManifest
from batchyard.queues.tree_warnings import (
    Specs,
    describe_guarantee,
    promiser_below,
    warn_of_empty_pools,
    warn_of_quotas,
)
from batchyard_scheduler.model.gpu_models import split_name
from batchyard_scheduler.model.quantity import describe_amount, format_amount
from batchyard_scheduler.model.queue import Queue, QueueTree
from batchyard_scheduler.model.resources import Resources, sum_of


def check_tree(
    tree: QueueTree,
    batch: Sequence[Admitted[QueueManifest]],
    total: Resources | None,
    node_labels: Collection[Mapping[str, str]] = (),
) -> None:
    specs = specs_of(batch)
    queues = {queue.name: queue for queue in tree.given}
    for name, spec in specs.items():
        if name not in tree:
            _explain_orphan(name, spec, queues)
    if problems := [
        *_guarantees_above_capability(tree, specs),
        *_guarantees_above_capability(tree.by_model, specs),
        *_models_above_capability(tree, specs),
    ]:
        raise Invalid(*problems)
    warn_of_empty_pools(tree, specs, node_labels)
    warn_of_quotas(tree, specs, total)


def specs_of(batch: Sequence[Admitted[QueueManifest]]) -> Specs:
    return {each.name: each.origin["spec"] for each in batch}


def _guarantees_above_capability(tree: QueueTree, specs: Specs) -> Iterator[Problem]:
    for queue in reversed(tree.top_down):
        for resource, promised in tree.guarantee[queue.name].items():
            if promised > (ceiling := queue.capability.get(resource, promised)):
                place = promiser_below(tree, queue.name, "guarantee", resource, specs)
                yield (
                    _capability_near(tree, queue.name, resource, specs) if place is None else place
                ).problem(
                    f"{describe_guarantee(tree, queue.name, resource)}, "
                    f"above the capability of {queue.name}, which is {format_amount(resource, ceiling)}"
                )


def _models_above_capability(tree: QueueTree, specs: Specs) -> Iterator[Problem]:
    for queue in reversed(tree.top_down):
        promises = tree.by_model.guarantee[queue.name].items()
        for resource, promised in sum_of(({split_name(name)[0]: each}, 1) for name, each in promises).items():
            if promised > (ceiling := queue.capability.get(resource, promised)):
                yield _capability_near(tree, queue.name, resource, specs).problem(
                    f"the guarantees by model in queue {queue.name} add up to "
                    f"{describe_amount(resource, promised)}, above its capability, "
                    f"which is {format_amount(resource, ceiling)}"
                )


def _explain_orphan(name: str, spec: Field, queues: dict[str, Queue]) -> None:
    line = [name]
    while (parent := queues[line[-1]].parent) in queues:
        if parent in line:
            spec["parent"].fail(f"makes a cycle: {' -> '.join([*line[line.index(parent) :], parent])}")
        line.append(parent)
    if len(line) == 1:
        spec["parent"].fail(f"there is no queue {parent}{nearest(parent, queues.keys() - {name})}")


def _capability_near(tree: QueueTree, name: str, resource: str, specs: Specs) -> Field:
    """The queue's capability if its manifest is here, or else the guarantee of a manifest below it."""
    if name in specs:
        return specs[name]["capability"][resource]
    below = [each for each in specs if tree.is_within(each, name)] or list(specs)
    return specs[below[-1]]["guarantee"][resource]
