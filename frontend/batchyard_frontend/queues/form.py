"""A queue's manifest as a form. Only what was changed is written back, so the rest stays as it is."""

from copy import deepcopy
from typing import Any

from django import forms
from django.http import QueryDict

from batchyard.core.errors import Problem
from batchyard.queues.admission import plain_queue
from batchyard.queues.permissions import Permissions, Role
from batchyard.queues.policy import cluster_total
from batchyard.queues.pools import GROUP_LABEL
from batchyard.queues.tree_warnings import becoming_a_parent
from batchyard.teams.delegation import SITE_ADMINS_FIELDS
from batchyard_frontend.queues.bars import in_order
from batchyard_frontend.queues.base_form import QUOTAS, Manifest, ManifestsForm
from batchyard_frontend.queues.fields import Labels, Names, Privileges, Text, worded
from batchyard_frontend.templatetags.batchyard import resource as resource_label
from batchyard_scheduler.model.budget import PERIODS
from batchyard_scheduler.model.gpu_models import split_name
from batchyard_scheduler.model.selectors import PREFERRED, REQUIRED

LIMITS = {
    "maxRunningJobs": "Running jobs",
    "maxRunningJobsPerUser": "Running jobs per user",
    "maxWaitingJobs": "Waiting jobs",
    "maxWaitingJobsPerUser": "Waiting jobs per user",
}
RUNTIMES = {
    "minRuntime": "Minimum runtime",
    "preemptMinRuntime": "Runtime before preemption",
    "reclaimMinRuntime": "Runtime before reclaim",
}
_NODE_GROUPS = {
    ("nodeGroupAffinity", REQUIRED): "Only these node groups",
    ("nodeGroupAntiAffinity", REQUIRED): "Never these node groups",
    ("nodeGroupAffinity", PREFERRED): "Preferred node groups",
    ("nodeGroupAntiAffinity", PREFERRED): "Avoided node groups",
}
_ACCESS_LISTS = {
    "namespaces": "Namespaces",
    "serviceAccounts": "Service accounts",
    "secrets": "Secrets in the namespace default",
}
_USUAL_RESOURCES = ("nvidia.com/gpu", "cpu", "memory")
_HIERARCHY = ("volcano.sh/hierarchy", "volcano.sh/hierarchy-weights")


def resources_for(*manifests: Manifest) -> list[str]:
    named = (each for manifest in manifests for key in QUOTAS for each in manifest["spec"][key])
    return in_order((*_USUAL_RESOURCES, *(cluster_total() or ()), *named))


