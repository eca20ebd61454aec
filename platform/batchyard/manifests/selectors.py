"""Checks a label selector's keys and values, and gives it in the scheduler's form."""

from batchyard.manifests.field import Field
from batchyard.manifests.metadata import check_qualified_name, label_value
from batchyard_client.selectors import parse_selector
from batchyard_scheduler.model.selectors import Requirement, Term


def read_selector(field: Field) -> Term:
    try:
        requirements = parse_selector(field.required().text())
    except ValueError as error:
        field.fail(str(error))
    for key, _, values in requirements:
        check_qualified_name(field, key)
        for each in values:
            label_value(field.holding(each))
    return tuple(Requirement(*each) for each in requirements)
