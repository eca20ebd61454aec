from collections.abc import Collection
from typing import Any

from django import forms
from django.http import QueryDict

from batchyard_frontend.forms import PlainForm
from batchyard_frontend.submit.template_form import parameter_field
from batchyard_jobflow.job_templates.spec import Parameter

_PREFIX = "parameters."


class CloneForm(PlainForm):
    """The form for cloning a flow. Each field is named after its path in `clone_flow`'s arguments."""

    name = forms.CharField(required=False, help_text="If empty, the original name, numbered if it is in use.")

    def __init__(self, parameters: list[Parameter], data: QueryDict | None) -> None:
        super().__init__(data)
        for parameter in parameters:
            self.add_field(_PREFIX + parameter["name"], parameter_field(parameter))

    @staticmethod
    def field_for(place: str) -> str:
        return "name" if place == "metadata.name" else place

    def arguments(self, fields: Collection[str]) -> dict[str, Any]:
        """For the fields that are left out, the clone is like the original."""
        given = {key: self.cleaned_data[key] for key in fields}
        name = given.pop("name", "")
        values = {key.removeprefix(_PREFIX): value for key, value in given.items()}
        return {"name": name, "parameters": values}

    def edited(self) -> list[str]:
        """The valid fields that the user changed."""
        return [
            key
            for key, value in self.cleaned_data.items()
            if key in self.data and value != (self[key].initial or "")
        ]
