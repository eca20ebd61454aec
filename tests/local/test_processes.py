"""The local back end, through the API and the real scheduler."""

import psutil
import pytest

from batchyard.jobs.models import Job
from batchyard.retention import purge_deleted_jobs
from tests.support.manifests import container, job, node, task
from tests.support.waiting import eventually


@pytest.fixture(autouse=True)
def cluster(control):
    control.on_local_nodes(node("n1", gpu=4))


def output_of(api, manifest, phase="Completed"):
    job_id = api.submit(manifest)
    api.reaches(job_id, phase)
    return api.logs(job_id)


def is_running(pid):
    try:
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_a_gang_runs_and_each_log_line_names_its_pod(api):
    job_id = api.submit(job(script="echo $HOSTNAME; printf unfinished >&2", replicas=2))
    assert api.reaches(job_id, "Completed")["exitCode"] == 0
    assert api.logs(job_id).splitlines() == [
        "[worker-0] job-worker-0",
        "[worker-0] unfinished",
        "[worker-1] job-worker-1",
        "[worker-1] unfinished",
    ]
    assert api.logs(job_id, "index=1&tail=1") == "unfinished"
    assert api.events(job_id) == ["Submitted", "Placed", "Running", "Completed"]
    assert api.send("GET", f"jobs/{job_id}/logs/?task=wroker").refusal[1].endswith("did you mean worker?")
    assert api.send("POST", f"jobs/{job_id}/cancel/").status == 409


def test_tail_reaches_back_through_a_long_log(api):
    job_id = api.submit(job(script="seq 100000"))
    api.reaches(job_id, "Completed")
    for lines in (0, 1, 30_000, 200_000):
        expected = [str(number) for number in range(max(1, 100_001 - lines), 100_001)]
        assert api.logs(job_id, f"tail={lines}").split() == expected


@pytest.mark.parametrize(
    ("fields", "code", "cause"),
    [
        ({"script": "exit 3"}, 3, "container main exited with code 3"),
        ({"script": "kill -9 $$$$"}, 137, "code 137"),
        ({"command": ["no-such-program"]}, 128, "No such file or directory: 'no-such-program'"),
        ({"script": "sleep 99", "pod": {"activeDeadlineSeconds": 1}}, 143, "DeadlineExceeded"),
        ({"command": None, "args": ["--fast"]}, None, "container main needs a command"),
        ({"envFrom": [{"secretRef": {"name": "a"}}]}, None, "has no Secrets"),
    ],
)
def test_a_failure_has_its_exit_code_and_cause(api, fields, code, cause):
    api.allow(secrets=["a"])
    failed = api.reaches(api.submit(job(**fields)), "Failed")
    assert failed["exitCode"] == code
    assert cause in failed["message"]


def test_variables_are_expanded_as_by_a_kubelet(api, tmp_path):
    env = [
        {"name": "A", "value": "one; two"},
        {"name": "B", "value": "$(A) $(LATER) $$(A)"},
        {"name": "LATER", "valueFrom": {"fieldRef": {"fieldPath": "metadata.labels['batchyard.io/index']"}}},
        {"name": "CPUS", "valueFrom": {"resourceFieldRef": {"resource": "limits.cpu"}}},
    ]
    manifest = job(
        script='echo "$B|$LATER|$CPUS|$0|$PWD"', args=["$(A)"], env=env, cpu=1.5, workingDir=str(tmp_path)
    )
    assert output_of(api, manifest) == f"one; two $(LATER) $(A)|0|2|one; two|{tmp_path}\n"


@pytest.mark.parametrize("folder", ["/no/such/folder", "out", "../../up"])
def test_a_working_folder_that_is_not_there_is_made_inside_the_pods_own(api, control, folder):
    made = output_of(api, job(script="pwd", workingDir=folder)).strip()
    assert made.startswith(str(control.folder / "pods"))
    assert made.endswith("/work/" + folder.lstrip("./"))


def test_a_command_that_never_starts_is_not_running(api):
    job_id = api.submit(job(command=["no-such-program"], pod={"restartPolicy": "OnFailure"}))
    assert (
        eventually(lambda: api.job(job_id), lambda job: "no-such-program" in job["reason"])["phase"]
        == "Pending"
    )


def test_the_servers_secrets_are_not_passed_on(api, monkeypatch):
    for name in ("BATCHYARD_SECRET_KEY", "AWS_SECRET_ACCESS_KEY", "KUBECONFIG"):
        monkeypatch.setenv(name, "hush")
    output = output_of(api, job(script="env"))
    assert "PATH=" in output
    assert "hush" not in output


def test_each_pod_sees_only_its_own_gpus_and_gives_them_back(api):
    script = 'echo "<$CUDA_VISIBLE_DEVICES>"; sleep 0.3'
    tasks = [task(script, replicas=2, gpu=2), task(script, name="cpu")]
    for _ in range(2):
        assert sorted(output_of(api, job(tasks=tasks)).split()[1::2]) == ["<0,1>", "<2,3>", "<>"]


