"""A JobSet's exclusive placement, which gives each of its Jobs a rack, zone or pool of its own.

JobSet's webhook refuses a Job's followers until its leader, the pod with index 0, has a node.
So a leader is placed together with copies of itself, whose room is nominated until the followers exist.
"""

from collections import Counter
from collections.abc import Mapping
from datetime import datetime, timedelta

from batchyard.cluster.observed import ObservedPod
from batchyard.controller.adoption.placing import is_free
from batchyard.controller.adoption.tasks import ObservedGroup, external_of, is_alive
from batchyard.jobs.lifecycle import trim_nominations
from batchyard.jobs.spec import AdoptedTaskSpec
from batchyard.jobs.state import JobState

_ROOM_KEPT = timedelta(minutes=5)  # the Job controller tries a refused pod again after a minute at most

Tasks = Mapping[str, AdoptedTaskSpec]  # by digest


def expected_followers(group: ObservedGroup, waiting: list[ObservedPod], tasks: Tasks) -> Counter[str]:
    """Counts the followers that will come once these pods are placed, by their leader's task."""
    leaders = [external_of(pod) for pod in waiting if external_of(pod).leads_in and is_free(pod)]
    job_set = group.owner.workload if group.owner else group.workload
    if not (leaders and job_set):
        return Counter()
    present = Counter(
        external_of(pod).owner
        for pod in group.pods.values()
        if is_alive(pod) or pod.report.phase == "Succeeded"
    )
    return +Counter(
        {
            tasks[each.digest]["name"]: job_set.widths.get(each.role, 0) - present[each.owner]
            for each in leaders
        }
    )


def confine_leaders(waiting: list[ObservedPod], tasks: Tasks) -> None:
    """A leader's own affinity would let it take a domain that is too small for its followers."""
    for leader in (each for each in map(external_of, waiting) if each.leads_in):
        tasks[leader.digest].setdefault("topology", {"required": leader.leads_in})


def pass_on_nominations(
    job: JobState, group: ObservedGroup, waiting: list[ObservedPod], tasks: Tasks, now: datetime
) -> None:
    """Gives followers the room that was kept for them, and drops nominations that are not needed."""
    if not job.nominations:
        job.permit_until = None
        return
    placed = (
        row for row in job.pods.values() if row.is_staying and row.holds_space and row.uid in group.pods
    )
    leaders = {row.task: row for row in placed if external_of(group.pods[row.uid]).leads_in}
    followers = {each.owner: tasks[each.digest]["name"] for each in map(external_of, waiting)}
    vacant = job.vacancies() - Counter(task for task, *_ in job.nominations) if job.wants_pods else Counter()
    passed, kept = [], []
    for task, *place in job.nominations:
        if (leader := leaders.get(task)) is None:
            passed.append([task, *place])
        elif vacant[follower := followers.get(external_of(group.pods[leader.uid]).owner, "")]:
            vacant[follower] -= 1
            passed.append([follower, *place])
        elif now < (until := leader.placed_at + _ROOM_KEPT):
            kept.append([task, *place])
            job.due_at = min(until, job.due_at or until)
    job.nominations = passed
    trim_nominations(job)
    job.nominations = job.nominations + kept
