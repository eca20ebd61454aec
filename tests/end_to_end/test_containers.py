"""`batchyard up --kubeconfig` with a real kubelet."""

import signal
import subprocess
import threading
from datetime import UTC, datetime

import pytest
import urllib3

from tests.support.kube import NODES, path_of
from tests.support.manifests import GPU, job, queue, reservation
from tests.support.waiting import eventually

pytestmark = pytest.mark.kubelet


@pytest.fixture
def api(kube, server):
    kube.call("PATCH", f"{NODES}/node-0/status", {"status": {"capacity": {GPU: "4"}}})
    eventually(lambda: kube.call("GET", f"{NODES}/node-0")["status"]["allocatable"].get(GPU) == "4")
    return server.start("--kubeconfig", kube.config)


def test_gangs_complete_fail_or_wait_whole(kube, api):
    good = api.submit(job("good", "echo hello from $(hostname)", replicas=3, gpu=1))
    api.reaches(good, "Completed")
    assert api.logs(good).splitlines() == [f"[worker-{n}] hello from good-worker-{n}" for n in range(3)]

    bad = api.submit(job("bad", "echo about to fail; exit 42", replicas=3))
    assert api.reaches(bad, "Failed")["exitCode"] == 42
    assert api.logs(bad, "index=2&tail=1") == "about to fail\n"

    short = api.submit(job("short", replicas=5, gpu=1))
    assert "room for 4 of the 5 pods" in api.waits(short, "GangDoesNotFit")
    assert (kube.pods(short), api.pods(short)) == ([], [])


def test_a_deleted_pod_is_replaced_and_a_cancel_removes_the_rest(kube, api):
    job_id = api.submit(job(script="trap 'exit 0' TERM; echo up; sleep 999 & wait", gpu=4))
    api.prints(job_id, "up")
    kube.call("DELETE", path_of(kube.pods(job_id)[0]))
    eventually(
        lambda: [(pod["fate"], pod["phase"]) for pod in api.pods(job_id)][1:] == [("", "Running")], seconds=60
    )
    api.cancel(job_id)
    api.reaches(job_id, "Terminated")
    eventually(lambda: not kube.pods())


def test_pods_drained_or_deleted_while_no_scheduler_runs_are_not_taken_for_finished(kube, api, server):
    def on_term(code):
        return f"trap 'exit {code}' TERM; echo up; sleep 999 & wait"

    drained, deleted = api.submit(job("drained", on_term(0))), api.submit(job("deleted", on_term(1)))
    for job_id in (drained, deleted):
        api.prints(job_id, "up")
    server.stop()
    [pod] = kube.pods(drained)
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod["metadata"]["name"]}}
    kube.call("POST", f"{path_of(pod)}/eviction", eviction)
    kube.call("DELETE", path_of(kube.pods(deleted)[0]))
    eventually(lambda: [each["metadata"]["deletionGracePeriodSeconds"] for each in kube.pods()] == [0, 0])

    api = server.start("--kubeconfig", kube.config)
    for job_id in (drained, deleted):
        fates = eventually(lambda key=job_id: api.pods(key), lambda pods: pods[0]["phase"] != "Running")
        assert fates[0]["fate"] == "Lost"
        eventually(lambda key=job_id: [pod["phase"] for pod in api.pods(key)][1:] == ["Running"], seconds=60)
        api.cancel(job_id)
    eventually(lambda: not kube.pods())


def test_what_keeps_pods_from_starting_is_shown_and_then_fails_the_job(kube, api):
    api.allow(secrets=["absent", "unset"])
    secret = {"pod": {"volumes": [{"name": "v", "secret": {"secretName": "absent"}}]}}
    troubles = {
        "busybxo": {"image": "localhost/busybxo:1", "imagePullPolicy": "Never", "replicas": 2, "gpu": 2},
        'secret "unset" not found': {"envFrom": [{"secretRef": {"name": "unset"}}]},
        'secret "absent" not found': secret | {"volumeMounts": [{"name": "v", "mountPath": "/v"}]},
    }
    ids = [
        api.submit(job(f"j{n}", spec={"startTimeoutSeconds": 12}, **each))
        for n, each in enumerate(troubles.values())
    ]
    unshown = dict(zip(ids, troubles, strict=True))

    def all_were_shown():
        """One job may have failed before the kubelet gets to another's pod."""
        for job_id, cause in list(unshown.items()):
            if cause in (stuck := api.job(job_id))["reason"]:
                assert (stuck["phase"], api.logs(job_id)) == ("Pending", "")
                del unshown[job_id]
        return not unshown

    eventually(all_were_shown)
    for job_id, cause in zip(ids, troubles, strict=True):
        assert cause in api.reaches(job_id, "Failed")["message"]
    api.reaches(api.submit(job("next", gpu=4)), "Completed")


