from batchyard.manifests.field import Field, Filled, nearest, show
from batchyard.manifests.metadata import check_qualified_name, label_value
from batchyard_scheduler.model.gpu_models import names_model, split_name
from batchyard_scheduler.model.quantity import (
    ONE_GPU,
    QuantityError,
    format_amount,
    is_bytes,
    parse_amount,
    parse_quantity,
    per_unit,
    whole_unit,
)

UNLIMITED_WORD = "unlimited"
_PLAIN_RESOURCES = ("cpu", "memory", "ephemeral-storage", "storage", "pods")


def read_quantities(field: Field) -> dict[str, str]:
    """Amounts by resource name, each in one spelling however it was written."""
    for name, entry in field.entries():
        check_resource_name(entry, name)
    return {name: read_quantity(entry, name) for name, entry in field.entries()}


def read_quota(field: Field, may_be_unlimited: bool = False) -> dict[str, str]:
    """Like `read_quantities`, but a device may be named with its model."""
    for name, entry in field.entries():
        resource, model = split_name(name)
        check_resource_name(entry, resource)
        if names_model(name) and not ("/" in resource and label_value(entry.holding(model))):
            entry.fail("must be a device and its model, such as nvidia.com/gpu@NVIDIA-H100-PCIe")
    return {
        name: UNLIMITED_WORD
        if may_be_unlimited and entry.value == UNLIMITED_WORD
        else read_quantity(entry, name)
        for name, entry in field.entries()
    }


def check_resource_name(field: Field, name: str) -> None:
    if names_model(name):
        field.fail(
            f"names a GPU model, which only a queue's quotas can do; use {show(split_name(name)[0])} here"
        )
    check_qualified_name(field, name)
    if "/" not in name and name not in _PLAIN_RESOURCES and not name.startswith("hugepages-"):
        hint = "; did you mean nvidia.com/gpu?" if "gpu" in name.lower() else nearest(name, _PLAIN_RESOURCES)
        field.fail(f"is not a resource that Kubernetes knows{hint}")


def read_quantity(field: Field, resource: str) -> str:
    if type(field.required().value) not in (str, Filled, int, float):
        field.fail(f"must be a quantity, not {show(field.value)}")
    text = str(field.value).strip()
    try:
        exact = parse_quantity(text)
    except QuantityError as error:
        field.fail(str(error))
    if is_bytes(resource):
        if text.endswith("m"):
            field.warn(
                f"{text} is {float(exact):g} bytes, since m means a thousandth; did you mean {text[:-1]}Mi?"
            )
    elif whole_unit(resource) > 1 and (exact * ONE_GPU).denominator != 1:
        field.fail(f"must be a multiple of 0.001, not {text}")
    elif per_unit(resource) == 1 and exact.denominator != 1:
        field.fail(f"must be a whole number, not {text}")
    return format_amount(resource, parse_amount(resource, text))
