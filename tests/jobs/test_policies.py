import pytest

from batchyard.core.errors import Conflict
from batchyard.core.ids import new_id
from batchyard.jobs.lifecycle import commands
from batchyard.jobs.lifecycle.evictions import request_eviction
from batchyard.jobs.scheduling import for_scheduler
from batchyard.jobs.state import Disruption
from batchyard_scheduler.model.decisions import Cause, Eviction
from tests.jobs.stepping import NOW, place, placed, seeing, step
from tests.support.manifests import task

LOST, RUNS = {"fate": Disruption.LOST, "gone": True}, "Running"


def on(event, action, **more):
    return ({"exitCode": event} if isinstance(event, int) else {"event": event}) | {"action": action} | more


def gang(*policies, own=(), task_fields=None, **spec):
    """One chief and two workers."""
    tasks = [task(name="chief"), task(replicas=2, fields={"policies": list(own)} | (task_fields or {}))]
    return placed(tasks=tasks, spec={"policies": list(policies)} | spec)


def dismissed(job):
    return [pod.label for pod in job.pods.values() if pod.dismissal]


def all_gone(job, seconds=600):
    return seeing(
        job, *({"gone": True} if pod.dismissal else {} for pod in job.pods.values()), seconds=seconds
    )


EVERYONE = ["chief-0", "worker-0", "worker-1"]
CASES = {
    "RestartJob": (on("PodFailed", "RestartJob"), [0, 1, RUNS], "Restarting", EVERYONE),
    "RestartTask": (on("PodFailed", "RestartTask"), [RUNS, 1, RUNS], "Restarting", EVERYONE[1:]),
    "RestartPod": (on("PodFailed", "RestartPod"), [RUNS, 1, RUNS], "Restarting", ["worker-0"]),
    "AbortJob": (on("PodEvicted", "AbortJob"), [RUNS, LOST, 0], "Aborting", EVERYONE[:2]),
    "TerminateJob": (on(3, "TerminateJob"), [RUNS, 3, 0], "Terminating", ["chief-0"]),
    "another exit code": (on(3, "TerminateJob"), [RUNS, 4, 0], "Running", []),
    "CompleteJob": (on("TaskCompleted", "CompleteJob"), [0, RUNS, RUNS], "Completing", EVERYONE[1:]),
    "half a task": (on("TaskCompleted", "CompleteJob"), [RUNS, 0, RUNS], "Running", []),
    "ResumeJob": (on("PodFailed", "ResumeJob"), [RUNS, 1, RUNS], "Running", []),
    "TaskFailed by restarts": (
        on("TaskFailed", "AbortJob"),
        [RUNS, {"phase": RUNS, "restarts": 3}, RUNS],
        "Aborting",
        EVERYONE,
    ),
    "too few restarts": (
        on("TaskFailed", "AbortJob"),
        [RUNS, {"phase": RUNS, "restarts": 2}, RUNS],
        "Running",
        [],
    ),
    "TaskFailed for good": (on("TaskFailed", "AbortJob"), [1, 0, 0], "Aborted", []),
    "*": (on("*", "RestartJob"), [RUNS, LOST, RUNS], "Restarting", EVERYONE),
    "* restarts no success": (on("*", "RestartJob"), [0, 0, 0], "Completed", []),
}


@pytest.mark.parametrize(("policy", "pods", "phase", "stopped"), CASES.values(), ids=CASES)
def test_an_event_and_its_action(policy, pods, phase, stopped):
    job = seeing(gang(policy), *pods)
    assert (job.phase, dismissed(job)) == (phase, stopped)


def test_the_tasks_policy_comes_before_the_jobs_and_the_first_match_wins():
    job = gang(on("PodFailed", "RestartJob"), own=[on(3, "TerminateJob"), on("PodFailed", "AbortJob")])
    assert [seeing(job, *pods).phase for pods in ([1, 0, 0], [0, 3, 0], [0, 4, 0])] == [
        "Restarting",
        "Terminated",
        "Aborted",
    ]


@pytest.mark.parametrize(
    ("job", "runs"),
    [
        (gang(on("PodFailed", "RestartJob")), 4),
        (gang(on("PodFailed", "RestartJob"), maxRetry=0), 1),
        (gang(on("PodFailed", "RestartJob"), task_fields={"maxRetry": 1}), 2),
        (gang(on("PodFailed", "RestartJob", maxRetry=5), task_fields={"maxRetry": 1}), 6),
    ],
)
def test_the_nearest_max_retry_counts_and_retries_back_off(job, runs):
    delays = []
    while (job := seeing(job, *[{}] * (len(job.pods) - 3), 0, 7, 7)).phase == "Restarting":
        delays.append((job.not_before - NOW).seconds)
        job = place(all_gone(job), "chief", "worker", "worker")
    assert (job.phase, job.exit_code, job.retries, delays) == (
        "Failed",
        7,
        runs - 1,
        [1, 2, 4, 8, 16][: runs - 1],
    )