def test_a_job_that_always_fails_runs_three_times_and_keeps_all_three_logs(kube, api):
    attempt = [
        {"name": "N", "valueFrom": {"fieldRef": {"fieldPath": "metadata.labels['batchyard.io/attempt']"}}}
    ]
    spec = {
        "maxRetry": 2,
        "ttlSecondsAfterFinished": 0,
        "policies": [{"event": "PodFailed", "action": "RestartJob"}],
    }
    job_id = api.submit(job(script="echo run $N; exit 5", env=attempt, spec=spec))
    assert api.reaches(job_id, "Failed").items() >= {"retries": 2, "exitCode": 5}.items()
    eventually(lambda: not kube.pods())
    assert [api.logs(job_id, f"attempt={n}") for n in (1, 2, 3)] == ["run 1\n", "run 2\n", "run 3\n"]


def test_a_pod_deleted_with_kubectl_brings_one_restart(kube, api, server):
    spec = {
        "policies": [{"event": "PodEvicted", "action": "RestartJob"}],
        "plugins": {"svc": [], "ssh": [], "env": []},
    }
    script = (
        "trap 'echo last words; exit 1' TERM; echo $VC_TASK_INDEX $VC_WORKER_NUM; head -1 /root/.ssh/id_rsa; "
    )
    job_id = api.submit(
        job(
            script=script + "tail -1 /etc/volcano/worker.host; echo ' up'; sleep 999 & wait",
            replicas=4,
            spec=spec,
        )
    )
    eventually(lambda: api.logs(job_id).count(" up") == 4, seconds=60)
    subprocess.run(["kubectl", "delete", "pod", api.pods(job_id)[0]["name"]], check=True)
    eventually(lambda: [pod["phase"] for pod in api.pods(job_id)][4:] == ["Running"] * 4, seconds=60)
    assert api.reaches(job_id, "Running")["retries"] == 1
    for index in (0, 3):
        lines = [f"{index} 4", "-----BEGIN RSA PRIVATE KEY-----", "job-worker-3.job up", "last words"]
        assert api.logs(job_id, f"attempt=1&index={index}").splitlines() == lines
    threading.Timer(5, api.cancel, [job_id]).start()
    assert server.run("logs", "job", "-f").stdout.count("last words") == 4


def test_a_followed_log_has_each_pods_progress_bar_and_attempts(kube, api):
    """A container runtime holds a line back until it ends or has about 16 KiB."""
    script = r"trap exit TERM; for n in $(seq 3000); do printf '\rstep %s' $n; done; sleep 999 & wait"
    job_id = api.submit(job(script=script, replicas=2))
    address = f"{api.url}/api/v1/jobs/{job_id}/logs/?follow=true&markAttempts=true"
    headers = {"Authorization": f"Bearer {api.token}"}
    answer, text = urllib3.request("GET", address, headers=headers, preload_content=False, timeout=60), b""

    def read_until(line, count):
        nonlocal text
        while not all(text.count(b"[worker-%d] %s" % (index, line)) == count for index in (0, 1)):
            chunk = answer.read1()
            assert chunk
            text += chunk

    read_until(b"step 1000\r", 1)
    api.command(job_id, "restart")
    read_until(b"step 1000\r", 2)
    read_until(b"(attempt 2)\n", 1)
    answer.close()
    assert [pod["stopCause"] for pod in api.pods(job_id)] == ["restarted by admin"] * 2 + [""] * 2


