from typing import Any

from django import forms

from batchyard.queues.permissions import Permissions
from batchyard_frontend.forms import PlainForm
from batchyard_frontend.submit.job_form import queue_choices
from batchyard_jobflow.job_templates.references import as_text
from batchyard_jobflow.job_templates.spec import Parameter
from batchyard_jobflow.models import JobTemplate

_PREFIX = "parameters."


class TemplateForm(PlainForm):
    """The form for a template's parameters. Each field is named after its path in `job_from`'s arguments."""

    name = forms.CharField(required=False, widget=forms.TextInput({"placeholder": "Generated if empty"}))
    queue = forms.ChoiceField(required=False)

    def __init__(self, permissions: Permissions, template: JobTemplate, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.fields["queue"].choices = [("", "The template's"), *queue_choices(permissions)]  # type: ignore[attr-defined]
        for parameter in template.manifest["spec"]["parameters"]:
            self.add_field(_PREFIX + parameter["name"], parameter_field(parameter))

    @staticmethod
    def field_for(place: str) -> str:
        return {"metadata.name": "name", "spec.queue": "queue"}.get(place, place)

    def parameters(self) -> list[forms.BoundField]:
        return [field for field in self if field.name.startswith(_PREFIX)]

    def arguments(self) -> dict[str, Any]:
        given = self.cleaned_data
        values = {key.removeprefix(_PREFIX): each for key, each in given.items() if key.startswith(_PREFIX)}
        return {"name": given["name"], "queue": given["queue"], "parameters": values}


def parameter_field(parameter: Parameter) -> forms.Field:
    hint = {"list": "A list, as JSON", "integer": "A whole number", "number": "A number"}.get(
        parameter["type"], ""
    )
    options: dict[str, Any] = {
        "label": parameter["name"],
        "help_text": parameter.get("description", hint),
        "initial": as_text(parameter.get("default", "")),
        "required": "default" not in parameter,
    }
    if choices := parameter.get("choices", [False, True] if parameter["type"] == "boolean" else None):
        return forms.ChoiceField(choices=[(as_text(each),) * 2 for each in choices], **options)
    return forms.CharField(strip=False, **options)
