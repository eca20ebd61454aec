"""pytorch, tensorflow, mpi and ray: what each framework needs for its processes to meet."""

import json

from batchyard.cluster.interface import Object
from batchyard.jobs.plugins.base import Flags, JobPlugin, PodDraft, Site, add_port
from batchyard.jobs.plugins.network import selector

_TENSORFLOW_ROLES = ("ps", "worker", "chief", "evaluator")
_RAY_PORTS = {"gcs": "port", "dashboard": "dashboardPort", "client-server": "clientPort"}
# The address, the port and the time are arguments, so that nothing of a manifest is read as shell.
_AWAIT_MASTER = (
    'end=$(($(date +%s) + $3)); until nc -z -w 2 "$1" "$2"; do '
    '[ "$(date +%s)" -lt "$end" ] || { echo "$1:$2 did not answer within $3 s"; exit 1; }; sleep 2; done'
)


def _pytorch(pod: PodDraft, flags: Flags) -> None:
    site, master, worker = pod.site, flags["master"], flags["worker"]
    if not site.replicas(master):
        return
    address, port = site.address(master, 0), site.port(flags["port"], master)
    size = site.replicas(master) + site.replicas(worker)
    pod.set_variables({"MASTER_ADDR": address, "MASTER_PORT": port, "WORLD_SIZE": str(size)})
    if pod.task in (master, worker):
        pod.set_variables({"RANK": str(pod.replica + (0 if pod.task == master else site.replicas(master)))})
    add_port(pod.containers(), "pytorchjob-port", flags["port"])
    if pod.task == worker and flags["wait-master-enabled"] and not site.is_local:
        command = ["sh", "-c", _AWAIT_MASTER, "wait", address, port, str(flags["wait-master-timeout"])]
        waiter = {"name": "wait-for-master", "image": flags["wait-master-image"], "command": command}
        pod.spec.setdefault("initContainers", []).append(waiter)


def _tensorflow(pod: PodDraft, flags: Flags) -> None:
    site = pod.site
    if len(site.tasks()) == 1 and site.replicas(pod.task) == 1:
        return
    cluster = {
        role: [
            f"{site.address(flags[role], index)}:{site.port(flags['port'], flags[role], index)}"
            for index in range(site.replicas(flags[role]))
        ]
        for role in _TENSORFLOW_ROLES
        if site.replicas(flags[role])
    }
    role = next((each for each in _TENSORFLOW_ROLES if flags[each] == pod.task), pod.task)
    config = {"cluster": cluster, "task": {"type": role, "index": pod.replica}}
    pod.set_variables({"TF_CONFIG": json.dumps(config, separators=(",", ":"))})


def _mpi(pod: PodDraft, flags: Flags) -> None:
    add_port(pod.containers(with_init=True), "mpijob-port", flags["port"])
    if pod.task == flags["master"]:
        pod.set_variables({"MPI_HOST": ",".join(pod.site.addresses(flags["worker"]))}, with_init=True)


def _ray(pod: PodDraft, flags: Flags) -> None:
    site, head = pod.site, flags["head"]
    gcs, dashboard, client = (site.port(flags[key], head) for key in _RAY_PORTS.values())
    for container in pod.containers():
        if (pod.task, container["name"]) == (head, flags["headContainer"]):
            host = "127.0.0.1" if site.is_local else "0.0.0.0"
            ports = f"--port={gcs} --dashboard-port={dashboard} --ray-client-server-port={client}"
            container["command"] = ["sh", "-c", f"ray start --head --block --dashboard-host={host} {ports}"]
            for name, key in _RAY_PORTS.items():
                add_port([container], name, flags[key])
        elif (pod.task, container["name"]) == (flags["worker"], flags["workerContainer"]):
            container["command"] = ["sh", "-c", f"ray start --block --address={site.address(head, 0)}:{gcs}"]


def _ray_objects(site: Site, flags: Flags) -> list[Object]:
    spec = {
        "selector": selector(site) | {"volcano.sh/task-spec": flags["head"]},
        "ports": [
            {"name": name, "port": flags[key], "targetPort": flags[key]} for name, key in _RAY_PORTS.items()
        ],
    }
    return [{"kind": "Service", "metadata": {"name": f"{site.job.name}-head-svc"}, "spec": spec}]


PYTORCH = JobPlugin(
    {
        "master": "master",
        "worker": "worker",
        "port": 23456,
        "wait-master-enabled": False,
        "wait-master-timeout": 300,
        "wait-master-image": "busybox:1.36.1",
    },
    _pytorch,
    implies=("svc",),
)
TENSORFLOW = JobPlugin(
    {role: role for role in _TENSORFLOW_ROLES} | {"port": 2222}, _tensorflow, implies=("svc",)
)
MPI = JobPlugin(
    {"master": "master", "worker": "worker", "port": 22}, _mpi, implies=("svc", "ssh"), needs_task="master"
)
RAY = JobPlugin(
    {
        "head": "head",
        "worker": "worker",
        "headContainer": "head",
        "workerContainer": "worker",
        "port": 6379,
        "dashboardPort": 8265,
        "clientPort": 10001,
    },
    _ray,
    _ray_objects,
    implies=("svc",),
    needs_task="head",
)
