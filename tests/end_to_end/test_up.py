"""Every process for real: the web server, Celery's workers and the command line."""

import json
import signal
import socket
import stat
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
import urllib3

from tests.support.manifests import flow, job, node, queue, step
from tests.support.waiting import eventually


def alive(processes):
    return [each for each in processes if each.is_running() and each.status() != psutil.STATUS_ZOMBIE]


def part(server, name):
    return next(
        each
        for each in psutil.Process(server.process.pid).children()
        if name in (*each.cmdline(), each.name().removeprefix("yard-"))
    )


def test_a_new_user_runs_a_job_with_the_command_line(server):
    server.start("--nodes", server.file("nodes.yaml", node("n1", gpu=2)))
    assert "with the password" in server.output
    assert "Images, volumes, resource limits and isolation do not apply" in server.output
    assert stat.S_IMODE((server.state / "client.json").stat().st_mode) == 0o600

    jobs = [job("good", "echo hello", queue="team", gpu=1), job("bad", "exit 3"), job("huge", gpu=3)]
    file = server.file("jobs.yaml", queue("team"), *jobs)
    assert server.run("apply", "-f", file, "--dry-run").stdout.startswith("queue/team created (dry run)\n")
    assert server.run("apply", "-f", "-", stdin=file.read_text()).stdout.endswith("job/huge created\n")
    assert [server.run("wait", name).returncode for name in ("good", "bad")] == [0, 1]
    assert server.run("wait", "huge", "--timeout", "0.2").returncode == 124
    assert server.run("logs", "good").stdout == "hello\n"
    assert "the largest node has 2 nvidia.com/gpu" in server.run("get", "jobs").stdout
    assert json.loads(server.run("get", "jobs", "bad", "-o", "json").stdout)["exitCode"] == 3
    assert "team" in server.run("get", "queues").stdout
    assert server.run("cancel", "huge").stdout == "job huge is Terminated: cancelled by admin\n"
    assert server.run("delete", "job", "huge").returncode == 0
    assert server.run("logs", "huge").stderr == "error: there is no job huge\n"

    refused = server.run("apply", "-f", server.file("typo.yaml", job(queue="taem")).name)
    assert (refused.returncode, refused.stdout) == (1, "")
    assert refused.stderr == "error: typo.yaml:1: spec.queue: there is no queue taem; did you mean team?\n"
    assert "another `batchyard up` is using" in server.run("up").stderr
    assert (server.stop(signal.SIGINT), "Traceback" in server.output) == (0, False)
    assert "run `batchyard up`" in server.run("get", "jobs").stderr


def test_celery_wakes_the_cycle_long_before_its_period(server):
    api = server.start(BATCHYARD_CYCLE_SECONDS="3600")
    manifests = [job(f"j{number}") for number in range(3)]
    for manifest in manifests:
        api.reaches(api.submit(manifest), "Completed")
    headers = {"Authorization": f"Bearer {api.token}", "Content-Type": "application/json"}
    chunks = iter([json.dumps(job("chunked")).encode()])
    assert urllib3.request("POST", f"{api.url}/api/v1/jobs/", body=chunks, headers=headers).status == 201


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_no_process_is_left_however_up_is_stopped_and_the_next_start_has_the_data(server, number):
    api = server.start()
    job_id = api.submit(job(script="sleep 999 & echo up; sleep 999"))
    api.prints(job_id, "up")
    processes = psutil.Process(server.process.pid).children(recursive=True)
    assert sum(each.name() == "sleep" for each in processes) >= 1
    server.stop(number)
    eventually(lambda: not alive(processes))
    again = server.start()
    assert (again.token, "with the password" in server.output) == (api.token, False)
    eventually(lambda: len(again.pods(job_id)) == 2)


def test_a_killed_scheduler_leaves_no_orphans_and_is_started_again(server):
    api = server.start(BATCHYARD_LEASE_SECONDS="2")
    job_id = api.submit(job(script="echo up; exec env -i sleep 999"))
    api.prints(job_id, "up")
    api.reaches(job_id, "Running")
    scheduler = part(server, "scheduler")
    processes = scheduler.children(recursive=True)
    scheduler.kill()
    eventually(lambda: not alive(processes))
    eventually(lambda: [pod["phase"] for pod in api.pods(job_id) if pod["attempt"] == 2] == ["Running"])


def test_one_key_makes_one_job_that_runs_once_with_the_broker_down(server):
    marks = server.folder / "marks"
    with socket.socket() as nobody:
        nobody.bind(("127.0.0.1", 0))  # ours, and not listening
        api = server.start(BATCHYARD_BROKER_URL=f"redis://127.0.0.1:{nobody.getsockname()[1]}/0")
        manifest, key = job(script=f"echo ran >> {marks}"), {"Idempotency-Key": "K"}
        with ThreadPoolExecutor(6) as pool:
            [job_id] = set(pool.map(lambda _: api.submit(manifest, **key), range(6)))
        api.reaches(job_id, "Completed")
        assert server.stop() == 0
    api = server.start()
    assert api.submit(manifest, **key) == job_id
    assert (len(api.get("jobs/")["results"]), marks.read_text()) == (1, "ran\n")


def test_a_flow_runs_to_its_end_with_the_broker_down(server):
    with socket.socket() as nobody:
        nobody.bind(("127.0.0.1", 0))
        api = server.start(BATCHYARD_BROKER_URL=f"redis://127.0.0.1:{nobody.getsockname()[1]}/0")
        [flow_id] = api.apply(flow(step("a"), step("b", "a")))
        assert api.flow_ends(flow_id)["stepCounts"]["Completed"] == 2


def test_an_ordinary_worker_purges_deleted_jobs(server):
    api = server.start()
    job_id = api.submit(job())
    api.reaches(job_id, "Completed")
    api.ok("DELETE", f"jobs/{job_id}/", status=204)
    server.stop()
    server.start()  # a new leader sends the periodic tasks at once
    eventually(lambda: not list(server.state.glob("pods/*/*")))


@pytest.mark.parametrize(
    ("options", "environment", "cause"),
    [
        (["--nodes", "missing.yaml"], {}, "missing.yaml: cannot be read"),
        (["--kubeconfig", "missing"], {}, "missing: cannot be used as a kubeconfig"),
        ([], {"BATCHYARD_CYCLE_SECONDS": "fast"}, "BATCHYARD_CYCLE_SECONDS must be a number"),
        ([], {"BATCHYARD_DATABASE_URL": "mysql://x"}, "BATCHYARD_DATABASE_URL must start with postgresql://"),
    ],
)
def test_a_bad_start_is_one_clear_line(server, options, environment, cause):
    result = server.run("up", "--port", "0", *options, **environment)
    assert (result.returncode, len(result.stderr.splitlines())) == (1, 1)
    assert cause in result.stderr


def test_validate_needs_no_server_and_writes_nothing(server):
    result = server.run("validate", server.file("job.yaml", job(cpu="500m")))
    assert json.loads(result.stdout)[0]["spec"]["queue"] == "default"
    refused = server.run("validate", server.file("job.yaml", job(cpu="half")).name)
    assert (refused.returncode, refused.stderr.startswith("error: job.yaml:1: spec.tasks[0]")) == (1, True)
    assert not server.state.exists()
