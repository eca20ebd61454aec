"""Queues that are allowed, but will not do what their author seems to mean.

A warning goes to a field of a manifest that is being applied, and is left out if none has a part in it.
"""

from collections.abc import Collection, Iterable, Mapping

from batchyard.manifests.field import Field
from batchyard.queues.admission import DEFAULT_QUEUE
from batchyard.queues.pools import contradiction_in, describe_nodes
from batchyard_scheduler.fairness.entitlements import entitlements
from batchyard_scheduler.fairness.overpromises import find_overpromises
from batchyard_scheduler.model.quantity import describe_amount, format_amount
from batchyard_scheduler.model.queue import ROOT, QueueTree
from batchyard_scheduler.model.resources import Resources
from batchyard_scheduler.model.selectors import selects

Specs = Mapping[str, Field]  # of the manifests that are being applied, by queue


def warn_of_quotas(tree: QueueTree, specs: Specs, total: Resources | None) -> None:
    """`total` is the cluster's size, if it is known, with that of each GPU model that a quota names."""
    _warn_of_guarantees_above_deserved(tree, specs)
    for quotas in (tree, tree.by_model):
        _warn_of_overpromises(quotas, specs, total)
        _warn_of_a_cluster_all_guaranteed(quotas, specs, total or {})
        _warn_of_ceilings_out_of_reach(quotas, specs)


def warn_of_empty_pools(tree: QueueTree, specs: Specs, node_labels: Collection[Mapping[str, str]]) -> None:
    """`node_labels` may be a lazy query, so it is read only if one of the queues has a pool."""
    for queue in tree.top_down:
        if not queue.pool or (blamed := _nearest_above(tree, queue.name, specs)) is None:
            continue
        pool = tree.pool_of(queue.name)
        place = blamed["affinity" if blamed["affinity"] and not blamed["nodeSelector"] else "nodeSelector"]
        if label := contradiction_in(pool):
            place.warn(
                f"queue {queue.name} can use no node: no value of the label {label} "
                "suits both its own pool and those of the queues above it"
            )
        elif node_labels and not any(selects(pool, labels) for labels in node_labels):
            place.warn(
                f"the jobs of queue {queue.name} will wait, since the cluster has no node "
                f"where {' and '.join(describe_nodes(pool))}"
            )


def warn_of_new_parents(before: QueueTree, after: QueueTree, specs: Specs) -> None:
    for parent, child in {after[name].parent: name for name in specs}.items():
        if parent in before and parent not in before.children:
            specs[child]["parent"].warn(becoming_a_parent(parent))


def becoming_a_parent(name: str) -> str:
    return f"queue {name} stops taking jobs once it is a parent, also from templates, flows and schedules" + (
        ", and a job that names no queue is then refused" if name == DEFAULT_QUEUE else ""
    )


def promiser_below(tree: QueueTree, name: str, quota: str, resource: str, specs: Specs) -> Field | None:
    """The amount in the last manifest at or below the queue that promises some of the resource."""
    for each in reversed(list(specs)):
        if tree.is_within(each, name) and getattr(tree[each], quota).get(resource):
            return specs[each][quota][resource]
    return None


def _warn_of_overpromises(tree: QueueTree, specs: Specs, total: Resources | None) -> None:
    told: set[str] = set()
    for name, quota, resource, message in find_overpromises(tree, total):
        place = promiser_below(tree, name, quota, resource, specs)
        if place is None and (above := _nearest_above(tree, name, specs)) is not None:
            place = above[quota][resource]
        if place is not None and message not in told:
            told.add(message)
            is_of_cluster = quota == "guarantee" and tree[name].parent == ROOT
            place.warn(message + (_effect_on_others(tree, resource, total or {}) if is_of_cluster else ""))


def _warn_of_a_cluster_all_guaranteed(tree: QueueTree, specs: Specs, total: Resources) -> None:
    for resource, there in total.items():
        if (
            there == sum(tree.guarantee[each.name].get(resource, 0) for each in tree.children[ROOT])
            and (place := promiser_below(tree, ROOT, "guarantee", resource, specs)) is not None
            and (effect := _effect_on_others(tree, resource, total))
        ):
            place.warn(
                f"guarantees add up to all of the cluster's {describe_amount(resource, there)}{effect}"
            )


def _effect_on_others(tree: QueueTree, resource: str, total: Resources) -> str:
    """The queues are counted, since the reader may not know them. Rounding may leave them a little."""
    if not total.get(resource):
        return ""
    found = entitlements(tree, {resource: total[resource]})
    ceilings = [
        found[each.name].ceiling.get(resource, 0)
        for each in tree.top_down
        if each.name not in tree.children
        and not any(resource in above.guarantee for above in tree.path(each.name))
    ]
    if not ceilings:
        return ""
    others = "1 other queue has" if len(ceilings) == 1 else f"{len(ceilings)} other queues have"
    return f"; a guarantee is never lent, so {others} a ceiling of {describe_amount(resource, max(ceilings))}"


def _warn_of_guarantees_above_deserved(tree: QueueTree, specs: Specs) -> None:
    for queue in tree.top_down:
        for resource, deserved in queue.deserved.items():
            if (promised := tree.guarantee[queue.name].get(resource, 0)) <= deserved:
                continue
            place = promiser_below(tree, queue.name, "guarantee", resource, specs)
            if place is None and queue.name in specs:
                place = specs[queue.name]["deserved"][resource]
            if place is not None:
                place.warn(
                    f"{describe_guarantee(tree, queue.name, resource)}, above the "
                    f"{format_amount(resource, deserved)} that {queue.name} deserves, "
                    f"so it counts as deserving {format_amount(resource, promised)}"
                )


def describe_guarantee(tree: QueueTree, name: str, resource: str) -> str:
    promised = tree.guarantee[name][resource]
    is_own = promised == tree[name].guarantee.get(resource)
    whose = f"queue {name} is" if is_own else f"the queues below {name} are"
    return f"{whose} guaranteed {describe_amount(resource, promised)}"


def _warn_of_ceilings_out_of_reach(tree: QueueTree, specs: Specs) -> None:
    for queue in tree.top_down:
        for resource, own in queue.capability.items():
            lowest = min(tree.path(queue.name), key=lambda each: each.capability.get(resource, own))
            blamed = _first_of((queue.name, lowest.name), specs)
            if (ceiling := lowest.capability.get(resource, own)) < own and blamed is not None:
                blamed["capability"][resource].warn(
                    f"queue {queue.name} has a capability of {describe_amount(resource, own)}, "
                    f"but that of {lowest.name} above it holds it to {format_amount(resource, ceiling)}"
                )


def _nearest_above(tree: QueueTree, name: str, specs: Specs) -> Field | None:
    return _first_of((each.name for each in tree.path(name)), specs)


def _first_of(names: Iterable[str], specs: Specs) -> Field | None:
    return next((specs[name] for name in names if name in specs), None)
