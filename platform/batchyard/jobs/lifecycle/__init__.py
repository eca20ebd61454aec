"""What becomes of a job, as a pure function of its stored state and its pods' facts.

Nothing here depends on having seen an event: after any outage, one `step` gives the same result.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sized
from datetime import datetime, timedelta
from itertools import count
from uuid import UUID

from batchyard.cluster.start_events import PULLING
from batchyard.core.backoff import backoff
from batchyard.jobs.devices import nomination_for, stored_uses
from batchyard.jobs.lifecycle import gates
from batchyard.jobs.lifecycle.dependencies import blocked_tasks, release_tasks
from batchyard.jobs.lifecycle.evictions import settle_evictions, some_of, some_pods
from batchyard.jobs.lifecycle.policies import (
    apply_policies,
    charge_kubelet_evictions,
    may_complete_by_policy,
    may_restart_for_a_loss,
    restart_drained_gang,
)
from batchyard.jobs.lifecycle.summary import summarise
from batchyard.jobs.lifecycle.transitions import answer, dismiss, enter, stop
from batchyard.jobs.state import (
    ACTIVE_PHASES,
    FRAMEWORK_PLUGINS,
    KUBELET_EVICTION,
    LIVE_PHASES,
    OWN_STOP,
    STOPPING_PHASES,
    Auxiliary,
    DeletionReason,
    Disruption,
    Event,
    JobState,
    Phase,
    PodPhase,
    PodState,
    task_of,
)
from batchyard_scheduler.model.decisions import Placement

MAX_BACKOFF_SECONDS = 60
# A kubelet may report a pod's loss only after the loss has made the gang's other pods fail.
_LOSS_DELAY = timedelta(seconds=10)


def step(job: JobState, now: datetime) -> JobState:
    job = job.copy()
    if job.not_before and job.not_before <= now:
        job.not_before = None
    timers = _go_on(job, now) if job.phase in ACTIVE_PHASES else []
    if job.phase not in ACTIVE_PHASES:
        timers = [_wind_down(job, now)]
    trim_nominations(job)
    summarise(job)
    job.due_at = min(filter(None, (job.not_before, *timers)), default=None)
    return job


def place(
    job: JobState, placements: Iterable[Placement], now: datetime, new_id: Callable[[], UUID]
) -> JobState:
    """Gives each placement the lowest replica index of its task that has no pod, or an ungated pod.

    Pods that are placed together are rolled back together, but each spare pod stands alone.
    """
    job = job.copy()
    are_spare = job.is_enough(Counter(pod.task for pod in job.pods.values() if pod.is_staying))
    job.diagnosis_id = None
    has_claims = any("volumeClaim" in each for each in job.spec["volumes"])
    if job.spec["plugins"].keys() - {"env"} or has_claims or job.spec.keys() & {"configMaps", "secrets"}:
        job.auxiliary = Auxiliary.ALL
    taken = {(pod.task, pod.index) for pod in job.pods.values() if pod.is_member}
    blocked, is_gated = blocked_tasks(job), gates.is_gated(job)
    attempts = Counter((pod.task, pod.index) for pod in job.pods.values())
    indices = {task["name"]: count() for task in job.spec["tasks"]}
    ungated: dict[str, list[PodState]] = {}
    nodes, created = [], []
    for number, (name, node, request, uses) in enumerate(placements):
        job.placements += are_spare or not number
        if name not in ungated:
            ungated[name] = gates.pods_meant(job, name)[::-1]
        task = task_of(name)
        if ungated[name]:
            pod = ungated[name].pop()._replace(placement=job.placements, node=node, request=request)
            job.pods[pod.id] = pod._replace(placed_at=now, held=task in blocked, devices=stored_uses(uses))
            nodes.append(node)
            continue
        index = next(each for each in indices[task] if (task, each) not in taken)
        pod = PodState(new_id(), task, index, attempts[task, index] + 1, job.placements, node, request, now)
        if is_gated:
            job.pods[pod.id] = pod._replace(node="")
            created.append(nomination_for(Placement(task, node, request, uses)))
        else:
            is_plain = not uses and task not in blocked
            job.pods[pod.id] = (
                pod if is_plain else pod._replace(held=task in blocked, devices=stored_uses(uses))
            )
            nodes.append(node)
    if created:
        job.nominations = job.nominations + created
        message = f"{_count_of(created)} without a node, to wait for scheduling gates"
        job.events.append(Event(now, "Created", message))
    if nodes:
        job.events.append(Event(now, "Placed", f"{_count_of(nodes)} on {some_of(sorted(set(nodes)))}"))
    return job


def _count_of(pods: Sized) -> str:
    return "1 pod" if len(pods) == 1 else f"{len(pods)} pods"


def refuse(job: JobState, fate: Disruption, message: str, now: datetime) -> JobState:
    """The cluster will not take the job's pods, as a dry run has shown."""
    job = job.copy()
    _take_refusal(job, fate, message, now)
    return job