class QueueForm(ManifestsForm):
    """A field of the spec is named after its place below `spec`, such as `deserved.cpu`."""

    group_label = GROUP_LABEL

    def __init__(
        self, permissions: Permissions, stored: Manifest | None, data: QueryDict | None, parent: str = ""
    ) -> None:
        super().__init__(data)
        self.stored = stored
        self._start: Manifest = stored or dict(plain_queue("unnamed"))
        self._is_site_admin = permissions.user.is_superuser
        self._paths: dict[str, tuple[str, ...]] = {}
        self.sections: dict[str, list[str]] = {}
        self._tree = permissions.policy.tree
        self.resources = resources_for(self._start)
        self._add_place(permissions, parent)
        self._add_quotas()
        self._add_pool()
        self._add_sharing()
        self._add_budget()
        self._add_access()

    def groups(self) -> dict[str, list[forms.BoundField]]:
        return {section: [self[name] for name in names] for section, names in self.sections.items()}

    def quota_rows(self) -> list[tuple[str, list[forms.BoundField]]]:
        return [(each, [self[f"{key}.{each}"] for key in QUOTAS]) for each in self.resources] + [
            ("", [self[f"other-{key}"] for key in QUOTAS])
        ]

    def clean(self) -> None:
        given = self.cleaned_data
        if any(given.get(f"other-{key}") for key in QUOTAS) and not given.get("other"):
            self.add_error("other", "Name the resource.")
        elif given.get("other") in self.resources:
            self.add_error("other", "It has a row above.")
        if given.get("name", "") in self._tree:
            self.add_error("name", f"Queue {given['name']} exists already.")

    def field_for(self, problem: Problem) -> str:
        name = problem.field.removeprefix("spec.").partition("[")[0]
        key, _, resource = name.partition(".")
        if key in QUOTAS and resource and resource not in self.resources:
            return f"other-{key}" if resource == self.cleaned_data.get("other") else ""
        if key == "budget":
            return f"budget.{resource.partition('.')[0]}"
        if name == "affinity":
            return next((each for each in self.changed_data if each.startswith(name)), "")
        return "name" if name == "metadata.name" else key if key == "nodeSelector" else name

    def rivals_of(self, name: str) -> list[str]:
        key, _, resource = name.partition(".")
        if key not in QUOTAS:
            return []
        models = [each for each in self.resources if split_name(each)[0] == resource]
        amounts = [f"{quota}.{each}" for each in (resource, *models) for quota in ("capability", "guarantee")]
        return [*amounts, "other-guarantee", "parent"]

    def manifests(self) -> list[Manifest]:
        manifest, given = deepcopy(self._start), self.cleaned_data
        if not self.stored:
            manifest["metadata"]["name"] = given.get("name", manifest["metadata"]["name"])
            _put(manifest["spec"], ("parent",), given.get("parent"))
        for name, path in self._paths.items():
            if name in self.errors and path[0] in QUOTAS:  # the stored amount could contradict the others
                _put(manifest["spec"], path, None)
            elif name in self.changed_data and name in given:
                _put(manifest["spec"], path, given[name])
        for key in QUOTAS if given.get("other") else ():
            _put(manifest["spec"], (key, given["other"]), given.get(f"other-{key}"))
        if not manifest["spec"].get("idleGpus"):
            manifest["spec"].pop("idleGpus", None)
        budget = manifest["spec"].pop("budget", {})
        if budget.get("hours") or budget.get("hoursPerUser"):
            manifest["spec"]["budget"] = {"period": "month"} | budget
        if {"parent", "weight"} & set(self.changed_data):  # Volcano's annotations would overrule both
            for key in _HIERARCHY:
                manifest["metadata"].get("annotations", {}).pop(key, None)
        return [manifest]

    def changes(self) -> list[tuple[str, str, str]]:
        own = {str(self[name].label) for name in self._paths}
        return [each for each in super().changes() if each[0] in own] + [
            (f"{key.title()} of {self.cleaned_data.get('other')}", worded(None), amount)
            for key in QUOTAS
            if (amount := self.cleaned_data.get(f"other-{key}"))
        ]

    def _add(self, section: str, path: tuple[str, ...], field: forms.Field) -> None:
        if path[0] in SITE_ADMINS_FIELDS and not self._is_site_admin:
            return
        name, value = ".".join(path), self._start["spec"]
        for key in path:
            value = (value or {}).get(key)
        field.required = False
        field.initial = value if field.initial is None else field.initial
        self.add_field(name, field)
        self._paths[name] = path
        self.sections.setdefault(section, []).append(name)

    def _add_place(self, permissions: Permissions, asked: str) -> None:
        tree, name = self._tree, self.stored["metadata"]["name"] if self.stored else None
        others = sorted(q for q in permissions.queues(Role.ADMIN) if not (name and tree.is_within(q, name)))
        parents, leaves = (
            [q for q in others if (q in tree.children) == is_parent] for is_parent in (True, False)
        )
        if name:
            parent = self._start["spec"].get("parent", "")
            parent = "" if parent == "root" and parent not in tree else parent  # Volcano's name for the top
        else:
            self.add_field("name", forms.CharField(help_text="The name cannot be changed later."))
            self.sections["place"] = ["name"]
            is_obvious = len(parents) == 1 and not self._is_site_admin
            parent = asked if asked in others else parents[0] if is_obvious else ""
        choices: list[Any] = [("", "None: at the top" if self._is_site_admin else "Choose a queue")]
        choices += [(each, each) for each in parents]
        choices += [("These would stop taking jobs", [(each, each) for each in leaves])] * bool(leaves)
        self._add("place", ("parent",), forms.ChoiceField(label="Parent", choices=choices, initial=parent))
        self.fields["parent"].required = not self._is_site_admin
        if parent in leaves and not self.is_bound:
            self.show_warning("parent", becoming_a_parent(parent))
        states = [(each, each) for each in ("Open", "Closed")]
        hint = "A closed queue takes no new jobs."
        self._add("place", ("state",), forms.ChoiceField(label="State", choices=states, help_text=hint))

    def _add_quotas(self) -> None:
        for key in QUOTAS:
            for resource in self.resources:
                self._add(
                    "quotas", (key, resource), Text(label=f"{key.title()} of {resource_label(resource)}")
                )
            label = f"{key.title()} of the other resource"
            self.add_field(f"other-{key}", forms.CharField(required=False, label=label))
        widget = forms.TextInput({"placeholder": "Another resource"})
        self.add_field("other", forms.CharField(required=False, label="Another resource", widget=widget))

    def _add_pool(self) -> None:
        hint = "As key=value, with commas."
        self._add("pool", ("nodeSelector",), Labels(label="Only nodes with these labels", help_text=hint))
        for path, label in _NODE_GROUPS.items():
            self._add("pool", ("affinity", *path), Names(label=label))

    def _add_sharing(self) -> None:
        weight, hint = self._start["spec"]["weight"], "The queue's relative share of spare capacity."
        for path in [("weight", each) for each in weight] if isinstance(weight, dict) else [("weight",)]:
            label = " for ".join(("Weight", *map(resource_label, path[1:])))
            self._add("sharing", path, forms.IntegerField(label=label, help_text=hint))
        hint = "A higher priority gets spare capacity first."
        self._add("sharing", ("priority",), forms.IntegerField(label="Priority", help_text=hint))
        hint = "Other queues may reclaim what this queue has borrowed."
        self._add("sharing", ("reclaimable",), forms.BooleanField(label="Reclaimable", help_text=hint))
        for key, label in LIMITS.items():
            self._add("limits", (key,), forms.IntegerField(label=label))
        for key, label in RUNTIMES.items():
            self._add("limits", (key,), Text(label=label, help_text="Seconds, or a duration such as 1h30m."))
        for key, label in (
            ("warnAfter", "Warn of idle GPUs after"),
            ("suspendAfter", "Suspend for idle GPUs after"),
        ):
            self._add("limits", ("idleGpus", key), Text(label=label, help_text="A duration such as 30m."))

    def _add_budget(self) -> None:
        budget, hint = self._start["spec"].get("budget", {}), "Such as nvidia.com/gpu=5000, with commas."
        periods, after = (
            [(each, each.title()) for each in PERIODS],
            [("Wait", "Wait"), ("UseIdle", "Run on idle room")],
        )
        fields = {
            "hours": Labels(label="Hours", help_text=hint),
            "hoursPerUser": Labels(label="Hours for each user"),
            "period": forms.ChoiceField(
                label="Period", choices=periods, initial=budget.get("period", "month")
            ),
            "timeZone": Text(label="Time zone", help_text="Such as Europe/Oslo. Empty is UTC."),
            "whenSpent": forms.ChoiceField(
                label="Once it is spent, new jobs", choices=after, initial=budget.get("whenSpent", "Wait")
            ),
        }
        for key, field in fields.items():
            self._add("budget", ("budget", key), field)

    def _add_access(self) -> None:
        choice = forms.Select(choices=[(None, "As its parent"), (True, "Yes"), (False, "No")])
        fields = {
            "openToAll": forms.NullBooleanField(label="Open to everyone", widget=choice),
            **{key: Names(label=label) for key, label in _ACCESS_LISTS.items()},
            "maxPriority": forms.IntegerField(label="Highest job priority"),
            "maxGracePeriod": Text(
                label="Longest grace period", help_text="Seconds, or a duration such as 20m."
            ),
        }
        for key, field in fields.items():
            self._add("access", ("access", key), field)
        hint = "If none is selected, the parent queue's privileges apply."
        self._add("privileges", ("access", "allow"), Privileges(label="Its jobs may use", help_text=hint))


def _put(spec: Manifest, path: tuple[str, ...], value: Any) -> None:
    """An emptied `access` stays, since a manifest without one keeps the one that is stored."""
    is_empty = value in (None, "", {})
    for key in path[:-1]:
        spec = spec.get(key, {}) if is_empty else spec.setdefault(key, {})
    if is_empty:
        spec.pop(path[-1], None)
    else:
        spec[path[-1]] = value
