from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from batchyard.cluster.interface import Object
from batchyard.cluster.labels import port_placeholder
from batchyard.cluster.pod_spec import all_containers
from batchyard.jobs.spec import TaskSpec
from batchyard.jobs.state import JobState

Flags = dict[str, Any]


@dataclass(frozen=True, slots=True)
class Site:
    """How a job's pods reach each other: by name in a cluster, or on this machine by loopback."""

    job: JobState
    is_local: bool

    def tasks(self) -> dict[str, TaskSpec]:
        return {task["name"]: task for task in self.job.spec["tasks"]}

    def replicas(self, task: str) -> int:
        return found["replicas"] if (found := self.tasks().get(task)) else 0

    def host(self, task: str, index: int) -> str:
        return str(
            self.job.task(task)["template"]["spec"].get("hostname") or f"{self.job.name}-{task}-{index}"
        )

    def address(self, task: str, index: int) -> str:
        subdomain = self.job.task(task)["template"]["spec"].get("subdomain") or self.job.name
        return "127.0.0.1" if self.is_local else f"{self.host(task, index)}.{subdomain}"

    def addresses(self, task: str) -> list[str]:
        """A task whose template fixes the host name has one."""
        count = self.replicas(task)
        count = min(count, 1) if count and self.job.task(task)["template"]["spec"].get("hostname") else count
        return [self.address(task, index) for index in range(count)]

    def port(self, number: int, task: str, index: int = 0) -> str:
        """Processes on one machine cannot share a port, so there each gets a free one."""
        return port_placeholder(f"{task}-{index}-{number}") if self.is_local else str(number)


class PodDraft(NamedTuple):
    """A pod that plugins may change in place."""

    site: Site
    task: str
    replica: int
    spec: Object
    annotations: dict[str, str]

    def containers(self, with_init: bool = False) -> list[Object]:
        return all_containers(self.spec) if with_init else list(self.spec["containers"])

    def position_in(self, tasks: Sequence[str]) -> int:
        """This pod's index among all the pods of these tasks, which include its own task."""
        return sum(map(self.site.replicas, tasks[: tasks.index(self.task)])) + self.replica

    def set_variables(self, variables: Mapping[str, str], with_init: bool = False) -> None:
        for container in self.containers(with_init):
            container.setdefault("env", []).extend(
                {"name": key, "value": each} for key, each in variables.items()
            )

    def mount(self, volume: Object, path: str, with_init: bool = True, **options: str) -> None:
        self.spec.setdefault("volumes", []).append(volume)
        for container in self.containers(with_init):
            mounts = container.setdefault("volumeMounts", [])
            if all(each["mountPath"] != path for each in mounts):
                mounts.append({"name": volume["name"], "mountPath": path, **options})


def set_defaults(container: Object, variables: Mapping[str, str]) -> None:
    """Sets the variables that the container does not set itself."""
    own = {each["name"] for each in container.setdefault("env", [])}
    container["env"] += ({"name": key, "value": each} for key, each in variables.items() if key not in own)


def add_port(containers: Iterable[Object], name: str, number: int) -> None:
    for container in containers:
        ports = container.setdefault("ports", [])
        if all(each["containerPort"] != number and each.get("name") != name for each in ports):
            ports.append({"name": name, "containerPort": number})


class JobPlugin(NamedTuple):
    defaults: Flags  # every flag; a default's type is the flag's
    change_pod: Callable[[PodDraft, Flags], None]
    objects: Callable[[Site, Flags], list[Object]] = lambda site, flags: []
    implies: tuple[str, ...] = ()
    needs_task: str = ""  # the flag that names a task which must exist
    warnings: Callable[[list[TaskSpec], Flags], Iterable[str]] = lambda tasks, flags: ()
