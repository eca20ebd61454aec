"""The form for a template's parameters, and the field for one parameter."""

import json
import re
from functools import cached_property
from typing import Any

from django import forms

from batchyard.core.errors import Problem
from batchyard.manifests.field import Field
from batchyard.manifests.kinds import Admitted
from batchyard.manifests.yaml_values import describe_path
from batchyard.queues.permissions import Permissions
from batchyard_frontend.submit.submission_form import SubmissionForm, Values, queue_choices
from batchyard_jobflow.job_templates.parameters import Unknown, sample_value
from batchyard_jobflow.job_templates.references import as_text, references_in
from batchyard_jobflow.job_templates.services import job_from
from batchyard_jobflow.job_templates.spec import Parameter
from batchyard_jobflow.models import JobTemplate

_PREFIX = "parameters."
_HINTS = {"list": "A list, as JSON.", "integer": "A whole number.", "number": "A number."}
_LINE_BREAK = re.compile(r"\r\n?|\n")


class TemplateForm(SubmissionForm):
    """Each field is named after its path in `job_from`'s arguments."""

    name = forms.CharField(required=False, help_text="Generated if empty.")
    queue = forms.ChoiceField(required=False)

    def __init__(self, permissions: Permissions, template: JobTemplate, *arguments: Any) -> None:
        super().__init__(permissions, *arguments)
        self._template = template
        self._declared = {_PREFIX + each["name"]: each for each in template.manifest["spec"]["parameters"]}
        self.fields["queue"].choices = [("", "The template's"), *queue_choices(permissions)]  # type: ignore[attr-defined]
        for name, parameter in self._declared.items():
            self.add_field(name, parameter_field(parameter))

    def parameters(self) -> list[forms.BoundField]:
        return [self[name] for name in self._declared]

    def job(self, values: Values) -> Admitted:
        given = (name for name in self._declared if name in self.data or name in self.errors)
        parameters = {name.removeprefix(_PREFIX): values[name] for name in given}
        arguments = {"name": values["name"], "queue": values["queue"], "parameters": parameters}
        return job_from(self.permissions.user, self._template, Field(arguments))

    def stand_ins(self) -> Values:
        samples = {name: as_text(sample_value(each, Unknown("1"))) for name, each in self._declared.items()}
        return {"name": "", "queue": self.cleaned_data.get("queue", "")} | samples

    def fields_behind(self, place: str) -> list[str]:
        if place in self._declared:
            return [place]
        if place == "metadata.name":
            return ["name"]
        if place == "spec.queue" and (self.data.get("queue") or place not in self._references):
            return ["queue"]
        below = (path for path in self._references if f"{path}.".startswith((f"{place}.", f"{place}[")))
        return list(dict.fromkeys(name for path in below for name in self._references[path]))

    def message_for(self, problem: Problem) -> str:
        """A message about a list or a mapping that holds the value needs its subject."""
        if problem.field in ("metadata.name", "spec.queue", *self._declared, *self._references):
            return problem.message
        return f"with this value, the job's {problem.field.rpartition('.')[2]} {problem.message}"

    @cached_property
    def _references(self) -> dict[str, list[str]]:
        """The parameters' fields, by the places in the job that refer to them."""
        found: dict[str, list[str]] = {}
        for key, part in Field(self._template.manifest)["spec"].entries():
            for name, place in references_in(part) if key != "parameters" else ():
                found.setdefault(describe_path(place.path), []).append(_PREFIX + name.removeprefix("params."))
        return found


def parameter_field(parameter: Parameter) -> forms.Field:
    """Its cleaned value is text: exactly the default's or the choice's, unless the user has typed other."""
    options: dict[str, Any] = {
        "label": parameter["name"],
        "help_text": parameter.get("description", _HINTS.get(parameter["type"], "")),
        "required": "default" not in parameter,
    }
    if choices := parameter.get("choices", [False, True] if parameter["type"] == "boolean" else None):
        return _choice_field(choices, parameter, options)
    default = as_text(parameter.get("default", ""))
    if lines := len(_LINE_BREAK.findall(default)):  # an input would drop the line breaks
        options["widget"] = forms.Textarea({"rows": min(lines + 2, 12), "spellcheck": "false"})
    return _TextField(strip=False, initial=default, **options)


def _choice_field(choices: list[Any], parameter: Parameter, options: dict[str, Any]) -> forms.Field:
    texts = {_option_value(each): as_text(each) for each in choices}
    offered = [(value, value) for value in texts]
    if "default" in parameter:
        options["initial"] = _option_value(choices[choices.index(parameter["default"])])  # 1 equals 1.0
    else:  # a browser would select the first choice
        offered.insert(0, ("", "Choose…"))
    return forms.TypedChoiceField(choices=offered, coerce=texts.get, **options)


def _option_value(choice: Any) -> str:
    """An empty value means that nothing is chosen, and a browser rewrites line breaks."""
    text = as_text(choice)
    return text if text and not _LINE_BREAK.search(text) else json.dumps(text, ensure_ascii=False)


class _TextField(forms.CharField):
    def to_python(self, value: Any) -> str:
        """A browser sends every line break as CRLF, whichever kind it was given."""
        text = _LINE_BREAK.sub("\n", super().to_python(value) or "")
        return str(self.initial) if text == _LINE_BREAK.sub("\n", self.initial) else text
