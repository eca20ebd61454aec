"""Logs through a real API server, with a proxy that answers for the kubelet."""

import asyncio

import pytest
from aiohttp import web

from batchyard.controller.binder import running_logs
from tests.support.api import chunks_of
from tests.support.kube import path_of, refusal
from tests.support.manifests import job, node
from tests.support.waiting import eventually

pytestmark = pytest.mark.apiserver

WHOLE = "one\ntwo\nthree\n"
RECLAIMED = "unable to retrieve container logs for containerd://0123"


class Cut(str):
    """The connection breaks after this text."""


class Kubelet:
    """Gives each pod's answers in turn, and the last for ever. A number is a status."""

    def __init__(self):
        self.answers = {}

    async def __call__(self, request, body, forward):
        if not request.path.endswith("/log"):
            return None
        if (real := await forward()).status == 404:
            return real
        answers = next(each for name, each in self.answers.items() if f"/pods/{name}-" in request.path)
        answer = answers.pop(0) if len(answers) > 1 else answers[0]
        if isinstance(answer, int):
            return refusal(answer, "the node does not answer")
        response = web.StreamResponse()
        await response.prepare(request)
        await response.write(answer.encode())
        if isinstance(answer, Cut):
            await asyncio.sleep(0.1)
            request.transport.abort()
        return response


@pytest.fixture
def kubelet(kube, proxy, control, monkeypatch):
    monkeypatch.setattr(running_logs, "FIRST_SECONDS", 3600)  # or it would take some of the answers
    kube.add_nodes(node("n1"))
    proxy.rule = Kubelet()
    control.on_cluster(proxy.config)
    return proxy.rule


def start(kube, api, name, replicas=1, **fields):
    pods = kube.await_pods(job_id := api.submit(job(name, replicas=replicas, **fields)), replicas)
    kube.run(*pods)
    api.reaches(job_id, "Running")
    return job_id, pods


def finish(kube, *pods):
    kube.finish(*pods)
    eventually(lambda: not any(kube.call("GET", path_of(pod))["metadata"].get("finalizers") for pod in pods))


def remove(kube, *pods):
    kube.confirm_deletion(*pods)
    eventually(lambda: not kube.pods())


def test_a_stream_that_fails_at_first_is_read_again(kube, api, kubelet):
    faults = {"cut": Cut("one\n"), "empty": "", "short": "one\n", "refused": 500, "reclaimed": RECLAIMED}
    kubelet.answers = {name: [fault, WHOLE] for name, fault in faults.items()}
    jobs = {name: start(kube, api, name) for name in faults}
    finish(kube, *(pods := [pod for _, [pod] in jobs.values()]))
    remove(kube, *pods)
    assert {name: api.logs(job_id) for name, (job_id, _) in jobs.items()} == dict.fromkeys(faults, WHOLE)


def test_a_finished_pod_is_removed_once_its_log_is_stored_and_not_before(
    kube, api, kubelet, control, settings
):
    kubelet.answers = {name: [WHOLE] for name in ("kept", "told", "unstorable")} | {
        "silent": [""],
        "unread": [500],
    }
    jobs = {name: start(kube, api, name) for name in kubelet.answers}
    pods = {name: pod for name, (_, [pod]) in jobs.items()}

    def left():
        return {pod["metadata"]["labels"]["batchyard.io/job"] for pod in kube.pods()}

    settings.FINISHED_POD_SECONDS = 600
    finish(kube, pods.pop("kept"))
    control.idle()
    settings.FINISHED_POD_SECONDS = 0
    (obstacle := settings.STATE / "logs" / "default" / pods["unstorable"]["metadata"]["name"]).touch()
    kube.finish(*pods.values())
    eventually(lambda: not any(pod["metadata"].get("finalizers") for pod in kube.pods()))
    eventually(left, lambda names: names == {"kept", "unread", "unstorable"})
    assert (api.logs(jobs["told"][0]), api.logs(jobs["silent"][0])) == (WHOLE, "")

    kubelet.answers["unread"] = [WHOLE]
    obstacle.unlink()
    eventually(left, lambda names: names == {"kept"})
    for name in ("unread", "unstorable"):
        assert api.logs(jobs[name][0]) == WHOLE
    for job_id, _ in jobs.values():
        assert [(pod["phase"], pod["exitCode"], pod["fate"]) for pod in api.pods(job_id)] == [
            ("Succeeded", 0, "")
        ]


