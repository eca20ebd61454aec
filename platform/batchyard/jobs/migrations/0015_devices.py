"""Pods get devices, and GPUs are counted in thousandths."""

import re
from collections.abc import Callable
from typing import Any

from django.db import migrations, models

_OF_FOUR_SLICES = {"1g.6gb", "2g.12gb", "4g.24gb", "2g.48gb", "4g.96gb"}
_MIG = re.compile(r"nvidia\.com/mig-(([1-7])g\.\d+gb)")
_PAGE = 2000


def _scaled(request: dict[str, int]) -> dict[str, int]:
    scaled = {
        name: min(amount * 1000, 2**55) if name.endswith("/gpu") else amount
        for name, amount in request.items()
    }
    for name, count in request.items():
        if found := _MIG.match(name):
            part = 1000 * int(found[2]) // (4 if found[1] in _OF_FOUR_SLICES else 7)
            scaled["nvidia.com/gpu"] = scaled.get("nvidia.com/gpu", 0) + part * count
    return dict(sorted(scaled.items()))


def _rewrite(model: Any, column: str, change: Callable[[Any], Any]) -> None:
    """Rows with equal values are written together, since a large history has few different ones."""
    rest = model.objects.filter(**{f"{column}__icontains": "/"}).order_by("id").values_list("id", column)
    rows = list(rest[:_PAGE])
    while rows:
        alike: dict[str, tuple[Any, list[Any]]] = {}
        for key, value in rows:
            alike.setdefault(repr(value), (value, []))[1].append(key)
        for value, keys in alike.values():
            if (changed := change(value)) != value:
                model.objects.filter(id__in=keys).update(**{column: changed})
        rows = list(rest.filter(id__gt=rows[-1][0])[:_PAGE])


def count_thousandths(apps: Any, schema_editor: Any) -> None:
    _rewrite(apps.get_model("jobs", "Pod"), "request", _scaled)
    _rewrite(
        apps.get_model("jobs", "Job"),
        "measured",
        lambda tasks: {name: each | {"request": _scaled(each["request"])} for name, each in tasks.items()},
    )


class Migration(migrations.Migration):
    dependencies = [("jobs", "0014_code_and_artifacts")]

    operations = [
        migrations.AddField(model_name="pod", name="devices", field=models.JSONField(null=True)),
        migrations.RunPython(count_thousandths),
    ]
