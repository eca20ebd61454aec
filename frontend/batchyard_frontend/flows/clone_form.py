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
            field = parameter_field(parameter)
            if "\n" in field.initial and "choices" not in parameter:  # an input would drop the line ends
                field.widget = forms.Textarea({"rows": 4})
            self.add_field(_PREFIX + parameter["name"], field)

    @staticmethod
    def field_for(place: str) -> str:
        return "name" if place == "metadata.name" else place

    def arguments(self) -> dict[str, Any]:
        values = {
            key.removeprefix(_PREFIX): value.replace("\r\n", "\n")
            for key, value in self.cleaned_data.items()
            if key.startswith(_PREFIX) and key in self.data
        }
        return {"name": self.cleaned_data["name"], "parameters": values}
