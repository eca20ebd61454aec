"""Every kind of fault. Each returns only once it has struck something, and mends what it broke."""

import signal
import time
from collections.abc import Callable
from functools import partial
from itertools import count
from typing import NamedTuple

from tests.faults.children import kill, send
from tests.faults.kube import NODES, PODS
from tests.faults.load import gang
from tests.faults.patience import wait_until

_namespaces = (f"tight-{number}" for number in count())


class Kind(NamedTuple):
    name: str
    lane: str  # the faults of one lane come one after another, and those of different lanes overlap
    weight: float
    strike: Callable  # takes the rig and a random generator; may give the seconds that a failover took


def unseat_leader(rig, random, number, step=None):
    processes = rig.processes
    processes.standbys()
    leader, refused = processes.leader(), rig.proxy.refused_reads
    if step:
        leader, at = processes.trap(step, number)
    else:
        at = time.time()
        send(leader, number)
    try:
        processes.leader(other_than=leader)
        seconds = time.time() - at
        if number == signal.SIGSTOP:  # so that the pods it has in mind have come and gone
            time.sleep(random.uniform(0.3, 0.6) * rig.lease_seconds)
    finally:
        send(leader, signal.SIGCONT)
    if number == signal.SIGTERM:
        wait_until("the scheduler has drained", lambda: leader.poll() is not None)
        assert leader.returncode == 0, f"a scheduler answered SIGTERM with the status {leader.returncode}"
    # A successor that the cluster refused to answer says nothing about how fast a failover is.
    return seconds if rig.proxy.refused_reads == refused else None


def kill_standby(rig, random):
    kill(random.choice(rig.processes.standbys()))


def kill_worker(rig, random, step=None):
    if step:
        rig.processes.trap(step, signal.SIGKILL)
    else:
        kill(rig.processes.one("worker"))


def kill_web(rig, random, step=None):
    with rig.front_door:
        if step:
            rig.processes.trap(step, signal.SIGKILL)
        else:
            kill(rig.processes.one("web"))
        rig.client.call("GET", "status/")


def restart_postgres(rig, random, crash=True, with_leader=False):
    with rig.front_door:
        leader = rig.processes.leader()
        rig.postgres.stop(crash)
        if with_leader:
            kill(leader)
        time.sleep(random.uniform(0, 2))
        rig.postgres.start()


def restart_api_server(rig, random):
    rig.control_plane.stop()
    try:
        _submit_at_first_try(rig)
    finally:
        rig.control_plane.start()


def flush_redis(rig, random):
    rig.redis.flush()


def take_redis_away(rig, random, freeze=False):
    (rig.redis.freeze if freeze else rig.redis.stop)()
    try:
        time.sleep(random.uniform(0.5, 3))
        _submit_at_first_try(rig)
    finally:
        (rig.redis.thaw if freeze else rig.redis.start)()


def break_watches(rig, random, too_old):
    seconds = random.uniform(0.3, 1.5)

    def has_missed_news():
        rig.processes.leader()  # there is no news while nothing is scheduled
        return rig.proxy.break_watches(too_old, seconds)

    wait_until("a watch misses news", has_missed_news, pause=1)


def refuse_requests(rig, random, status):
    requests = random.randint(2, 4 if status == 429 else 20)  # each 429 asks for a pause of a second
    rig.proxy.refusals = [status, *(random.choice([status, None]) for _ in range(requests))]
    wait_until("requests are refused", lambda: not rig.proxy.refusals)


def lose_answers(rig, random):
    """With the default lease, the longest silence outlasts the binder's own limit for a request."""
    silences = random.choices([0, 1, 3.5 * rig.lease_seconds], [3, 3, 1], k=random.randint(1, 4))
    rig.proxy.lost_answers = silences
    wait_until("pods are created", lambda: not rig.proxy.lost_answers)


def refuse_third_pod(rig, random):
    namespace = next(_namespaces)
    quotas, hard = f"/api/v1/namespaces/{namespace}/resourcequotas", {"hard": {"pods": "2"}}
    rig.kube.do("POST", "/api/v1/namespaces", {"metadata": {"name": namespace}})
    rig.kube.do("POST", quotas, {"metadata": {"name": "two"}, "spec": hard})
    rig.kube.do("PATCH", f"{quotas}/two/status", {"status": hard | {"used": {"pods": "0"}}})
    job = rig.load.submit(gang(pods=3, queue="roaming"), namespace)
    wait_until(f"the quota refuses a pod of {job}", lambda: namespace in rig.proxy.over_quota)
    pods = f"/api/v1/namespaces/{namespace}/pods"
    wait_until(f"{job} is taken back", lambda: rig.kube.do("GET", pods)["items"] == [], pause=0.5)
    rig.kube.do("DELETE", f"{quotas}/two")