def test_a_broken_copy_never_hides_the_pods_log_and_says_what_it_lacks(kube, api, kubelet):
    kubelet.answers = {
        "cut": [Cut("one\ntw"), Cut("on")],
        "empty": [""],
        "watcher": ["one\nfailed to create fsnotify watcher: too many open files"],
        "lost": [500],
    }
    jobs = {name: start(kube, api, name) for name in kubelet.answers}
    finish(kube, *(pods := [pod for _, [pod] in jobs.values()]))
    kubelet.answers["empty"] = [WHOLE]
    assert api.logs(jobs["empty"][0]) == WHOLE
    remove(kube, *pods)
    logs = {name: api.logs(job_id) for name, (job_id, _) in jobs.items()}
    assert logs["cut"].startswith("one\ntw\n(the rest of this log may be missing: ")
    assert logs["watcher"].startswith("one\n(the rest of this log may be missing: failed to create")
    assert logs["lost"] == "(the pod has gone, and its log could not be kept)\n"
    assert api.logs(jobs["lost"][0], "follow=true") == logs["lost"]


def test_the_last_words_of_a_cancelled_pod_survive_a_broken_stream(kube, api, kubelet, control):
    kubelet.answers = {"job": [Cut("one\n"), WHOLE]}
    job_id, pods = start(kube, api, "job")
    api.cancel(job_id)
    kube.await_pods(job_id, 0)
    eventually(lambda: any("three" in each.read_text() for each in control.folder.glob("logs/*/*/*.log")))
    remove(kube, *pods)
    assert api.logs(job_id) == WHOLE


def test_a_running_jobs_log_shows_each_pod_that_it_can_and_marks_the_rest(kube, api, kubelet):
    kubelet.answers = {"job-worker-0": [500], "job-worker-1": [RECLAIMED], "job-worker-2": ["third run\n"]}
    job_id, pods = start(kube, api, "job", replicas=3, pod={"restartPolicy": "OnFailure"})
    [status] = kube.call("GET", path_of(pods[2]))["status"]["containerStatuses"]
    kube.set_status(pods[2], containerStatuses=[status | {"restartCount": 2}])
    eventually(lambda: any(pod["restarts"] for pod in api.pods(job_id)))
    assert api.logs(job_id).splitlines() == [
        "[worker-0] (this log cannot be read: the node does not answer)",
        f"[worker-1] (this log cannot be read: {RECLAIMED})",
        "[worker-2] (a container of this pod restarted 2 times, and what it wrote before may be missing)",
        "[worker-2] third run",
    ]


@pytest.mark.parametrize(
    ("answers", "expected"),
    [
        ([Cut("one\ntw"), WHOLE], WHOLE),
        ([Cut("zero\n"), WHOLE], f"zero\n(some of this log may be missing here)\n{WHOLE}"),
    ],
)
def test_following_goes_on_after_a_broken_stream(kube, api, kubelet, client, answers, expected):
    kubelet.answers = {"job": list(answers)}
    job_id, pods = start(kube, api, "job")
    headers = {"Authorization": f"Bearer {api.token}"}
    chunks = chunks_of(client.get(f"/api/v1/jobs/{job_id}/logs/?follow=true", headers=headers))
    text = next(filter(None, chunks))
    eventually(lambda: len(kubelet.answers["job"]) == 1)
    kube.finish(*pods)
    assert (text + b"".join(chunks)).decode() == expected