def test_pods_that_fail_together_or_during_the_backoff_share_one_retry():
    job = seeing(placed(replicas=5, spec={"policies": [on("PodFailed", "RestartPod")]}), 1, 1, 1, RUNS, RUNS)
    job = step(seeing(job, {}, {}, {}, 1, {}), seconds=1)
    assert (job.phase, job.retries, job.vacancies()) == ("Pending", 1, {"worker": 4})


def test_in_a_tie_stopping_beats_restarting():
    job = gang(on("PodFailed", "RestartJob"), on("TaskCompleted", "CompleteJob"))
    assert seeing(job, 0, 1, 1).phase == "Completed"


def test_a_time_limit_holds_while_one_pod_is_being_restarted():
    job = seeing(gang(on("PodFailed", "RestartPod"), activeDeadlineSeconds=9), RUNS, RUNS, RUNS)
    job.retries_used = {"": 2}
    job = seeing(job, {}, 1, {}, seconds=8)
    assert (job.phase, (job.due_at - NOW).seconds, step(job, 9).phase) == ("Restarting", 9, "Failed")


def test_a_policy_that_waits_for_its_timeout_is_not_forestalled():
    job = seeing(
        gang(on("PodFailed", "RestartJob", timeout=3), task_fields={"dependsOn": {"name": ["chief"]}}),
        1,
        {},
        {},
    )
    assert (job.phase, step(job, 3).phase) == ("Pending", "Restarting")
    job = placed(spec={"policies": [on("PodPending", "RestartJob", timeout="10m")]})
    job = seeing(job, {"phase": "Pending", "reason": "ErrImagePull"})
    assert (step(job, 599).phase, step(job, 600).phase) == ("Pending", "Restarting")


def test_after_a_resume_a_task_waits_for_its_dependency_again():
    tasks = [
        task(name="prep"),
        task(name="server"),
        task(name="client", fields={"dependsOn": {"name": ["server"]}}),
    ]
    job = seeing(seeing(placed(tasks=tasks), 0, {"phase": RUNS, "ready": True}, {}), {}, {}, RUNS)
    job = step(commands.resume(all_gone(step(commands.suspend(job, "alice", NOW))), "alice", NOW))
    assert [pod.task for pod in place(job, "server", "client").members() if pod.held] == ["client"]


def test_a_restart_waits_for_the_old_pods_and_their_ends_raise_nothing():
    job = seeing(gang(on("*", "RestartJob")), RUNS, LOST, RUNS)
    assert seeing(job, 143, {}, {}, seconds=60).phase == "Restarting"
    job = seeing(job, 143, {}, 137, seconds=60)
    assert (job.phase, job.retries, job.wants_pods) == ("Pending", 1, True)


@pytest.mark.parametrize(
    ("event", "pods"),
    [("PodFailed", [0, 1, 0]), ("PodEvicted", [RUNS, LOST, RUNS]), ("PodPending", [RUNS, "Pending", RUNS])],
)
def test_a_timeout_delays_the_action(event, pods):
    job = seeing(gang(on(event, "AbortJob", timeout="1m")), *pods)
    assert (job.due_at - NOW).seconds == 60
    assert (step(job, 59).phase[:5] == "Abort", step(job, 60).phase[:5]) == (False, "Abort")


def test_a_timer_is_dropped_when_the_pod_runs_again():
    job = place(seeing(gang(on("PodEvicted", "AbortJob", timeout="1m")), RUNS, LOST, RUNS), "worker")
    assert step(seeing(job, {}, {}, {}, RUNS), 600).phase == "Running"


def test_a_gang_that_cannot_be_made_whole_is_unknown():
    job = seeing(seeing(gang(on("Unknown", "RestartJob")), RUNS, RUNS, RUNS), {}, LOST, {})
    assert (step(job, 5).phase, step(place(job, "worker"), 5).phase) == ("Restarting", "Pending")


def test_losing_a_spare_pod_raises_nothing():
    job = placed(replicas=3, minimum=2, spec={"policies": [on("PodEvicted", "RestartJob")]})
    assert seeing(job, RUNS, RUNS, LOST).phase == "Running"


def test_preemption_uses_no_retry_however_often():
    job = placed(replicas=2, spec={"policies": [on("*", "RestartJob")]})
    for _ in range(5):
        job = seeing(job, *[{}] * (len(job.pods) - 2), 0, RUNS)
        keys = tuple(pod.id.hex for pod in job.members())
        job = request_eviction(job, Eviction("", keys, Cause.PREEMPTED, ""), job, NOW, new_id)
        job = seeing(job, *[{}] * (len(job.pods) - 1), LOST)
        job = place(job, "worker", "worker")
    job = seeing(job, *[{}] * 10, 0, 0)
    assert (job.phase, job.retries, job.evictions) == ("Completed", 0, 5)


def test_min_success_completes_early_and_is_all_that_counts():
    job = seeing(placed(replicas=3, spec={"minSuccess": 1}), 1, 0, RUNS)
    assert (job.phase, all_gone(job).phase, job.exit_code) == ("Completing", "Completed", 0)
    assert seeing(placed(replicas=2, minimum=1, spec={"minSuccess": 2}), 0, 1).phase == "Failed"


