from typing import NamedTuple

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.utils.text import camel_case_to_spaces, capfirst
from django.views.decorators.http import require_safe

from batchyard.queues.permissions import Permissions
from batchyard.reports import attention, nodes, usage
from batchyard.reports.measures import MEASURES
from batchyard.reports.models import DAY, HOUR, MINUTE
from batchyard.reports.periods import latest
from batchyard_frontend.pages import user_of
from batchyard_frontend.reports.chart import stacked
from batchyard_frontend.reports.figures import choice, chosen_measure, gauges
from batchyard_frontend.reports.quotas import busiest_queues


class Window(NamedTuple):
    title: str
    length: int
    step: int


_WINDOWS = {
    "1h": Window("Last hour", HOUR, MINUTE),
    "6h": Window("Last 6 hours", 6 * HOUR, 5 * MINUTE),
    "24h": Window("Last 24 hours", DAY, HOUR),
    "7d": Window("Last 7 days", 7 * DAY, 3 * HOUR),
    "30d": Window("Last 30 days", 30 * DAY, DAY),
}
_FAILURES_SHOWN = _QUEUES_SHOWN = 6
_REASONS = {
    "Queued": "Not looked at yet",
    "NoNodeFits": "No node has room",
    "GangDoesNotFit": "No room for the whole gang",
    "WaitingForNodes": "Waiting for new nodes",
    "PodTooLarge": "Too large for any node",
    "NoDomainFits": "No rack or zone has room",
    "UnknownTopology": "No node has its topology label",
    "Unsupported": "Asks for something unsupported",
    "ClaimMissing": "A volume claim is missing",
    "ClaimNotReady": "A volume claim is not ready",
    "ExtenderFailed": "An extender failed",
    "QueueCapability": "At the queue's ceiling",
    "GuaranteedToOthers": "Guaranteed to other queues",
    "NonPreemptibleOverQuota": "Over quota, and not preemptible",
    "BudgetSpent": "The budget is spent",
    "Reserved": "Its nodes are reserved",
    "Maintenance": "Waiting for maintenance to end",
    "OftenEvicted": "Evicted often, and not borrowing",
    "QueueJobLimit": "At the queue's limit of jobs",
    "QueueClosed": "The queue is closed",
    "QueueIsParent": "The queue has children",
    "QueueMissing": "The queue is missing",
    "Nominated": "Room is being made",
    "OwnPodsStopping": "Its own pods are stopping",
    "ClusterRefused": "Refused by the cluster",
    "SchedulingGated": "Its pods have scheduling gates",
    "AwaitingPermit": "Awaiting a permit",
    "PermitTimedOut": "A permit timed out",
    "PluginFailed": "A plugin failed",
}


@require_safe
def overview(request: HttpRequest) -> HttpResponse:
    permissions, capacity = Permissions(user := user_of(request)), nodes.capacity()
    measure, key = chosen_measure(request, capacity), choice(request, "period", _WINDOWS, "6h")
    _, length, step = _WINDOWS[key]
    period, until = latest(length, step), usage.counted_until()
    # The current step is averaged over the part of it that has been counted.
    seconds = [
        min(step, until - start) if until and until > start else step for start in range(*period, step)
    ]
    averages = {
        queue: [amount / each for amount, each in zip(amounts, seconds, strict=True)]
        for queue, amounts in usage.over_time(usage.buckets_for(permissions), period, step, measure).items()
    }
    waiting = attention.waiting_by_reason(user)
    context = {
        "states": capacity.states,
        "nodes": sum(capacity.states.values()),
        "gauges": gauges(capacity.resources),
        "measure": measure,
        "measures": MEASURES.values(),
        "windows": _WINDOWS,
        "window": key,
        "chart": stacked(averages, period, step),
        "caption": f"Average {measure.unit} held by running pods",
        "queues": busiest_queues(permissions, measure, _QUEUES_SHOWN),
        "waiting": [
            (_REASONS.get(each.code) or capfirst(camel_case_to_spaces(each.code)), each) for each in waiting
        ],
        "waiting_jobs": sum(each.jobs for each in waiting),
        "most_waiting": attention.MOST_WAITING,
        "failures": attention.recent_failures(user, _FAILURES_SHOWN),
    }
    return render(request, "batchyard/reports/overview.html", context)
