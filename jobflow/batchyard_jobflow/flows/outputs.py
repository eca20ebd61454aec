"""What a step's job has written to its termination message."""

import json
import re
from contextlib import suppress
from typing import Any
from uuid import UUID

from batchyard.jobs.models import Pod
from batchyard_jobflow.job_templates.parameters import read_json

_ASSIGNMENT = re.compile(r"([\w.-]+)=(.*)", re.ASCII)


def outputs_of(job: UUID) -> dict[str, Any]:
    """Where pods disagree, the lowest index wins."""
    pods = Pod.objects.filter(job=job, dismissal="", fate="").exclude(output="").order_by("-index", "-task")
    return {
        key: value
        for message in pods.values_list("output", flat=True)
        for key, value in read_outputs(message).items()
    }


def read_outputs(message: str) -> dict[str, Any]:
    message = message.removeprefix("\ufeff").strip()
    with suppress(ValueError, RecursionError):
        # Python writes a loss that has diverged as NaN, which JSON lacks. It is kept as text.
        if isinstance(value := read_json(json.dumps(json.loads(message, parse_constant=str))), dict):
            return value
    lines = [_ASSIGNMENT.fullmatch(line.strip()) for line in message.split("\n") if line.strip()]
    return {line[1]: line[2] for line in lines if line} if all(lines) else {"result": message}
