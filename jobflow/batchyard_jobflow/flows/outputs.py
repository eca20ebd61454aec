"""What a step's job has written to its termination message."""

import json
import re
from contextlib import suppress
from typing import Any
from uuid import UUID

from django.db.models import Q

from batchyard.cluster.observed import OUTPUT_CUT
from batchyard.jobs.models import Pod
from batchyard_jobflow.job_templates.parameters import read_json

_ASSIGNMENT = re.compile(r"([\w.-]+)=(.*)", re.ASCII)


class OutputsCut(Exception):
    pass


def outputs_of(job: UUID) -> dict[str, Any]:
    """Where pods disagree, the lowest index wins."""
    pods = Pod.objects.filter(~Q(output="") | Q(reason=OUTPUT_CUT), job=job, dismissal="", fate="")
    outputs: dict[str, Any] = {}
    for pod in pods.order_by("-index", "-task").only("task", "index", "reason", "message", "output"):
        if pod.reason == OUTPUT_CUT:
            raise OutputsCut(f"pod {pod.task}-{pod.index}: {pod.message}")
        outputs |= read_outputs(pod.output)
    return outputs


def read_outputs(message: str) -> dict[str, Any]:
    message = message.removeprefix("\ufeff").strip()
    with suppress(ValueError, RecursionError):
        # Python writes a loss that has diverged as NaN, which JSON lacks. It is kept as text.
        if isinstance(value := read_json(json.dumps(json.loads(message, parse_constant=str))), dict):
            return value
    lines = [_ASSIGNMENT.fullmatch(line.strip()) for line in message.split("\n") if line.strip()]
    return {line[1]: line[2] for line in lines if line} if all(lines) else {"result": message}
