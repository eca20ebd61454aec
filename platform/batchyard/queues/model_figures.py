"""The part of the queues' status that is about quotas on GPU models."""

from collections.abc import Mapping
from typing import Any

from batchyard_scheduler.fairness.shares import overpromises, work_out_shares
from batchyard_scheduler.model.resources import format_resources
from batchyard_scheduler.snapshot import Snapshot


def add_model_figures(figures: Mapping[str, dict[str, Any]], state: Snapshot) -> None:
    """A model has no demand and no share of its own."""
    if not state.queues.model_quotas:
        return
    tree = state.queues.by_model
    total = {name: state.total_of_model(name) for name in state.queues.model_quotas}
    shares, warnings = work_out_shares(tree, total, {}), overpromises(tree, total)
    for queue, status in figures.items():
        status["used"] |= format_resources(state.model_ledger.held(queue))
        status["guarantee"] |= format_resources(shares[queue].guarantee)
        status["ceiling"] |= format_resources(shares[queue].ceiling)
        status["warnings"] = [*status["warnings"], *warnings.get(queue, ())]
    for queue in (each.name for each in tree.top_down):
        figures[queue]["warnings"] += [
            f"no node that takes pods has {name}; a model is a value of the label {state.model_label}"
            for name in tree[queue].capability
            if not total[name]
        ]
