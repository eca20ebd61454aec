"""What the framework plugins give each pod, so that no two pods train apart."""

import json
from datetime import UTC, datetime
from uuid import uuid4

import pytest

from batchyard.jobs.pods.manifest import Target, pod_manifest
from batchyard.jobs.state import JobState
from batchyard.manifests.field import Field
from batchyard.manifests.kinds import admit
from tests.support.manifests import job, node, task

TORCHRUN = "torchrun train.py"


def containers(plugin, *tasks, flags=()):
    spec = admit(Field(job(tasks=list(tasks), spec={"plugins": {plugin: list(flags)}})), ["Job"]).manifest[
        "spec"
    ]
    state = JobState(uuid4(), "job", "default", "default", 1, spec, 0, datetime.now(UTC))
    return {
        f"{each['name']}-{index}": pod_manifest(Target("it", False), state, each["name"], index, 1, "n1")[
            "spec"
        ]["containers"][0]
        for each in tasks
        for index in range(each["replicas"])
    }


def variables(plugin, *tasks, **options):
    return {
        pod: {each["name"]: each.get("value") for each in container.get("env", ())}
        for pod, container in containers(plugin, *tasks, **options).items()
    }


@pytest.mark.parametrize(
    ("tasks", "ranks"),
    [
        (
            [task(replicas=2), task(name="master"), task(TORCHRUN, "eval")],
            ["master-0", "worker-0", "worker-1"],
        ),
        ([task(name="board"), task(replicas=2)], ["worker-0", "worker-1"]),
        ([task(name="trainer", replicas=2)], ["trainer-0", "trainer-1"]),
        ([task(name="a"), task(name="b")], ["a-0", "b-0"]),
        ([task(name="board"), task(TORCHRUN, "trainer", 2)], ["trainer-0", "trainer-1"]),
        ([task(TORCHRUN, "trainer"), task(name="master")], ["master-0", "trainer-0"]),
    ],
)
def test_torchrun_is_told_the_nodes_and_each_pods_rank(tasks, ranks):
    for pod, given in variables("pytorch", *tasks, flags=["--port=29500"]).items():
        own = {name: value for name, value in given.items() if name.startswith("PET_")}
        if pod not in ranks:
            assert (own, "RANK" in given) == ({}, False)
            continue
        assert own == {
            "PET_MASTER_ADDR": f"job-{ranks[0]}.job",
            "PET_MASTER_PORT": "29500",
            "PET_NNODES": str(len(ranks)),
            "PET_NODE_RANK": str(ranks.index(pod)),
        }
        assert [given[name] for name in ("MASTER_ADDR", "MASTER_PORT", "WORLD_SIZE", "RANK")] == list(
            own.values()
        )


def test_torchrun_starts_a_process_for_each_gpu_unless_the_user_says_otherwise():
    own = [{"name": "PET_NPROC_PER_NODE", "value": "2"}, {"name": "PET_NNODES", "value": "1:4"}]
    amd = {"limits": {"amd.com/gpu": "4"}}
    given = variables("pytorch", task(name="master", gpu=8), task(gpu=8, env=own), task(TORCHRUN, "x"))
    assert (given["master-0"]["PET_NPROC_PER_NODE"], given["master-0"]["PET_NNODES"]) == ("8", "2")
    assert (given["worker-0"]["PET_NPROC_PER_NODE"], given["worker-0"]["PET_NNODES"]) == ("2", "1:4")
    assert variables("pytorch", task(resources=amd))["worker-0"]["PET_NPROC_PER_NODE"] == "4"


