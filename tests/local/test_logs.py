import json
import shutil
from datetime import timedelta

import pytest
from django.db.models import F

from batchyard.jobs.models import Job, Pod
from batchyard.retention import expire_logs
from tests.support.api import chunks_of
from tests.support.manifests import job, node, task
from tests.support.teams import pages_of
from tests.support.waiting import eventually


@pytest.fixture(autouse=True)
def cluster(control):
    control.on_local_nodes(node("n1"))


def kept(api, control, script):
    job_id = api.submit(job(script=script))
    api.reaches(job_id, "Completed")
    eventually(lambda: list(control.folder.glob("logs/*/*/*.done")))
    shutil.rmtree(control.folder / "pods")
    return job_id


def test_the_start_and_the_end_of_a_long_log_are_kept_and_it_says_what_is_missing(api, control):
    control.settings.LOG_CAP_BYTES = 13
    job_id = kept(api, control, "seq 100000")
    assert api.logs(job_id) == "1\n(588,881 bytes of this log were not kept)\n99999\n100000\n"
    assert api.logs(job_id, "tail=1") == "100000\n"


def test_a_finished_pod_is_removed_unless_the_setting_keeps_it_and_its_log_stays(api, control):
    control.settings.FINISHED_POD_SECONDS = -1
    api.reaches(stays := api.submit(job("stays")), "Completed")
    eventually(lambda: list(control.folder.glob("logs/*/*/*.done")))
    control.idle()
    control.settings.FINISHED_POD_SECONDS = 0
    api.reaches(goes := api.submit(job("goes", "echo last words")), "Completed")
    eventually(lambda: Pod.objects.get(job=goes).gone)
    assert not Pod.objects.get(job=stays).gone
    assert api.logs(goes) == "last words\n"


def test_logs_are_deleted_after_their_retention(api, control):
    job_id = kept(api, control, "echo old")
    expire_logs()
    assert api.logs(job_id) == "old\n"
    Job.objects.update(finished_at=F("finished_at") - timedelta(days=31))
    expire_logs()
    assert "past their retention" in api.send("GET", f"jobs/{job_id}/logs/").refusal[1]
    assert list(control.folder.glob("logs/*/*")) == []


def test_following_starts_before_the_job_and_goes_through_its_restarts(api):
    spec = {"maxRetry": 1, "policies": [{"event": "PodFailed", "action": "RestartPod"}]}
    job_id = api.submit(
        job(
            tasks=[task("echo try; sleep 0.4; printf end; exit 1"), task("echo once", name="other")],
            spec=spec,
        )
    )
    assert sorted(api.logs(job_id, "follow=true").splitlines()) == [
        "[other-0] once",
        *["[worker-0] end"] * 2,
        *["[worker-0] try"] * 2,
    ]
    assert (
        api.send("GET", f"jobs/{api.submit(job('wide', replicas=65, cpu=99))}/logs/?follow=true").status
        == 429
    )


def test_attempts_are_set_apart_on_request_and_a_chosen_one_ends_before_the_job(api, tmp_path):
    spec = {"policies": [{"event": "PodFailed", "action": "RestartPod"}]}
    script = (
        f"printf try; mkdir {tmp_path}/ran 2>&- && exit 1; until test -e {tmp_path}/gate; do sleep 0.05; done"
    )
    job_id = api.submit(job(script=script, spec=spec))
    path = f"/api/v1/jobs/{job_id}/logs/?follow=true&markAttempts=true"
    chunks = filter(None, chunks_of(pages_of("admin").get(path)))
    first = next(chunks)
    assert api.logs(job_id, "follow=true&attempt=1") == "try"
    (tmp_path / "gate").touch()
    assert first + b"".join(chunks) == b"try\n(attempt 2)\ntry"


def test_a_replica_that_was_scaled_away_can_still_be_followed(api):
    job_id = api.submit(job(script="echo up; sleep 999", replicas=2, minimum=1))
    api.prints(job_id, "[worker-1] up")
    api.command(job_id, "scale", replicas=1)
    assert api.logs(job_id, "follow=true&index=1&attempt=1") == "up\n"


def test_ranks_meet_on_a_free_loopback_port(api):
    listen = "from socket import create_server as at; "
    listen += "print(at(('$MASTER_ADDR', $MASTER_PORT)).accept()[0].recv(9).decode())"
    call = (
        "import socket; socket.create_connection(('$MASTER_ADDR', $MASTER_PORT)).send(b'$RANK/$WORLD_SIZE')"
    )
    tasks = [
        task(f'python3 -c "{listen}"', name="master"),
        task(f'until python3 -c "{call}" 2>&-; do sleep 0.1; done'),
    ]
    for job_id in api.apply(*(job(name, tasks=tasks, spec={"plugins": {"pytorch": []}}) for name in "ab")):
        api.reaches(job_id, "Completed")
        assert api.logs(job_id, "task=master") == "1/2\n"


def test_each_tensorflow_process_has_a_port_of_its_own(api):
    job_id = api.submit(job(script="echo $TF_CONFIG", replicas=2, spec={"plugins": {"tensorflow": []}}))
    api.reaches(job_id, "Completed")
    first, second = (json.loads(api.logs(job_id, f"index={index}"))["cluster"]["worker"] for index in (0, 1))
    assert (first == second, len(set(first)), first[0].startswith("127.0.0.1:")) == (True, 2, True)
