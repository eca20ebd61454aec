from batchyard.manifests.field import Field


def check_metric_requirement(requirement: Field) -> None:
    requirement["operator"].required().choice(("Gt", "Lt", "Exists", "DoesNotExist"))