def _go_on(job: JobState, now: datetime) -> list[datetime | None]:
    """Returns the times at which something is due."""
    settle_evictions(job, now)
    _settle_disruptions(job, now)
    if job.phase == Phase.RESTARTING:
        _end_restart(job, now)
    if job.phase in LIVE_PHASES:
        _follow_pods(job, now)
    # These also hold during a restart, in which other pods may run on.
    if job.phase in ACTIVE_PHASES:
        _complete_early(job, now)
    policy_due = apply_policies(job, now) if job.phase in ACTIVE_PHASES else None
    timers = [policy_due, _check_time_limit(job, now) if job.phase in ACTIVE_PHASES else None]
    may_fail = policy_due is None  # a policy that waits for its timeout may yet recover the job
    if job.phase in LIVE_PHASES:
        timers.append(_check_start(job, now, may_fail))
    if job.phase in LIVE_PHASES and may_fail:
        _conclude(job, now)
    if job.phase in LIVE_PHASES:
        release_tasks(job, now, may_fail)
    if job.phase in LIVE_PHASES and may_fail:
        timers.append(_check_ranks(job, now))
    if job.phase in ACTIVE_PHASES:
        timers.append(_check_gates(job, now))
    return timers


def _check_gates(job: JobState, now: datetime) -> datetime | None:
    if message := gates.dead_end(job, now):
        dismiss(job, gates.unplaced(job), DeletionReason.ROLLED_BACK, now, message)
        job.events.append(Event(now, "TakenBack", message))
        _take_refusal(job, Disruption.REFUSED, message, now)
    trim_nominations(job)
    return gates.settle_gates(job, now)


def _end_restart(job: JobState, now: datetime) -> None:
    if not job.not_before and not any(pod.is_stopping for pod in job.pods.values()):
        enter(job, Phase.PENDING, "it is back in its queue", now)


def _settle_disruptions(job: JobState, now: datetime) -> None:
    unsettled = [pod for pod in job.pods.values() if pod.fate and not pod.dismissal]
    refused = {pod.placement: pod for pod in reversed(unsettled) if pod.fate != Disruption.LOST}
    if refused:
        placed_together = (pod for pod in job.pods.values() if pod.placement in refused)
        unwanted = [pod for pod in placed_together if pod.fate or not pod.has_ended]
        culprit = min(refused.values(), key=lambda pod: pod.fate != Disruption.INVALID)
        where = f" on {culprit.node}" if culprit.node else ""
        message = f"pod {culprit.label} was refused{where}: {culprit.message}"
        dismiss(job, unwanted, DeletionReason.ROLLED_BACK, now, message)
        job.events.append(Event(now, "TakenBack", message))
        _take_refusal(job, Disruption(culprit.fate), message, now)
    if lost := [pod for pod in unsettled if pod.fate == Disruption.LOST]:
        dismiss(job, lost, DeletionReason.REPLACED, now)
        job.events.append(Event(now, "PodLost", f"{some_pods(lost)}: {lost[0].message}"))
        were_spare = job.is_enough(Counter(pod.task for pod in job.members()))
        answer(job, [pod for pod in lost if were_spare or pod.reason == OWN_STOP])
        evicted = [pod for pod in lost if pod.reason == KUBELET_EVICTION and pod.phase == PodPhase.FAILED]
        charge_kubelet_evictions(job, evicted, now)
        restart_drained_gang(job, lost, now)


def _take_refusal(job: JobState, fate: Disruption, message: str, now: datetime) -> None:
    if fate == Disruption.INVALID and not job.started_at:  # if it has run, it is the cluster that has changed
        stop(job, Phase.FAILED, message, now)
        return
    if not job.bind_failures and not job.pods:
        job.events.append(Event(now, "Refused", message))
    job.not_before = now + timedelta(seconds=backoff(job.bind_failures, 1, MAX_BACKOFF_SECONDS))
    job.bind_failures += 1
    job.measured = None
    job.reason_code, job.reason = "ClusterRefused", f"{message}; it will be tried again"


def _follow_pods(job: JobState, now: datetime) -> None:
    started = [pod for pod in job.members() if pod.has_started]
    has_started = job.is_enough(Counter(pod.task for pod in started))
    starts = [pod.started_at for pod in started if pod.started_at]
    if has_started and job.phase != Phase.RUNNING and starts:
        job.started_at = job.started_at or min(starts)
        enter(job, Phase.RUNNING, f"{len(started)} of {job.replicas} pods have started", now)
    elif not has_started and job.phase != Phase.PENDING:
        enter(job, Phase.PENDING, f"{len(started)} of its pods are left, which is below its minimum", now)
    if len(started) == job.replicas:
        job.bind_failures = 0
    is_whole = job.is_enough(Counter(pod.task for pod in job.pods.values() if pod.is_staying))
    if not is_whole:
        job.waiting_since = job.waiting_since or now
    elif has_started:
        job.waiting_since = None
    if is_whole:
        job.running_since = job.running_since or now
    elif all(pod.has_ended for pod in job.members()):
        job.running_since = None  # the job's next run gets the whole time limit again


