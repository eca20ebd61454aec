"""Where a manifest names a reading: in an affinity term, or in a node's annotations."""

from collections.abc import Collection
from difflib import get_close_matches

from batchyard.manifests.field import Field, Filled, show
from batchyard.manifests.metadata import check_qualified_name
from batchyard.manifests.metric_names import DEFAULT_QUERIES
from batchyard_scheduler.model.readings import READ_AT, parse_reading, parse_time
from batchyard_scheduler.model.selectors import METRIC_PREFIX, is_metric

_LIKENESS = 0.9  # below it, a name is taken for a reading of the site's own


def check_metric_requirement(requirement: Field) -> None:
    key, values = requirement["key"], requirement["values"]
    check_metric_name(key, key.text(), known=DEFAULT_QUERIES)
    operator = requirement["operator"].required().choice(("Gt", "Lt", "Exists", "DoesNotExist"))
    if operator not in ("Gt", "Lt"):
        if values.value:
            values.fail(f"must be empty when the operator is {operator}")
        return
    if len(values.items()) != 1:
        values.fail('must be one number, such as "60%", when the operator is Gt or Lt')
    bound, usual = values.items()[0], DEFAULT_QUERIES.get(key.value)
    read_reading(bound)
    if usual and not usual.is_percent and bound.text().endswith("%"):
        bound.warn(f"{key.value} is no percentage, so {bound.value} means {bound.value[:-1]}")


def check_metric_annotations(annotations: Field) -> None:
    for key, entry in annotations.entries():
        if is_metric(key):
            check_metric_name(entry, key, known=DEFAULT_QUERIES)
            read_reading(entry)
        elif key == READ_AT and parse_time(entry.text()) is None:
            entry.fail(f"must be a time such as 2030-01-31T12:00:00Z, not {show(entry.value)}")


def check_metric_name(
    field: Field, name: str, known: Collection[str] = (), is_typo_fatal: bool = False
) -> None:
    """A misspelt reading is unknown on every node, which would pass unnoticed."""
    check_qualified_name(field, name)
    if not is_metric(name):
        field.fail(f"{show(name)} is not the name of a reading: start it with {METRIC_PREFIX} and use no '/'")
    if name not in known and (meant := get_close_matches(name, list(known), n=1, cutoff=_LIKENESS)):
        (field.fail if is_typo_fatal else field.warn)(
            f"{name} is not a known reading; did you mean {meant[0]}?"
        )


def read_reading(field: Field) -> float:
    value = parse_reading(str(field.value)) if type(field.value) in (str, Filled, int, float) else None
    if value is None:
        field.fail(f"must be a number from 0 up, such as 60%, 0.5 or 100M, not {show(field.value)}")
    return value