def test_a_queue_takes_back_its_gpus_and_the_victim_completes_later_with_no_retry_used(kube, api, server):
    access = {"allow": ["hostPath"]}
    api.apply(*(queue(name, deserved={GPU: 2}, access=access) for name in ("lender", "borrower")))
    # The first attempt needs 3 s after SIGTERM to save its work; the second finds it and ends.
    script = (
        "[ -e /work/saved ] && { cat /work/saved; exit; }; "
        "trap 'sleep 3; echo saved in the grace period > /work/saved; exit 143' TERM; "
        "echo up; sleep 999 & wait"
    )
    volume = {"volumes": [{"name": "work", "hostPath": {"path": str(server.folder)}}]}
    mount = [{"name": "work", "mountPath": "/work"}]
    victim = api.submit(job("victim", script, queue="borrower", gpu=4, pod=volume, volumeMounts=mount))
    api.prints(victim, "up")
    owner = api.submit(job("owner", queue="lender", gpu=2))
    api.reaches(owner, "Completed")
    assert api.reaches(victim, "Completed").items() >= {"retries": 0, "evictions": 1}.items()
    assert api.logs(victim) == "saved in the grace period\n"
    assert api.pods(owner)[0]["placedAt"] >= api.pods(victim)[0]["finishedAt"].replace("Z", ".0")
    assert api.get(f"jobs/{victim}/why/")["evictions"][0]["message"].startswith("reclaimed for job owner")


def test_following_goes_on_when_a_container_restarts_in_place(api):
    script = "if [ -e /v/ran ]; then echo second; else touch /v/ran; echo first; sleep 2; exit 1; fi; sleep 2"
    pod = {"restartPolicy": "OnFailure", "volumes": [{"name": "v", "emptyDir": {}}]}
    job_id = api.submit(job(script=script, pod=pod, volumeMounts=[{"name": "v", "mountPath": "/v"}]))
    assert api.logs(job_id, "follow=true") == "first\nsecond\n"
    first, *_, last = api.logs(job_id).splitlines()
    assert (first, last) == (
        "(a container of this pod restarted once, and what it wrote before may be missing)",
        "second",
    )


def test_a_log_that_the_kubelet_has_rotated_keeps_its_start_and_its_end(kube, api):
    # Twice what is kept, since the kubelet drops some lines if it rotates the file in the middle of them.
    filler = "yes $(printf %0999d 0) | head -n 24000; sleep 3; echo quiet"
    job_id = api.submit(
        job(script=f"trap 'echo last; exit' TERM; echo first; sleep 2; {filler}; sleep 999 & wait")
    )
    api.prints(job_id, "first")
    [pod] = kube.pods(job_id)
    eventually(lambda: not kube.read(f"{path_of(pod)}/log?limitBytes=5").startswith(b"first"))
    assert eventually(lambda: api.logs(job_id), lambda text: "quiet" in text[-200:]).startswith("first\n")
    api.cancel(job_id)
    eventually(lambda: not kube.pods())
    lines = eventually(
        lambda: api.logs(job_id), lambda text: "cannot be read" not in text[-200:]
    ).splitlines()
    assert (lines[0], lines[-1]) == ("first", "last")
    assert len(lines) > 10_000 and sum("bytes of this log were not kept" in each for each in lines) == 1


def test_maintenance_empties_a_node_on_time_through_a_restart(api, kube, server):
    stubborn = {"terminationGracePeriodSeconds": 3}
    api.reaches(key := api.submit(job("stubborn", "trap '' TERM; sleep 999", pod=stubborn)), "Running")
    api.apply(window := reservation("firmware", 23 / 3600, 27 / 3600))
    start, end = (datetime.fromisoformat(window["spec"][each]) for each in ("start", "end"))
    server.stop(signal.SIGKILL)
    api = server.start("--kubeconfig", kube.config)
    eventually(lambda: not kube.pods(), seconds=60)
    assert datetime.now(UTC) < start
    found = eventually(
        lambda: api.pods(key), lambda pods: pods[-1]["phase"] == "Running" and len(pods) == 2, seconds=60
    )
    assert datetime.fromisoformat(found[-1]["placedAt"]) >= end
    assert (api.job(key)["retries"], api.get(f"jobs/{key}/why/")["evictions"][0]["cause"]) == (
        0,
        "Maintenance",
    )
