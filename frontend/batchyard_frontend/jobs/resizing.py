"""The fields with which a job is edited, and a flow is retried with other resources."""

from collections.abc import Mapping
from typing import Any

# Each with its label and an example.
RESIZE_FIELDS = {
    "gpus": ("GPUs per pod", "2"),
    "cpu": ("CPUs per pod", "8"),
    "memory": ("Memory per pod", "32Gi"),
    "timeLimit": ("Time limit", "4h"),
    "gpuModels": ("GPU models", "A100, H100"),
    "task": ("Task, if they differ", "worker"),
}


def resizing_in(posted: Mapping[str, str]) -> dict[str, Any]:
    """An empty field changes nothing."""
    given: dict[str, Any] = {key: text.strip() for key, text in posted.items() if text.strip()}
    if "gpuModels" in given:
        given["gpuModels"] = [each for each in given["gpuModels"].replace(",", " ").split() if each != "any"]
    return given
