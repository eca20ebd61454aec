"""Gives stored steps their counts of items, and takes each `forEach` out of its step's definition."""

from collections import Counter
from typing import Any

from django.db import migrations
from django.db.models import OuterRef, Q, Subquery

OPEN = ("Pending", "Running", "Suspended")
KEYS_SHOWN = MOST_DUE = 100


def count_items(apps: Any, editor: Any) -> None:
    Step, Item, FlowInput = (
        apps.get_model("batchyard_jobflow", each) for each in ("Step", "Item", "FlowInput")
    )
    Item.objects.filter(Q(job=None) | ~Q(phase="Running"), phase__in=OPEN, is_held=False).update(
        is_waiting=True
    )

    fans_out = Q(definition__has_key="forEach")
    plain = Step.objects.exclude(fans_out)
    retries = Subquery(Item.objects.filter(step=OuterRef("id")).values("retries")[:1])
    for phase in (*OPEN, "Completed", "Failed", "Aborted"):
        plain.filter(items__phase=phase).update(
            total_items=1, made_items=1, item_counts={phase: 1}, retries=retries
        )
    plain.filter(items__is_waiting=True).update(waiting_items=1)
    for key, outputs in list(plain.exclude(outputs={}).values_list("id", "outputs")):
        Step.objects.filter(id=key).update(output_names=list(outputs)[:KEYS_SHOWN])

    for key in list(Step.objects.filter(fans_out).values_list("id", flat=True)):
        step = Step.objects.get(id=key)
        content, step.definition["forEach"] = step.definition["forEach"], True
        FlowInput.objects.create(flow_id=step.flow_id, key=f"forEach/{step.name}", content=content)
        _count_fan_out(step, Item.objects.filter(step=step).order_by("index"))
        step.save()


def _count_fan_out(step: Any, rows: Any) -> None:
    """All its items have rows already. Those that were about to flood the queue are held again."""
    due = rows.filter(is_waiting=True, job=None, retries=0)
    for first in due.values_list("index", flat=True)[MOST_DUE : MOST_DUE + 1]:
        due.filter(index__gte=first).update(is_held=True, is_waiting=False, start_at=None, message="")
    columns = ("phase", "is_held", "is_waiting", "retries", "value", "outputs")
    if not (items := list(rows.values_list(*columns, named=True))):
        return
    step.total_items = step.made_items = len(items)
    step.axes = [["", len(items)]]
    step.item_counts = dict(Counter(each.phase for each in items))
    step.held_items = sum(each.is_held for each in items)
    step.waiting_items = sum(each.is_waiting for each in items)
    step.retries = sum(each.retries for each in items)
    names = (key for each in items for key in (each.value if isinstance(each.value, dict) else ["item"]))
    step.parameter_names = list(dict.fromkeys(names))[:KEYS_SHOWN]
    step.output_names = list(dict.fromkeys(key for each in items for key in each.outputs))[:KEYS_SHOWN]


class Migration(migrations.Migration):
    dependencies = [("batchyard_jobflow", "0011_lazy_items")]

    operations = [migrations.RunPython(count_items)]
