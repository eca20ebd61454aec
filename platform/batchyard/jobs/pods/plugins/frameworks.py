"""pytorch, tensorflow, mpi and ray: what each framework needs for its processes to meet."""

import json
from collections.abc import Iterator

from batchyard.cluster.interface import Object
from batchyard.jobs.pods.plugins import roles
from batchyard.jobs.pods.plugins.base import Flags, JobPlugin, PodDraft, Site, add_port, set_defaults
from batchyard.jobs.pods.plugins.network import selector
from batchyard.jobs.spec import (
    TaskSpec,
)
from batchyard_scheduler.model.devices import mig_gpus
from batchyard_scheduler.model.pod_size import pod_request
from batchyard_scheduler.model.quantity import ONE_GPU, is_gpu

_RAY_PORTS = {"gcs": "port", "dashboard": "dashboardPort", "client-server": "clientPort"}
# The address, the port and the time are arguments, so that nothing of a manifest is read as shell.
_AWAIT_MASTER = (
    'end=$(($(date +%s) + $3)); until nc -z -w 2 "$1" "$2"; do '
    '[ "$(date +%s)" -lt "$end" ] || { echo "$1:$2 did not answer within $3 s"; exit 1; }; sleep 2; done'
)


def _pytorch(pod: PodDraft, flags: Flags) -> None:
    site = pod.site
    if not (ranks := roles.pytorch_ranks(site.job.spec["tasks"], flags)):
        return
    address, port = site.address(ranks[0], 0), site.port(flags["port"], ranks[0])
    size = str(sum(map(site.replicas, ranks)))
    pod.set_variables({"MASTER_ADDR": address, "MASTER_PORT": port, "WORLD_SIZE": size})
    add_port(pod.containers(), "pytorchjob-port", flags["port"])
    if pod.task not in ranks:
        return
    pod.set_variables({"RANK": (rank := str(pod.position_in(ranks)))})
    nodes = {"PET_MASTER_ADDR": address, "PET_MASTER_PORT": port, "PET_NNODES": size, "PET_NODE_RANK": rank}
    for container in pod.containers():
        set_defaults(container, _torchrun_variables(container, nodes))
    is_masters = pod.task == flags["master"] or rank == "0"
    if flags["wait-master-enabled"] and not is_masters and not site.is_local:
        command = ["sh", "-c", _AWAIT_MASTER, "wait", address, port, str(flags["wait-master-timeout"])]
        waiter = {"name": "wait-for-master", "image": flags["wait-master-image"], "command": command}
        pod.spec.setdefault("initContainers", []).append(waiter)