def test_a_dependent_task_has_its_place_and_is_created_when_the_other_is_ready():
    job = gang(task_fields={"dependsOn": {"name": ["chief"]}})
    assert job.reason == "its pods are placed; task worker waits for chief to be ready"
    for chief, created in ((RUNS, False), ({"phase": RUNS, "ready": True}, True), (0, True)):
        assert [pod.awaits_creation for pod in seeing(job, chief, {}, {}).pods.values()][1:] == [created] * 2
    assert seeing(job, 9, {}, {}).message == "task worker can never start, since pod chief-0 failed: code 9"


def test_a_dependent_task_beyond_the_minimum_takes_no_place_before_its_time():
    job = gang(task_fields={"dependsOn": {"name": ["chief"]}}, minAvailable=2)
    seen, _ = for_scheduler(job)
    assert (seen.min_available, [each.replicas for each in seen.tasks]) == (1, [1, 0])


def test_a_slow_start_has_no_deadline_but_a_troubled_one_has():
    assert seeing(placed(), "Pending", seconds=9999).phase == "Pending"
    job = seeing(placed(), {"phase": "Pending", "reason": "ErrImagePull", "message": "no such image"})
    late = seeing(seeing(placed(), "Pending"), {"reason": "ErrImagePull"}, seconds=400)
    assert step(late, 699).phase == "Pending"
    assert step(job, 300).message == "pod worker-0 did not start within 300 s: no such image"


def test_the_time_to_live_runs_from_the_end():
    job = seeing(placed(spec={"ttlSecondsAfterFinished": 60}), 0)
    assert [step(job, seconds).is_expired for seconds in (59, 60)] == [False, True]


def test_resuming_reruns_all_but_what_succeeded_and_uses_no_retry():
    job = all_gone(seeing(gang(on("PodFailed", "AbortJob")), 0, 1, RUNS))
    assert (job.phase, job.finished_at) == ("Aborted", None)
    job = step(commands.resume(job, "alice", NOW))
    assert (job.phase, job.retries, dict(job.vacancies())) == ("Pending", 0, {"worker": 2})


def test_scaling_stops_the_highest_indices_and_keeps_the_minimum():
    job = seeing(placed(replicas=4, minimum=2), *[RUNS] * 4)
    assert dismissed(step(commands.scale(job, "alice", NOW, replicas=2))) == ["worker-2", "worker-3"]
    assert step(commands.scale(job, "alice", NOW, replicas=6)).vacancies() == {"worker": 2}
    with pytest.raises(Conflict, match="can have from 2 to 20,000 replicas"):
        commands.scale(job, "alice", NOW, replicas=1)


DRAINED = LOST | {"message": "EvictionByEvictionAPI: Eviction API: evicting"}
DRAINS = {
    "no policy": ([], EVERYONE[1:]),
    "a policy for failures only": ([on("PodFailed", "RestartJob")], EVERYONE[1:]),
    "RestartJob": ([on("PodEvicted", "RestartJob")], EVERYONE),
    "RestartPod": ([on("PodEvicted", "RestartPod")], ["worker-0"]),
}


@pytest.mark.parametrize(("policies", "restarted"), DRAINS.values(), ids=list(DRAINS))
def test_a_drain_restarts_a_gang_and_uses_no_retry(policies, restarted):
    job = seeing(seeing(gang(*policies, maxRetry=0), 0, RUNS, RUNS), {}, DRAINED, {})
    assert (job.phase, job.retries, dismissed(job)) == ("Restarting", 0, restarted)
    assert all_gone(job).vacancies().total() == len(restarted)


def test_a_rank_that_fails_for_lack_of_a_drained_one_does_not_fail_its_job():
    job = seeing(seeing(gang(plugins={"pytorch": ["--master=chief"]}), RUNS, RUNS, RUNS), 1, DRAINED, {})
    assert (job.phase, job.retries, dismissed(job)) == ("Restarting", 0, EVERYONE)


def test_a_drain_of_a_spare_pod_leaves_the_others_running():
    job = seeing(seeing(gang(minAvailable=2), RUNS, RUNS, RUNS), {}, DRAINED, {})
    assert (job.phase, dismissed(job)) == ("Running", ["worker-0"])


@pytest.mark.parametrize(("evicted", "runs"), [(1, 0), (2, 1)])
def test_the_scheduler_counts_only_evictions_that_end_a_run(evicted, runs):
    job = seeing(placed(replicas=2, minimum=1), RUNS, RUNS)
    keys = tuple(pod.id.hex for pod in job.pods.values())[:evicted]
    job = request_eviction(job, Eviction("", keys, Cause.RECLAIMED, "why"), job, NOW, new_id)
    job = seeing(job, *[LOST] * evicted, *[RUNS] * (2 - evicted), seconds=5)
    assert (job.evictions, for_scheduler(job)[0].evictions) == (1, runs)
