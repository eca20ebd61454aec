"""Stores each queue's usage, demand and share."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from batchyard.cluster.back_end import back_end
from batchyard.leadership import lease
from batchyard.leadership.lease import Term
from batchyard.leadership.models import Installation
from batchyard.queues.models import Figures
from batchyard_scheduler.cache.queue_usage import QueueUsage
from batchyard_scheduler.cache.snapshot import Snapshot
from batchyard_scheduler.fairness.entitlements import entitlements
from batchyard_scheduler.fairness.fleet import Fleet
from batchyard_scheduler.fairness.overpromises import overpromises
from batchyard_scheduler.fairness.shares import Shares, work_out_shares
from batchyard_scheduler.fairness.usage import UsageHistory
from batchyard_scheduler.model.gpu_models import split_name
from batchyard_scheduler.model.quantity import round_amount
from batchyard_scheduler.model.queue import ROOT, QueueTree
from batchyard_scheduler.model.resources import Resources, format_resources, sum_of
from batchyard_scheduler.scheduler import Scheduler
from batchyard_scheduler.simulation.codec import decode, encode


class QueueSync:
    def __init__(self, term: Term, scheduler: Scheduler) -> None:
        self._term = term
        self._scheduler = scheduler
        self._as_of: object = None
        self._stored: dict[str, Any] = dict(Figures.objects.values_list("queue", "status"))
        if half_life := scheduler.config.usage_half_life_seconds:
            scheduler.usage = usage = decode(UsageHistory, Installation.objects.get().usage)
            if back_end().pods_end_with_scheduler and (stopped_at := lease.watched_at()):
                # Local pods ended with the last leader, so no queue has held anything since.
                usage.advance(stopped_at.timestamp(), half_life)
                usage.rates = {name: held if name == ROOT else {} for name, held in usage.rates.items()}

    def store_figures(self) -> None:
        state, shares = self._scheduler.cache.state, self._scheduler.shares()
        if (shares, version := self._scheduler.cache.version) == self._as_of:
            return
        warnings = overpromises(state.queues, shares[ROOT].fair)
        entitled, demand = entitlements(state.queues, shares[ROOT].fair), _demand(state.queues, shares)
        figures = {
            name: {
                "used": format_resources(state.queue_usage.held(name)),
                "demand": format_resources(demand.get(name, {})),
                "guarantee": format_resources(share.guarantee),
                "deserved": format_resources(entitled[name].deserved),
                "fairShare": format_resources(share.fair),
                "ceiling": format_resources(share.ceiling),
                "pastUsage": self._scheduler.usage.parts.get(name, {}),
                "warnings": warnings.get(name, []),
            }
            for name, share in shares.items()
        }
        add_model_figures(figures, state)
        if fleet := self._scheduler.fleet:
            _add_class_figures(figures, state, shares, fleet)
        if figures != self._stored:
            changed = [
                Figures(name, status) for name, status in figures.items() if status != self._stored.get(name)
            ]
            with self._term.fenced():
                Figures.objects.filter(queue__in=self._stored.keys() - figures.keys()).delete()
                Figures.objects.bulk_create(
                    changed,
                    batch_size=300,
                    update_conflicts=True,
                    unique_fields=["queue"],
                    update_fields=["status"],
                )
        self._stored, self._as_of = figures, (shares, version)

    def store_usage(self) -> None:
        if self._scheduler.config.usage_half_life_seconds:
            with self._term.fenced():
                Installation.objects.update(usage=encode(self._scheduler.usage))


def _demand(tree: QueueTree, shares: Shares) -> dict[str, Resources]:
    """A parent's `Share.demand` also counts its children's idle guarantees, which no job asks for."""
    demand: dict[str, Resources] = {}
    for queue in reversed(tree.top_down):
        share = shares[queue.name]
        below = [(demand[each.name], 1) for each in tree.children.get(queue.name, ())]
        asked = sum_of(below) if below else share.demand
        demand[queue.name] = {
            name: min(asked[name], most) for name, most in share.demand.items() if name in asked
        }
    return demand


def add_model_figures(figures: Mapping[str, dict[str, Any]], state: Snapshot) -> None:
    if not state.queues.model_quotas:
        return
    tree = state.queues.by_model
    total = {name: state.total_of_model(name) for name in state.queues.model_quotas}
    shares, warnings = work_out_shares(tree, total, {}), overpromises(tree, total)
    entitled = entitlements(tree, total)
    for queue, status in figures.items():
        status["used"] |= format_resources(state.model_usage.held(queue))
        status["guarantee"] |= format_resources(shares[queue].guarantee)
        status["deserved"] |= format_resources(entitled[queue].deserved)
        status["ceiling"] |= format_resources(shares[queue].ceiling)
        status["warnings"] = [*status["warnings"], *warnings.get(queue, ())]
    for queue in (each.name for each in tree.top_down):
        figures[queue]["warnings"] += [
            f"no node that takes pods has {name}; a model is a value of the label {state.model_label}"
            for name in {**tree[queue].capability, **tree[queue].deserved}
            if not total[name]
        ]


def _add_class_figures(
    figures: Mapping[str, dict[str, Any]], state: Snapshot, shares: Shares, fleet: Fleet
) -> None:
    """Each queue's part of each model that a quota names, and of each class of nodes where it has any."""
    classes = [(frozenset([each]), _describe_class(state, each)) for each in fleet.capacity]
    for queue in (each.name for each in state.queues.top_down):
        status, share = figures[queue], shares[queue]
        on_models = {
            name: share.on(each).fair.get(split_name(name)[0], 0) for name, each in fleet.models.items()
        }
        status["fairShare"] |= format_resources(
            {name: amount for name, amount in on_models.items() if amount}
        )
        for each, description in classes if len(classes) > 1 else ():
            used = state.usage_on(each, partial(QueueUsage.held, queue=queue))
            if (fair := sum_of([(share.on(each).fair, 1)])) or used:
                shown = {name: round_amount(name, amount) for name, amount in fair.items()}
                amounts = {"fairShare": format_resources(shown), "used": format_resources(used)}
                status.setdefault("nodeClasses", []).append(description | amounts)


def _describe_class(state: Snapshot, number: int) -> dict[str, Any]:
    classes = state.classes
    columns = (classes.codes == number).nonzero()[0]
    return {"nodes": len(columns), "examples": [classes.nodes.nodes[each].name for each in columns[:3]]}