def _torchrun_variables(container: Object, nodes: dict[str, str]) -> dict[str, str]:
    """torchrun reads each flag's default from PET_<FLAG>, and ignores RANK and WORLD_SIZE."""
    # `--standalone` would still wait for PET_NNODES nodes, and `--nnodes=1` would keep its PET_NODE_RANK.
    variables = {} if roles.asks_for_one_node(container) else dict(nodes)
    if variables and "c10d" in roles.command_line(container):  # that rendezvous ignores the master's address
        variables["PET_RDZV_ENDPOINT"] = f"{nodes['PET_MASTER_ADDR']}:{nodes['PET_MASTER_PORT']}"
    request = pod_request({"containers": [container]})
    if gpus := sum(amount for name, amount in request.items() if is_gpu(name) and not mig_gpus(request)):
        variables["PET_NPROC_PER_NODE"] = str(-(-gpus // ONE_GPU))
    return variables


def _pytorch_warnings(tasks: list[TaskSpec], flags: Flags) -> Iterator[str]:
    ranks = roles.pytorch_ranks(tasks, flags)
    size = sum(task["replicas"] for task in tasks if task["name"] in ranks)
    for task in (each for each in tasks if each["replicas"]):
        name, containers = task["name"], task["template"]["spec"]["containers"]
        own = {variable["name"] for each in containers for variable in each.get("env", ())}
        if name not in ranks:
            if not {flags["master"], flags["worker"]} <= set(ranks):
                yield f"gives task {name} no rank; if it trains, name it with --master or --worker"
        elif size > 1 and any(map(roles.asks_for_one_node, containers)):
            yield f"task {name} asks torchrun for one node, so each of its pods trains alone"
        elif replaced := sorted(own & {"MASTER_ADDR", "MASTER_PORT", "WORLD_SIZE", "RANK"}):
            yield f"replaces the {' and '.join(replaced)} that task {name} sets"


def _tensorflow(pod: PodDraft, flags: Flags) -> None:
    site = pod.site
    if len(site.tasks()) == 1 and site.replicas(pod.task) == 1:
        return
    tasks_of = roles.tensorflow_roles(site.job.spec["tasks"], flags)
    addresses = {
        role: [
            f"{site.address(task, index)}:{site.port(flags['port'], task, index)}"
            for task in tasks
            for index in range(site.replicas(task))
        ]
        for role, tasks in tasks_of.items()
    }
    role = next((each for each, tasks in tasks_of.items() if pod.task in tasks), None)
    config = {
        "cluster": {role: each for role, each in addresses.items() if each},
        "task": {"type": role or pod.task, "index": pod.position_in(tasks_of[role] if role else [pod.task])},
    }
    pod.set_variables({"TF_CONFIG": json.dumps(config, separators=(",", ":"))})


def _mpi(pod: PodDraft, flags: Flags) -> None:
    add_port(pod.containers(with_init=True), "mpijob-port", flags["port"])
    if pod.task == flags["master"]:
        tasks = roles.workers(pod.site.job.spec["tasks"], flags["worker"], flags["master"])
        hosts = [address for task in tasks for address in pod.site.addresses(task)]
        pod.set_variables({"MPI_HOST": ",".join(hosts)}, with_init=True)


def _mpi_warnings(tasks: list[TaskSpec], flags: Flags) -> Iterator[str]:
    for task in tasks:
        if task["name"] == flags["master"] and task["replicas"] > 1:
            yield f"each of the {task['replicas']} pods of task {task['name']} launches a run of its own"


def _ray(pod: PodDraft, flags: Flags) -> None:
    site, head = pod.site, flags["head"]
    gcs, dashboard, client = (site.port(flags[key], head) for key in _RAY_PORTS.values())
    address, node = f"{site.address(head, 0)}:{gcs}", _ray_container(pod, flags)
    for container in pod.containers():
        if container is node and (pod.task, pod.replica) == (head, 0):
            host = "127.0.0.1" if site.is_local else "0.0.0.0"
            ports = f"--port={gcs} --dashboard-port={dashboard} --ray-client-server-port={client}"
            container["command"] = ["sh", "-c", f"ray start --head --block --dashboard-host={host} {ports}"]
            for name, key in _RAY_PORTS.items():
                add_port([container], name, flags[key])
        elif container is node:
            container["command"] = ["sh", "-c", f"ray start --block --address={address}"]
        elif "ray start" not in roles.command_line(container):
            set_defaults(container, {"RAY_ADDRESS": address})  # or `ray.init()` starts a cluster of its own


def _ray_container(pod: PodDraft, flags: Flags) -> Object | None:
    """The one that the flags name, or else the first, if it has no command of its own."""
    is_head, containers = pod.task == flags["head"], pod.containers()
    if not is_head and pod.task not in roles.workers(
        pod.site.job.spec["tasks"], flags["worker"], flags["head"]
    ):
        return None
    name = flags["headContainer" if is_head else "workerContainer"]
    fallback = None if roles.command_line(containers[0]) else containers[0]
    return next((each for each in containers if each["name"] == name), fallback)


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
    warnings=_pytorch_warnings,
)
TENSORFLOW = JobPlugin(
    {role: role for role in roles.TENSORFLOW_ROLES} | {"port": 2222}, _tensorflow, implies=("svc",)
)
MPI = JobPlugin(
    {"master": "master", "worker": "worker", "port": 22},
    _mpi,
    implies=("svc", "ssh"),
    needs_task="master",
    warnings=_mpi_warnings,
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
