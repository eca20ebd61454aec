"""Whatever a job's policies are and whatever befalls its pods, it ends, and runs no replica twice."""

import random
from collections import Counter
from contextlib import suppress
from datetime import timedelta
from functools import partial

import pytest

from batchyard.core.errors import ApiError
from batchyard.core.ids import new_id
from batchyard.jobs import lifecycle
from batchyard.jobs.admission.policies import ACTIONS
from batchyard.jobs.lifecycle import commands, evictions
from batchyard.jobs.scheduling import for_scheduler
from batchyard.jobs.state import Disruption, PodStage
from batchyard_scheduler.model.decisions import Cause, Eviction, Placement
from tests.jobs.stepping import NOW, placed
from tests.support.manifests import task

EVENTS = ["PodFailed", "PodEvicted", "PodPending", "TaskCompleted", "TaskFailed", "Unknown"]
COMMANDS = [
    commands.suspend,
    commands.resume,
    commands.restart,
    partial(commands.scale, task="b", replicas=2),
]


ON_THE_WAY_OUT = [PodStage.STOPPING, PodStage.STUCK, PodStage.ENDED, PodStage.GONE]


def check_stages(before, after):
    """Every pod is in a legal state, and none that is on its way out goes back."""
    for pod in after.pods.values():
        pod.check_invariants()
        assert pod.stage != PodStage.DISRUPTED
        assert pod.holds_space == (pod.stage not in (PodStage.ENDED, PodStage.GONE))
        if (earlier := before.pods.get(pod.id, pod).stage) in ON_THE_WAY_OUT:
            assert pod.stage in ON_THE_WAY_OUT[ON_THE_WAY_OUT.index(earlier) :]


def random_job(chance):
    def policies():
        return [
            {"event": event, "action": chance.choice(ACTIONS), "timeout": chance.choice([None, 0, 20])}
            for event in chance.sample(EVENTS, chance.randint(0, 3))
        ]

    depends = {"dependsOn": {"name": ["a"]}} if chance.random() < 0.4 else {}
    tasks = [
        task(name="a", replicas=2, minimum=chance.randint(1, 2), fields={"policies": policies()}),
        task(name="b", replicas=3, minimum=chance.randint(0, 3), fields={"policies": policies()} | depends),
    ]
    return placed(
        tasks=tasks,
        spec={"policies": policies(), "minSuccess": chance.choice([None, None, 3]), "maxRetry": 2},
    )


def evicting(job, pod, now):
    eviction = Eviction(str(job.id), (pod.id.hex,), Cause.PREEMPTED, "for a test")
    return evictions.request_eviction(job, eviction, job, now, new_id)


def next_fact(chance, pod, now, is_calm):
    if pod.dismissal:
        return {"gone": True}
    if not pod.has_started:
        return {"phase": "Running", "ready": True, "started_at": now}
    if not is_calm and chance.random() < 0.3:
        return chance.choice([{"fate": Disruption.LOST}, {"restarts": pod.restarts + 2, "restarted_at": now}])
    code = int(not is_calm and chance.random() < 0.4)
    return {"phase": "Failed" if code else "Succeeded", "exit_code": code, "finished_at": now, "ready": False}


@pytest.mark.parametrize("seeds", [range(start, start + 100) for start in (0, 100, 200)], ids=str)
def test_every_history_ends(seeds):
    for seed in seeds:
        chance = random.Random(seed)
        job = random_job(chance)
        for tick in range(400):
            now, is_calm = NOW + timedelta(seconds=5 * tick), tick > 40
            before = job.copy()
            for pod in [each for each in job.pods.values() if each.holds_space]:
                if (pod.dismissal or not pod.held) and chance.random() < 0.6:
                    job.change_pod(pod, **next_fact(chance, pod, now, is_calm))
            if not is_calm and chance.random() < 0.1:
                with suppress(ApiError):
                    job = chance.choice(COMMANDS)(job, "alice", now)
            if not is_calm and job.members() and chance.random() < 0.1:
                job = evicting(job, chance.choice(job.members()), now)
            job = evictions.flag_stuck_pods(lifecycle.step(job, now), now, patience=-20)
            # As in the scheduler, no pod is placed while an earlier one of the job is leaving.
            if job.wants_pods and not any(
                pod.is_stopping or pod.stage == PodStage.EVICTING for pod in job.pods.values()
            ):
                visible = {each.name for each in for_scheduler(job)[0].tasks if each.replicas}
                if pods := [
                    Placement(name, "n1", {}) for name in job.vacancies().elements() if name in visible
                ]:
                    job = lifecycle.step(lifecycle.place(job, pods, now, new_id), now)
            check_stages(before, job)
            assert max(Counter(pod.label for pod in job.members()).values(), default=1) == 1, seed
            assert job.retries <= 2, seed
            if job.finished_at or (job.phase == "Aborted" and is_calm):
                break
        else:
            pytest.fail(f"seed {seed} is still {job.phase}: {job.reason}")
