"""Plugins that protect victims from eviction."""

from collections import Counter

from batchyard_scheduler.framework import overdue
from batchyard_scheduler.framework.plugin import BuiltIn
from batchyard_scheduler.framework.preemptor import Preemptor
from batchyard_scheduler.framework.statement import Victim
from batchyard_scheduler.model.decisions import Cause
from batchyard_scheduler.model.disruption import DisruptionBudget
from batchyard_scheduler.model.job import Pod
from batchyard_scheduler.model.mentions import OTHER_JOB, mention_job
from batchyard_scheduler.model.reason import Change, Reason
from batchyard_scheduler.plugins.unevictable import holds_too_much


class Conformance(BuiltIn):
    name = "conformance"

    def post_filter(self, preemptor: Preemptor, victim: Victim) -> Reason | None:
        is_excess = preemptor.is_last_resort and holds_too_much(preemptor, victim.job.queue)
        if victim.job.critical or not (victim.job.preemptible or is_excess):
            what = "system-critical" if victim.job.critical else "not preemptible"
            return Reason("Protected", f"{mention_job(victim.job)} is {what}", Change.FREED)
        return None


class MinimumRuntime(BuiltIn):
    """A gang is safe for a while after it starts. Its spare pods are not."""

    name = "min-runtime"

    def post_filter(self, preemptor: Preemptor, victim: Victim) -> Reason | None:
        job, tree = victim.job, preemptor.session.snapshot.queues
        if not victim.is_gang or job.running_since is None or job.id in preemptor.borrowers:
            return None
        path = tree.path(job.queue)
        if preemptor.cause_for(job) is Cause.RECLAIMED:
            # Use the setting of the queue just below the common ancestor, or of one above it, so that a leaf
            # cannot shield itself from other branches.
            fork = max(0, len(tree.below_fork(job.queue, preemptor.job.queue)) - 1)
            settings = [queue.reclaim_min_runtime for queue in (*path[fork:], *path[:fork])]
        else:
            settings = [queue.preempt_min_runtime for queue in path]
        seconds = next((each for each in settings if each is not None), 0)
        if preemptor.session.now >= job.running_since + seconds:
            return None
        message = f"{mention_job(job)} is within its minimum runtime of {seconds:g} s"
        return Reason("MinimumRuntime", message, Change.QUEUES, retry_at=job.running_since + seconds)


class Turns(BuiltIn):
    """An overdue gang keeps its turn, unless another queue needs what it deserves."""

    name = "turns"

    def post_filter(self, preemptor: Preemptor, victim: Victim) -> Reason | None:
        session, job = preemptor.session, victim.job
        if (
            not victim.is_gang
            or preemptor.cause_for(job) is not Cause.RECLAIMED
            or job.id in preemptor.borrowers
        ):
            return None
        if (until := overdue.turn_ends(session, job)) is None:
            return None
        if preemptor.is_entitled and not overdue.is_promised(session, job.queue, victim.request, times=0):
            return None
        message = f"{mention_job(job)} has its turn, after a long wait"
        return Reason("Protected", message, Change.SHARES, retry_at=until)


class DisruptionBudgets(BuiltIn):
    """Plans within the budgets as last seen. The Eviction API has the last word."""

    name = "disruption-budgets"

    def post_filter(self, preemptor: Preemptor, victim: Victim) -> Reason | None:
        session = preemptor.session
        if (until := max(pod.protected_until for pod in victim.pods)) > session.now:
            message = f"the cluster refused to evict a pod of {mention_job(victim.job)}"
            return Reason("DisruptionBudget", message, Change.FREED, retry_at=until)
        for budget in session.snapshot.budgets:
            if wanted := _covered(preemptor, budget, list(victim.pods)):
                earlier = session.evicted + [pod for each in preemptor.victims for pod in each.pods]
                if wanted + _covered(preemptor, budget, earlier) > budget.allowed:
                    message = mention_job(
                        victim.job,
                        f"PodDisruptionBudget {budget.name} protects job {victim.job.name}",
                        f"a PodDisruptionBudget protects {OTHER_JOB}",
                    )
                    return Reason("DisruptionBudget", message, Change.FREED)
        return None


def _covered(preemptor: Preemptor, budget: DisruptionBudget, pods: list[Pod]) -> int:
    jobs = preemptor.session.snapshot.jobs
    return sum(
        count
        for (job, task), count in Counter((pod.job or "", pod.task) for pod in pods).items()
        if budget.covers(jobs[job].namespace, jobs[job].task(task).labels)
    )
