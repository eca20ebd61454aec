"""Stored queues and priority classes as the scheduler sees them."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Literal, NamedTuple

from batchyard.manifests.field import Field, nearest
from batchyard.manifests.kinds import Admitted
from batchyard.manifests.quantities import UNLIMITED_WORD
from batchyard.queues.history import History, QueuePeriod
from batchyard.queues.pools import preferred_nodes, required_nodes
from batchyard.queues.rules import ANY, SHARED_NAMESPACE, Rules
from batchyard.queues.spec import BudgetSpec, IdleGpus, PriorityClassManifest, QueueManifest, QueueSpec
from batchyard_scheduler.model.budget import Budget
from batchyard_scheduler.model.gpu_models import names_model
from batchyard_scheduler.model.queue import ROOT, Queue, QueueTree
from batchyard_scheduler.model.reservation import Reservation
from batchyard_scheduler.model.resources import UNLIMITED, parse_resources


class Rank(NamedTuple):
    priority: int = 0
    may_evict: bool = True


class Policy:
    def __init__(
        self,
        queues: Iterable[QueueManifest],
        priority_classes: Iterable[PriorityClassManifest] = (),
        past: Iterable[QueuePeriod] = (),
        reservations: Iterable[Reservation] = (),
    ) -> None:
        """Queues and reservations come oldest first."""
        self.reservations = tuple(reservations)
        specs = {each["metadata"]["name"]: each["spec"] for each in queues}
        self.tree = QueueTree(_queue(name, spec, "root" in specs) for name, spec in specs.items())
        self.history = History(past, specs.keys())
        self._classes = {each["metadata"]["name"]: each for each in priority_classes}
        self.default_class = next((name for name, each in self._classes.items() if each["globalDefault"]), "")
        self._rules: dict[str, Rules] = {}
        self.idle_limits: dict[str, IdleGpus] = {}  # of the queues that have any
        for queue in self.tree.top_down:
            limits = specs[queue.name].get("idleGpus", self.idle_limits.get(queue.parent))
            if limits and limits["warnAfter"]:
                self.idle_limits[queue.name] = limits
            self._rules[queue.name] = self.rules(queue.parent).with_access(
                specs[queue.name].get("access", {})
            )
        if admins := {name for name, rules in self._rules.items() if "adminAccess" in rules.allow}:
            self.tree = QueueTree(
                replace(each, allows_admin_access=each.name in admins) for each in self.tree.given
            )

    def rules(self, queue: str) -> Rules:
        return self._rules.get(queue) or Rules()

    def within(self, queue: str) -> list[str]:
        """The queue and all below it."""
        return [each.name for each in self.tree.top_down if self.tree.is_within(each.name, queue)]

    def namespace_for(self, queue: str) -> str:
        """Where a job of the queue runs if it names no namespace."""
        allowed = set(self.rules(queue).namespaces)
        return allowed.pop() if len(allowed) == 1 and ANY not in allowed else SHARED_NAMESPACE

    def value_of(self, class_name: str) -> int | None:
        return self._classes[class_name]["value"] if class_name in self._classes else None

    def rank_of(self, job: Admitted) -> Rank:
        return self.rank(
            job.origin["spec"]["priorityClassName"].holding(job.manifest["spec"].get("priorityClassName"))
        )

    def rank(self, class_name: Field) -> Rank:
        if (name := class_name.text()) and name not in self._classes:
            class_name.fail(f"there is no PriorityClass {name}{nearest(name, self._classes)}")
        chosen = self._classes.get(name or self.default_class)
        return Rank(chosen["value"], chosen["preemptionPolicy"] != "Never") if chosen else Rank()

    def check_queue_of(
        self, job: Admitted, must_be_open: bool = True, is_known: Callable[[str], bool] = bool
    ) -> None:
        name = job.manifest["spec"]["queue"]
        code, message = self.tree.refusal(name) or ("", "")
        if code == "QueueMissing":
            message += nearest(name, [queue.name for queue in self.tree.top_down if is_known(queue.name)])
        if code and (must_be_open or code != "QueueClosed"):
            job.origin["spec"]["queue"].fail(message)


def _queue(name: str, spec: QueueSpec, has_root: bool) -> Queue:
    def amounts(
        key: Literal["capability", "guarantee", "deserved"], of_models: bool = False
    ) -> dict[str, int]:
        finite = parse_resources({name: each for name, each in spec[key].items() if each != UNLIMITED_WORD})
        return {
            resource: amount
            for resource, amount in sorted((dict.fromkeys(spec[key], UNLIMITED) | finite).items())
            if names_model(resource) == of_models and (amount or key != "guarantee")
        }

    weight, parent = spec["weight"], spec.get("parent", ROOT)
    return Queue(
        name,
        amounts("capability"),
        amounts("guarantee"),
        amounts("deserved"),
        parent=ROOT if parent == "root" and not has_root else parent,  # Volcano's name for the top
        weight=1 if isinstance(weight, dict) else weight,
        weights=weight if isinstance(weight, dict) else {},
        priority=spec["priority"],
        reclaimable=spec["reclaimable"],
        closed=spec["state"] != "Open",
        max_running_jobs=spec.get("maxRunningJobs"),
        max_running_jobs_per_user=spec.get("maxRunningJobsPerUser"),
        max_waiting_jobs=spec.get("maxWaitingJobs"),
        max_waiting_jobs_per_user=spec.get("maxWaitingJobsPerUser"),
        preempt_min_runtime=spec.get("preemptMinRuntime", spec.get("minRuntime")),
        reclaim_min_runtime=spec.get("reclaimMinRuntime", spec.get("minRuntime")),
        pool=required_nodes(spec),
        pool_preferences=preferred_nodes(spec),
        model_capability=amounts("capability", of_models=True),
        model_guarantee=amounts("guarantee", of_models=True),
        model_deserved=amounts("deserved", of_models=True),
        budget=_budget(spec["budget"]) if "budget" in spec else None,
    )


def _budget(spec: BudgetSpec) -> Budget:
    hours, per_user = parse_resources(spec["hours"]), parse_resources(spec.get("hoursPerUser"))
    return Budget(
        spec["period"], hours, per_user, spec.get("timeZone", "UTC"), spec.get("whenSpent") == "UseIdle"
    )