@pytest.mark.parametrize(
    ("flags", "rank", "endpoint"),
    [
        ("--standalone", None, None),
        ("--nnodes=1", None, None),
        ("--nnodes 16", "1", None),
        ("--standalone prepare.py; torchrun", "1", None),
        ("--nnodes=1:2 --rdzv-backend=c10d", "1", "job-worker-0.job:23456"),
    ],
)
def test_the_variables_suit_the_users_own_torchrun_flags(flags, rank, endpoint):
    given = variables("pytorch", task(f"torchrun {flags} train.py", replicas=2))["worker-1"]
    assert (given.get("PET_NODE_RANK"), given.get("PET_RDZV_ENDPOINT")) == (rank, endpoint)


@pytest.mark.parametrize(
    ("plugin", "tasks", "warning"),
    [
        ("pytorch", [task("torchrun --standalone x.py", replicas=2)], "each of its pods trains alone"),
        ("pytorch", [task(replicas=2), task(name="board")], "gives task board no rank"),
        ("pytorch", [task(env=[{"name": "RANK", "value": "0"}])], "replaces the RANK that task worker sets"),
        ("mpi", [task(name="master", replicas=2), task()], "each of the 2 pods of task master"),
    ],
)
def test_a_job_whose_pods_will_not_all_meet_is_told_so(api, plugin, tasks, warning):
    said = api.ok("POST", "jobs/", job(tasks=tasks, spec={"plugins": {plugin: []}}), 201)["warnings"]
    assert warning in "\n".join(said)


def test_tensorflow_takes_tasks_of_other_names_for_its_workers():
    given = variables("tensorflow", task(name="a"), task(name="b", replicas=2))
    assert json.loads(given["b-1"]["TF_CONFIG"]) == {
        "cluster": {"worker": ["job-a-0.job:2222", "job-b-0.job:2222", "job-b-1.job:2222"]},
        "task": {"type": "worker", "index": 2},
    }


def test_mpi_takes_a_task_of_another_name_for_its_hosts():
    given = variables("mpi", task(name="master"), task(name="node", replicas=2))
    assert given["master-0"]["MPI_HOST"] == "job-node-0.job,job-node-1.job"


def test_every_ray_pod_joins_the_first_head():
    tasks = [task(name="head", replicas=2, command=None), task(name="gpu", command=None), task(name="driver")]
    commands = {pod: each["command"][2] for pod, each in containers("ray", *tasks).items()}
    assert "--head" in commands.pop("head-0")
    joins = "ray start --block --address=job-head-0.job:6379"
    assert commands == {"head-1": joins, "gpu-0": joins, "driver-0": "true"}
    assert variables("ray", *tasks)["driver-0"]["RAY_ADDRESS"] == "job-head-0.job:6379"


@pytest.mark.torch
def test_a_bare_torchrun_is_one_training_over_all_pods_and_gpus(api, control, tmp_path, pytestconfig):
    (tmp_path / "train.py").write_text(
        "import torch, torch.distributed as dist\n"
        "dist.init_process_group('gloo')\n"
        "dist.all_reduce(total := torch.tensor([dist.get_rank() + 1]))\n"
        "print(f'rank {dist.get_rank()} of {dist.get_world_size()}: {total.item()}\\n', end='')\n"
        "dist.destroy_process_group()\n"
    )
    control.on_local_nodes(node("n1", gpu=4))
    command = [pytestconfig.getoption("--torchrun"), str(tmp_path / "train.py")]
    pair = [task(name="trainer", replicas=2, command=command)]
    uneven = [task(name="master", gpu=1, command=command), task(gpu=2, command=command)]
    for tasks, expected in [
        (pair, ["[trainer-0] rank 0 of 2: 3", "[trainer-1] rank 1 of 2: 3"]),
        (uneven, ["[master-0] rank 0 of 3: 6", "[worker-0] rank 1 of 3: 6", "[worker-0] rank 2 of 3: 6"]),
    ]:
        job_id = api.submit(job(tasks=tasks, spec={"plugins": {"pytorch": []}}))
        api.reaches(job_id, "Completed", seconds=180)
        assert sorted(line for line in api.logs(job_id).splitlines() if "] rank " in line) == expected