def test_shares_see_one_gpu_which_is_whole_again_afterwards(api):
    script = 'echo "<$CUDA_VISIBLE_DEVICES:$GPU_PORTION>"; sleep 0.5'
    halves = output_of(api, job(tasks=[task(script, replicas=2, gpu=0.5), task(script, name="whole", gpu=1)]))
    first, second, whole = (each.strip("<>").split(":") for each in halves.split()[1::2])
    assert (first, first[1], whole[1], first[0] != whole[0]) == (second, "0.5", "", True)
    assert output_of(api, job(script=script, gpu=4)) == "<0,1,2,3:>\n"


def test_init_containers_run_first_and_sidecars_until_the_end(api):
    init = [
        container("echo prepared > file", "first"),
        container(
            "trap 'echo told; exit 1' TERM; touch up; while :; do sleep 0.05; done",
            "side",
            restartPolicy="Always",
        ),
    ]
    output = output_of(
        api, job(script="until [ -e up ]; do sleep 0.05; done; cat file", pod={"initContainers": init})
    )
    assert output.splitlines()[-2:] == ["[worker-0/side] told", "[worker-0/main] prepared"]


def test_a_failed_init_container_keeps_the_rest_from_starting(api):
    assert (
        output_of(
            api, job(script="echo ran", pod={"initContainers": [container("exit 4", "init")]}), "Failed"
        )
        == ""
    )


def test_on_failure_restarts_the_container_in_place(api):
    job_id = api.submit(
        job(script="echo try; [ -e again ] || { touch again; exit 1; }", pod={"restartPolicy": "OnFailure"})
    )
    api.reaches(job_id, "Completed")
    assert (api.logs(job_id), [pod["restarts"] for pod in api.pods(job_id)]) == ("try\ntry\n", [1])


def test_cancelling_sends_sigterm_and_then_sigkill_to_the_whole_group(api):
    script = "trap 'echo term' TERM; (trap '' TERM; exec sleep 99) & echo $! up; while :; do sleep 0.05; done"
    job_id = api.submit(job(script=script, pod={"terminationGracePeriodSeconds": 1}))
    child = api.prints(job_id, "up").split()[0]
    assert api.cancel(job_id)["reason"] == "it waits for pod worker-0 to stop, on n1"
    api.reaches(job_id, "Terminated")
    assert "term" in api.logs(job_id).split()
    assert api.pods(job_id)[0]["exitCode"] == 137
    eventually(lambda: not is_running(child))


def test_nothing_outlives_its_container_even_in_a_session_of_its_own(api):
    detach = "import subprocess; print(subprocess.Popen(['sleep', '99'], start_new_session=True).pid)"
    pids = output_of(api, job(script=f'sleep 99 & echo $!; python3 -c "{detach}"')).split()
    assert len(pids) == 2
    eventually(lambda: not any(map(is_running, pids)))


def test_a_stop_ends_the_processes_and_the_next_start_runs_the_job_again(api, control):
    done = api.submit(job("done", "echo kept"))
    restarts = {"policies": [{"event": "PodEvicted", "action": "RestartJob"}]}
    job_id = api.submit(job(script="echo $$$$ up; sleep 99", spec=restarts))
    pid = api.prints(job_id, "up").split()[0]
    api.reaches(done, "Completed")
    api.reaches(job_id, "Running")
    control.restart()
    assert not is_running(pid)
    eventually(lambda: [pod["phase"] for pod in api.pods(job_id) if not pod["gone"]] == ["Running"])
    assert (api.job(job_id)["retries"], api.logs(job_id, "attempt=1")) == (0, f"{pid} up\n")
    assert (api.logs(done), len(api.pods(done))) == ("kept\n", 1)


def test_a_deleted_job_is_stopped_and_then_purged_with_its_logs(api, control):
    job_id = api.submit(job(script="echo up; sleep 99"))
    api.prints(job_id, "up")
    api.ok("DELETE", f"jobs/{job_id}/", status=204)
    eventually(lambda: purge_deleted_jobs() or not Job.objects.exists())
    assert list(control.folder.glob("pods/*/*")) == []


def test_a_waiting_job_says_why_and_starts_when_there_is_room(api):
    first = api.submit(job("first", "sleep 99", gpu=3))
    second = api.submit(job("second", gpu=2))
    assert api.waits(second, "NoNodeFits").startswith("0 of 1 nodes fit: 1 lacks free nvidia.com/gpu (")
    eventually(
        lambda: api.get("queues/default/")["status"].get("used") == {"nvidia.com/gpu": "3", "pods": "1"}
    )
    api.cancel(first)
    assert api.reaches(second, "Completed")["reason"] == ""
