"""A stored queue as the scheduler sees it."""

from typing import Any

from batchyard_scheduler.model.queue import Queue
from batchyard_scheduler.model.resources import parse_resources


def for_scheduler(manifest: dict[str, Any]) -> Queue:
    return Queue(manifest["metadata"]["name"], parse_resources(manifest["spec"]["capability"]))
