"""The Logs tab of a job's page, and the stream that logs.js reads."""

import re
from codecs import getincrementaldecoder
from collections import defaultdict
from functools import partial
from typing import Any
from urllib.parse import urlencode
from uuid import UUID

import orjson
from django.http import HttpRequest, HttpResponseBase, JsonResponse, QueryDict
from django.views.decorators.http import require_safe

from batchyard.api.streams import Stream, access_to_logs
from batchyard.core.errors import ApiError
from batchyard.jobs.models import Job
from batchyard.jobs.state import ACTIVE_PHASES
from batchyard.logs.following import MOST_LOGS, Follower, Piece, count_logs
from batchyard.logs.reading import LogChoice
from batchyard_frontend.pages import one_of, user_of

_LINES = 5000  # shared among the logs that are shown
_FEWEST_LINES = 200
_REPLICAS_LISTED = 500


def log_tab(job: Job, query: QueryDict) -> dict[str, Any]:
    choice, tasks = _choice(job, query), job.spec["tasks"]
    pod = f"{choice.task}/{choice.index}" if choice.task else ""
    pods = [f"{task['name']}/{n}" for task in tasks for n in range(min(task["replicas"], _REPLICAS_LISTED))]
    picked = {key: value for key in ("task", "index") if (value := getattr(choice, key)) is not None}
    attempts = set(job.pods.filter(**picked).values_list("attempt", flat=True).distinct())
    picked |= {"attempt": choice.attempt} if choice.attempt else {}
    has_log = choice.attempt in attempts if choice.attempt else bool(attempts)
    return {
        "choice": choice,
        "pod": pod,
        "pods": pods if pod in ("", *pods) else [*pods, pod],
        "has_all": count_logs(job, LogChoice()) <= MOST_LOGS,
        "is_several": count_logs(job, choice) > 1,
        "attempts": sorted(filter(None, {*attempts, choice.attempt})),
        "may_grow": job.phase in ACTIVE_PHASES and not choice.attempt,
        "query": urlencode({"pod": pod, "attempt": choice.attempt or ""}),
        "is_downloadable": has_log and not job.logs_expired,
        "download_query": urlencode(picked),
    }


@require_safe
def log_stream(request: HttpRequest, job_id: UUID) -> HttpResponseBase:
    """Lines of JSON: `{log, attempt, text}` for each piece, and `{placements}` once the logs have ended."""
    decoders = defaultdict[object, Any](partial(getincrementaldecoder("utf-8"), "replace"))

    def write(piece: Piece) -> bytes:
        log = piece.log
        text = decoders[log.pod.id, log.container].decode(piece.chunk, piece.is_last)
        return _line(log=log.label, attempt=log.pod.attempt, text=text)

    try:
        job = one_of(Job.objects.visible_to(user_of(request)), id=job_id)
        follower = Follower(job, choice := _choice(job, request.GET))
    except ApiError as error:
        return JsonResponse({"detail": str(error)}, status=error.status)
    lines = follower.chunks(write, lambda: _line(placements=follower.placements))
    return Stream(access_to_logs(request, job, count_logs(job, choice)), lines, "application/x-ndjson")


def _line(**fields: object) -> bytes:
    return orjson.dumps(fields, option=orjson.OPT_APPEND_NEWLINE)


def _choice(job: Job, query: QueryDict) -> LogChoice:
    """What the address names, where that makes sense. The pickers show the result."""
    task, _, index = query.get("pod", "").partition("/")
    tasks, choice = job.spec["tasks"], LogChoice(attempt=_number(query.get("attempt", "")) or None)
    if _number(index) is not None and any(each["name"] == task for each in tasks):
        choice = choice._replace(task=task, index=int(index))
    elif count_logs(job, choice) > MOST_LOGS:
        choice = choice._replace(task=next(each["name"] for each in tasks if each["replicas"]), index=0)
    return choice._replace(tail=max(_FEWEST_LINES, _LINES // max(1, count_logs(job, choice))))


def _number(text: str) -> int | None:
    return int(text) if re.fullmatch(r"[0-9]{1,9}", text) else None