def _complete_early(job: JobState, now: datetime) -> None:
    if wanted := job.spec.get("minSuccess"):
        succeeded = sum(pod.phase == PodPhase.SUCCEEDED for pod in job.members())
        if succeeded >= wanted:
            stop(job, Phase.COMPLETING, f"{succeeded} pods succeeded, and minSuccess is {wanted}", now, 0)


def _check_start(job: JobState, now: datetime, may_fail: bool) -> datetime | None:
    """A pod that is only slow to start, pulling a large image say, has no reason and no deadline.

    One whose pull is being tried again keeps its deadline, but may finish that try.
    """
    for pod in job.members():
        is_troubled = pod.phase == PodPhase.PENDING and bool(pod.reason)
        if is_troubled != bool(pod.troubled_since):
            job.change_pod(pod, troubled_since=now if is_troubled else None)
    troubled = [
        (pod.troubled_since, pod.id) for pod in job.members() if pod.troubled_since and pod.reason != PULLING
    ]
    if not troubled or not may_fail:
        return None
    (since, key), seconds = min(troubled), job.spec["startTimeoutSeconds"]
    if now < (deadline := since + timedelta(seconds=seconds)):
        return deadline
    pod = job.pods[key]
    if job.phase == Phase.RUNNING and any(
        each.task == pod.task and each.started_at for each in job.members()
    ):
        # Other pods of the task have started elsewhere, so the node is to blame.
        job.change_pod(pod, fate=Disruption.REFUSED)
        dismiss(job, [pod], DeletionReason.ROLLED_BACK, now)
        return now
    stop(job, Phase.FAILED, f"pod {pod.label} did not start within {seconds} s: {pod.message}", now)
    return None


def _check_time_limit(job: JobState, now: datetime) -> datetime | None:
    limit = job.spec.get("activeDeadlineSeconds")
    if not (limit and job.running_since) or all(pod.has_ended for pod in job.members()):
        return None
    if now < (deadline := job.running_since + timedelta(seconds=limit)):
        return deadline
    stop(job, Phase.FAILED, f"it reached its time limit of {limit} s", now)
    return None


def _conclude(job: JobState, now: datetime) -> None:
    members = job.members()
    if not all(pod.has_ended for pod in members) or (len(members) < job.replicas and job.can_succeed):
        return
    succeeded = Counter(pod.task for pod in members if pod.phase == PodPhase.SUCCEEDED)
    if job.is_success(succeeded):
        stop(job, Phase.COMPLETED, f"{succeeded.total()} of {len(members)} pods succeeded", now, 0)
    else:
        _fail(job, now)


def _check_ranks(job: JobState, now: datetime) -> datetime | None:
    """Under a framework, the pods that are left would hold their GPUs and do nothing."""
    if FRAMEWORK_PLUGINS.isdisjoint(job.spec["plugins"]) or job.can_succeed or may_complete_by_policy(job):
        return None
    failed_at = job.first_failure().finished_at
    if failed_at and may_restart_for_a_loss(job) and now < failed_at + _LOSS_DELAY:
        return failed_at + _LOSS_DELAY
    _fail(job, now)
    return None


def _fail(job: JobState, now: datetime) -> None:
    first = job.first_failure()
    stop(job, Phase.FAILED, f"pod {first.label} failed: {first.message}", now, first.exit_code)


def _wind_down(job: JobState, now: datetime) -> datetime | None:
    """What the job still has in the cluster goes once it is deleted or its time to live is over."""
    job.not_before = None
    running = [pod for pod in job.pods.values() if not pod.has_ended]
    dismiss(job, running, DeletionReason.STOPPED, now, job.message)
    if job.phase in STOPPING_PHASES and not any(pod.is_stopping for pod in job.pods.values()):
        enter(job, STOPPING_PHASES[Phase(job.phase)], job.message, now)
    expires_at = None
    if job.finished_at and "ttlSecondsAfterFinished" in job.spec:
        expires_at = job.finished_at + timedelta(seconds=job.spec["ttlSecondsAfterFinished"])
    if job.deleted_at or (expires_at and now >= expires_at):
        job.is_expired = True
        return None
    return expires_at


def trim_nominations(job: JobState) -> None:
    if job.nominations:
        vacant = job.vacancies() if job.wants_pods else Counter()
        if not Counter(task_of(task) for task, *_ in job.nominations) <= vacant:
            job.nominations = []
    if not job.nominations:
        job.permit_until = None
