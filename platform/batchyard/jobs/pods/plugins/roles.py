"""Which tasks take part in a framework's run. Where none has a role's name, the others stand in for it.

Otherwise each of their pods would run the program alone, and the job would still complete.
"""

import re
from collections.abc import Sequence

from batchyard.cluster.interface import Object
from batchyard.jobs.pods.plugins.base import Flags
from batchyard.jobs.spec import (
    TaskSpec,
)

_TORCHRUN = re.compile(r"\btorchrun\b|\btorch\.distributed\.(?:run|launch)\b")
_ONE_NODE = re.compile(r"--standalone(?![\w-])|--nnodes[= ]+1(:1)?(?![\w:])")
TENSORFLOW_ROLES = ("ps", "worker", "chief", "evaluator")


def command_line(container: Object) -> str:
    return " ".join([*container.get("command", ()), *container.get("args", ())])


def names_of(tasks: Sequence[TaskSpec]) -> list[str]:
    return [task["name"] for task in tasks if task["replicas"]]


def workers(tasks: Sequence[TaskSpec], worker: str, *other_roles: str) -> list[str]:
    if any(task["name"] == worker for task in tasks):
        return [worker]
    return [name for name in names_of(tasks) if name not in other_roles]


def pytorch_ranks(tasks: Sequence[TaskSpec], flags: Flags) -> list[str]:
    """The tasks whose pods are ranks, in order."""
    names = names_of(tasks)
    master, worker = ([flags[role]] if flags[role] in names else [] for role in ("master", "worker"))
    others = [] if master and worker else [task["name"] for task in tasks if _runs_torchrun(task)]
    return list(dict.fromkeys(master + worker + others)) or names


def tensorflow_roles(tasks: Sequence[TaskSpec], flags: Flags) -> dict[str, list[str]]:
    names = names_of(tasks)
    roles = {role: [flags[role]] for role in TENSORFLOW_ROLES if flags[role] in names}
    if "worker" not in roles and "chief" not in roles:
        roles["worker"] = workers(tasks, flags["worker"], flags["ps"], flags["evaluator"])
    return roles


def asks_for_one_node(container: Object) -> bool:
    """Whether its own torchrun flags or variables say so."""
    own = {each["name"]: each.get("value") for each in container.get("env", ())}
    if own.get("PET_STANDALONE") == "1" or own.get("PET_NNODES") in ("1", "1:1"):
        return True
    calls = _TORCHRUN.split(command_line(container))[1:]
    return bool(calls) and all(map(_ONE_NODE.search, calls))


def _runs_torchrun(task: TaskSpec) -> bool:
    containers = task["template"]["spec"]["containers"]
    return bool(task["replicas"]) and any(_TORCHRUN.search(command_line(each)) for each in containers)
