"""What users do during a run: gangs, preemptions and flows, each sent until it is accepted."""

import json
import math
from itertools import count, cycle

import urllib3

from tests.faults.kubelet import FIRST_ATTEMPT, GANG, SECONDS
from tests.faults.patience import PATIENCE, wait_until
from tests.faults.records import Outcome
from tests.support import devices, manifests
from tests.support.manifests import GPU

_RESTARTS = [{"events": ["PodFailed", "PodEvicted"], "action": "RestartJob", "maxRetry": 100}]
_DIAMOND = {"a": [], "b": ["a"], "c": ["a"], "d": ["b", "c"]}
_NARROW_GPUS = 4
_EXPIRIES = cycle([{}, {"ttlSecondsAfterFinished": 0}])


class Refused(Exception):
    pass


class Client:
    def __init__(self, address, token):
        self._url, self._token = f"http://{address}/api/v1/", token

    def try_once(self, method, path, body=None, key=None):
        """None if the server could not say."""
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": "application/json"}
        headers |= {"Idempotency-Key": key} if key else {}
        try:
            with urllib3.PoolManager(retries=False, timeout=PATIENCE) as pool:
                reply = pool.request(
                    method, self._url + path, body=body and json.dumps(body), headers=headers
                )
        except urllib3.exceptions.HTTPError:
            return None
        if reply.status >= 500:
            return None
        if reply.status >= 300:
            raise Refused(f"{method} {path} was refused: {reply.data}")
        return reply.json()

    def call(self, method, path, body=None, key=None):
        return wait_until(f"{method} {path} is answered", lambda: self.try_once(method, path, body, key), 0.2)

    def every(self, collection):
        page = self.call("GET", f"{collection}/?limit=1000")
        found = page["results"]
        while page["next"]:
            page = self.call("GET", page["next"].removeprefix(self._url))
            found += page["results"]
        return found


def gang(pods=2, gpus=1, seconds=0.3, queue="default", first_attempt=None, has_claim=False, **more):
    """A job's spec. Every other one leaves its finished pods to be removed after their logs are stored."""
    task = manifests.task(replicas=pods, gpu=gpus, pod=devices.using("nic") if has_claim else None)
    plan = {GANG: str(pods), SECONDS: str(seconds)} | (
        {FIRST_ATTEMPT: first_attempt} if first_attempt else {}
    )
    task["template"]["metadata"] = {"annotations": plan}
    return {"queue": queue, "tasks": [task], "policies": _RESTARTS} | next(_EXPIRIES) | more


class Load:
    def __init__(self, client, kubelet, objects, gpus):
        self.jobs, self.flows, self.steps = {}, {}, {}
        self._client, self._kubelet, self._objects = client, kubelet, objects
        self._numbers = count()
        lab, team = gpus * 7 // 8, gpus * 3 // 4
        self.ceilings = {("vision", "speech"): lab, ("vision",): team, ("narrow",): _NARROW_GPUS}
        share = {"parent": "lab", "deserved": {GPU: lab // 3}}
        queues = [
            manifests.queue("lab", capability={GPU: lab}, access={"namespaces": ["default"]}),
            manifests.queue("vision", capability={GPU: team}, **share),
            manifests.queue("speech", **share),
            manifests.queue("narrow", capability={GPU: _NARROW_GPUS}, deserved={GPU: _NARROW_GPUS}),
            manifests.queue("roaming", access={"namespaces": ["*"]}),
        ]
        client.call("POST", "apply/", [manifests.priority_class("urgent", 100), *queues])

    @property
    def size(self):
        return len(self.jobs) + len(self.steps)

    def submit(self, spec, namespace=None, at_first_try=False):
        """Gives its name."""
        name = f"job-{next(self._numbers)}"
        request = "POST", "jobs/", manifests.manifest("Job", name, spec, namespace), name
        answer = self._client.try_once(*request) if at_first_try else self._client.call(*request)
        assert answer, "a submission failed, though the web server and the database were up"
        self.jobs[name] = answer["id"]
        return name

    def submit_something(self, random):
        if random.random() < 0.06:
            self._submit_flow(random)
            return
        if random.random() < 0.25:
            self._create_object(random)
            return
        extras = [
            (0.04, {"first_attempt": "fails"}),
            (0.06, {"priorityClassName": "urgent"}),
            (0.06, {"plugins": {"svc": []}}),
            (0.3, {"policies": []}),
            (0.54, {}),
        ]
        weights, choices = zip(*extras, strict=True)
        self.submit(_any_gang(random, **random.choices(choices, weights)[0]))

    def preempt(self):
        """One job fills a queue, and would never end if the next did not take its place."""
        victim = self.submit(gang(gpus=_NARROW_GPUS // 2, queue="narrow", first_attempt="lingers"))
        wait_until(f"{victim} starts", lambda: self._kubelet.runs_of(victim))
        self.submit(gang(gpus=_NARROW_GPUS // 2, queue="narrow", priorityClassName="urgent"))
        wait_until(
            f"{victim} is preempted and runs again",
            lambda: any(run.outcome == Outcome.SUCCEEDED for run in self._kubelet.runs_of(victim)),
        )

    def _create_object(self, random):
        name = f"job-{next(self._numbers)}"
        if random.random() < 0.15:
            self._objects.create_and_delete(manifests.manifest("Job", name, gang(seconds=math.inf)))
        else:
            self._objects.create(manifests.manifest("Job", name, _any_gang(random)))
            self.jobs[name] = None

    def _submit_flow(self, random):
        name = f"flow-{next(self._numbers)}"
        steps = [manifests.step(step, *after, job=_any_gang(random)) for step, after in _DIAMOND.items()]
        manifest = manifests.flow(*steps, name=name)
        if random.random() < 0.25:
            self._objects.create(manifest)
            self.flows[name] = None
        else:
            self.flows[name] = self._client.call("POST", "flows/", manifest, name)["id"]
        self.steps |= {
            f"{name}-{step}": [f"{name}-{each}" for each in after] for step, after in _DIAMOND.items()
        }


def _any_gang(random, **more):
    pods, gpus = random.choice([(1, 1), (1, 4), (2, 1), (2, 2), (2, 2), (3, 2), (4, 1), (1, 0.25), (3, 0.5)])
    more["has_claim"] = random.random() < 0.15
    return gang(pods, gpus, random.choice([0.2, 0.6, 1.5]), random.choice(["vision", "speech"]), **more)