def remove_node(rig, random):
    draw = random.random()
    busy = wait_until("a node runs pods", rig.kubelet.busy_nodes)
    rig.kubelet.remove_node(busy[int(draw * len(busy))])
    time.sleep(random.uniform(0, 1))
    rig.kubelet.add_node()


def drain_node(rig, random):
    """The pods count as stopped, so no retry may be charged for them."""
    name = random.choice(wait_until("a node runs pods", rig.kubelet.busy_nodes))
    rig.kube.do("PATCH", f"{NODES}/{name}", {"spec": {"unschedulable": True}})
    for pod in rig.kube.do("GET", f"{PODS}?fieldSelector=spec.nodeName%3D{name}")["items"]:
        ref = {key: pod["metadata"][key] for key in ("namespace", "name")}
        rig.kubelet.devices.drained[pod["metadata"]["uid"]] = time.monotonic()
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": ref}
        rig.kube.do("POST", "/api/v1/namespaces/{namespace}/pods/{name}/eviction".format_map(ref), eviction)
    time.sleep(random.uniform(0, 1))
    rig.kube.do("PATCH", f"{NODES}/{name}", {"spec": {"unschedulable": None}})


def _submit_at_first_try(rig):
    with rig.front_door:
        rig.load.submit(gang(), at_first_try=True)


def _at_step(verb, number, step, moment):
    return Kind(f"{verb} the leader {moment}", "core", 1, partial(unseat_leader, number=number, step=step))


_kill, _pause = partial(_at_step, "kill", signal.SIGKILL), partial(_at_step, "pause", signal.SIGSTOP)

# A fault in the core lane stops scheduling for about a lease, so those are few.
KINDS = (
    _kill(None, "at any moment")._replace(weight=3),
    _kill("decided", "once it has decided"),
    _kill("fenced", "just before it commits"),
    _kill("committed", "between commit and act"),
    _kill("created", "once it has created a pod"),
    _kill("evicted", "once it has evicted a pod"),
    _kill("released", "once it has released a pod"),
    _kill("admitted", "once it has admitted an object"),
    _pause(None, "at any moment")._replace(weight=2),
    _pause("written", "with jobs locked"),
    _pause("fenced", "with the lease locked"),
    _pause("committed", "between commit and act"),
    _pause("creating", "as it creates a pod"),
    _at_step("terminate", signal.SIGTERM, None, "at any moment")._replace(weight=3),
    Kind("kill a standby", "core", 3, kill_standby),
    Kind("crash PostgreSQL", "core", 3, restart_postgres),
    Kind("restart PostgreSQL", "core", 2, partial(restart_postgres, crash=False)),
    Kind("crash PostgreSQL and the leader", "core", 0.5, partial(restart_postgres, with_leader=True)),
    Kind("kill the API server", "core", 2, restart_api_server),
    Kind("kill the worker at any moment", "worker", 5, kill_worker),
    Kind("kill the worker as it starts a step", "worker", 5, partial(kill_worker, step="launched")),
    Kind("kill the web server at any moment", "web", 3, kill_web),
    Kind("kill the web server between commit and answer", "web", 4, partial(kill_web, step="submitted")),
    Kind("flush Redis", "broker", 14, flush_redis),
    Kind("kill Redis", "broker", 4, take_redis_away),
    Kind("freeze Redis", "broker", 4, partial(take_redis_away, freeze=True)),
    Kind("cut the watches", "watch", 15, partial(break_watches, too_old=False)),
    Kind("end watches as too old", "watch", 15, partial(break_watches, too_old=True)),
    Kind("answer 429", "refusal", 12, partial(refuse_requests, status=429)),
    Kind("answer 500", "refusal", 16, partial(refuse_requests, status=500)),
    Kind("time out a create that succeeds", "create", 20, lose_answers),
    Kind("refuse a gang's third pod by quota", "quota", 9, refuse_third_pod),
    Kind("drain a node", "node", 8, drain_node),
    Kind("remove a node", "node", 16, remove_node),
)
