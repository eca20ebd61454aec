"""A queue's manifest as a form. Only what was changed is written back, so the rest stays as it is."""

import hashlib
import json
from copy import deepcopy
from typing import Any

from django import forms
from django.http import QueryDict

from batchyard.queues.admission import plain_queue
from batchyard.queues.permissions import Permissions, Role
from batchyard.queues.policy import cluster_total
from batchyard.queues.pools import GROUP_LABEL
from batchyard.queues.rules import PRIVILEGES
from batchyard.teams.delegation import SITE_ADMINS_FIELDS
from batchyard_frontend.forms import PlainForm
from batchyard_frontend.queues.bars import in_order
from batchyard_frontend.queues.fields import Labels, Names, Text, labels_as_text
from batchyard_frontend.templatetags.batchyard import resource as resource_label
from batchyard_scheduler.model.selectors import PREFERRED, REQUIRED

Manifest = dict[str, Any]

QUOTAS = ("guarantee", "deserved", "capability")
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
_INHERITED = {"placeholder": "As its parent"}
_NOTHING = "nothing"


def digest(manifest: Manifest | None) -> str:
    return hashlib.sha256(json.dumps(manifest, sort_keys=True).encode()).hexdigest()


class QueueForm(PlainForm):
    """A field of the spec is named after its place below `spec`, such as `deserved.cpu`."""

    def __init__(
        self, permissions: Permissions, stored: Manifest | None, data: QueryDict | None, parent: str
    ) -> None:
        super().__init__(data)
        self.stored = stored
        self._start: Manifest = stored or dict(plain_queue("new"))
        self._is_site_admin = permissions.user.is_superuser
        self._paths: dict[str, tuple[str, ...]] = {}
        self.sections: dict[str, list[str]] = {}
        named = (each for key in QUOTAS for each in self._start["spec"][key])
        self.resources = in_order((*_USUAL_RESOURCES, *(cluster_total() or ()), *named))
        self._add_place(permissions, parent)
        self._add_quotas()
        self._add_pool()
        self._add_sharing()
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
        if _NOTHING in (allowed := given.get("access.allow", ())) and len(allowed) > 1:
            self.add_error("access.allow", "Select either some privileges or nothing of these, not both.")

    def field_for(self, place: str) -> str:
        name = place.removeprefix("spec.").partition("[")[0]
        key, _, resource = name.partition(".")
        if key in QUOTAS and name not in self.fields:
            if resource:
                return f"other-{key}"
            # Show an error about a whole quota beside the amount that was changed.
            return next((each for each in self.changed_data if each.startswith(f"{key}.")), "")
        return "name" if name == "metadata.name" else key if key == "nodeSelector" else name

    def manifest(self) -> Manifest:
        manifest, given = deepcopy(self._start), self.cleaned_data
        if not self.stored:
            manifest["metadata"]["name"] = given["name"]
            _put(manifest["spec"], ("parent",), given["parent"])
        for name in self._paths.keys() & self.changed_data:
            _put(manifest["spec"], self._paths[name], given[name])
        for key in QUOTAS if given["other"] else ():
            _put(manifest["spec"], (key, given["other"]), given[f"other-{key}"])
        if {"parent", "weight"} & set(self.changed_data):  # Volcano's annotations would overrule both
            for key in _HIERARCHY:
                manifest["metadata"].get("annotations", {}).pop(key, None)
        return manifest

    def changes(self) -> list[tuple[str, str, str]]:
        """Each field that differs from what is stored: its label, and both values."""
        found = [
            (str(self[name].label), _worded(self[name].initial), _worded(self.cleaned_data[name]))
            for name in self.changed_data
            if name in self._paths and name in self.cleaned_data
        ]
        return found + [
            (f"{key.title()} of {self.cleaned_data.get('other')}", _worded(None), amount)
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

    def _add_place(self, permissions: Permissions, parent: str) -> None:
        tree, name = permissions.policy.tree, self.stored["metadata"]["name"] if self.stored else None
        if not name:
            self.add_field("name", forms.CharField(help_text="The name cannot be changed later."))
            self.sections["place"] = ["name"]
        others = sorted(q for q in permissions.queues(Role.ADMIN) if not (name and tree.is_within(q, name)))
        parents = [("", "None: at the top")] * self._is_site_admin + [(each, each) for each in others]
        self._add("place", ("parent",), forms.ChoiceField(label="Parent", choices=parents, initial=parent))
        self.fields["parent"].required = not self._is_site_admin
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
        widget = forms.TextInput({"placeholder": "Another", "aria-label": "Another resource"})
        self.add_field("other", forms.CharField(required=False, widget=widget))

    def _add_pool(self) -> None:
        hint = "As key=value, with commas."
        self._add("pool", ("nodeSelector",), Labels(label="Only nodes with these labels", help_text=hint))
        for path, label in _NODE_GROUPS.items():
            self._add("pool", ("affinity", *path), Names(label=label, help_text=f"Values of {GROUP_LABEL}."))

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
            number = forms.NumberInput({"placeholder": "No limit"})
            self._add("limits", (key,), forms.IntegerField(label=label, widget=number))
        for key, label in RUNTIMES.items():
            text = forms.TextInput(_INHERITED)
            self._add(
                "limits",
                (key,),
                Text(label=label, widget=text, help_text="Seconds, or a duration such as 1h30m."),
            )

    def _add_access(self) -> None:
        choice = forms.Select(choices=[(None, "As its parent"), (True, "Yes"), (False, "No")])
        self._add(
            "access", ("access", "openToAll"), forms.NullBooleanField(label="Open to everyone", widget=choice)
        )
        for key, label in _ACCESS_LISTS.items():
            names = Names(
                label=label,
                widget=forms.TextInput(_INHERITED),
                help_text="Separate with commas; * allows any.",
            )
            self._add("access", ("access", key), names)
        highest = forms.IntegerField(label="Highest job priority", widget=forms.NumberInput(_INHERITED))
        self._add("access", ("access", "maxPriority"), highest)
        grace = Text(
            label="Longest grace period",
            widget=forms.TextInput(_INHERITED),
            help_text="Seconds, or a duration such as 20m.",
        )
        self._add("access", ("access", "maxGracePeriod"), grace)
        privileges = forms.MultipleChoiceField(
            label="Its jobs may use",
            choices=[*PRIVILEGES.items(), (_NOTHING, "nothing of these, whatever its parent allows")],
            initial=[_NOTHING] if self._start["spec"].get("access", {}).get("allow") == [] else None,
            widget=forms.CheckboxSelectMultiple,
            help_text="If none is selected, the parent queue's privileges apply.",
        )
        self._add("privileges", ("access", "allow"), privileges)


def _put(spec: Manifest, path: tuple[str, ...], value: Any) -> None:
    """An emptied `access` stays, since a manifest without one keeps the one that is stored."""
    is_empty = value in (None, "", [], {})
    for key in path[:-1]:
        spec = spec.get(key, {}) if is_empty else spec.setdefault(key, {})
    if is_empty:
        spec.pop(path[-1], None)
    else:
        spec[path[-1]] = [] if path == ("access", "allow") and value == [_NOTHING] else value


def _worded(value: Any) -> str:
    if value in (None, "", [], {}):
        return "unset"
    if isinstance(value, dict):
        return labels_as_text(value)
    if isinstance(value, bool):
        return "yes" if value else "no"
    return ", ".join(value) if isinstance(value, list) else str(value)
