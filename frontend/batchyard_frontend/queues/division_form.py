"""The quotas of all the queues directly below one, for one resource."""

from collections.abc import Collection
from copy import deepcopy

from django import forms
from django.http import QueryDict

from batchyard.core.errors import Problem
from batchyard_frontend.queues.base_form import QUOTAS, Manifest, ManifestsForm, Stored
from batchyard_frontend.queues.fields import Text
from batchyard_frontend.templatetags.batchyard import resource as resource_label


class DivisionForm(ManifestsForm):
    """A field is named after its quota and its queue, such as `deserved.vision`."""

    def __init__(
        self, resource: str, managed: Collection[str], stored: Stored, data: QueryDict | None
    ) -> None:
        super().__init__(data)
        self._resource, self._stored = resource, stored
        for queue, manifest in stored.items():
            for key in QUOTAS:
                label = f"{key.title()} of {resource_label(resource)} in {queue}"
                amount = manifest["spec"][key].get(resource)
                field = Text(label=label, required=False, initial=amount, disabled=queue in managed)
                self.add_field(f"{key}.{queue}", field)

    def rows(self) -> list[tuple[str, list[forms.BoundField]]]:
        return [(queue, [self[f"{key}.{queue}"] for key in QUOTAS]) for queue in sorted(self._stored)]

    def clean(self) -> None:
        if not self.changed_data:
            raise forms.ValidationError("No amount differs from what is stored.")

    def manifests(self) -> list[Manifest]:
        changed: Stored = {}
        for name in self.changed_data:
            key, _, queue = name.partition(".")
            amounts = changed.setdefault(queue, deepcopy(self._stored[queue]))["spec"][key]
            if amount := self.cleaned_data.get(name):
                amounts[self._resource] = amount
            else:
                amounts.pop(self._resource, None)
        return list(changed.values())

    def field_for(self, problem: Problem) -> str:
        key, _, resource = problem.field.removeprefix("spec.").partition(".")
        return f"{key}.{problem.source}" if resource == self._resource else ""

    def rivals_of(self, name: str) -> list[str]:
        return [f"{key}.{name.partition('.')[2]}" for key in ("capability", "guarantee")]
