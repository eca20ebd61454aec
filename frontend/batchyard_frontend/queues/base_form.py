"""What the forms that write manifests of queues and reservations share."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from django.http import QueryDict
from django.utils.html import format_html
from django.utils.text import capfirst

from batchyard.core.errors import Problem
from batchyard.queues.models import Declared, Queue
from batchyard_frontend.forms import PlainForm
from batchyard_frontend.queues.fields import worded

Manifest = dict[str, Any]
Stored = dict[str, Manifest]  # by name

QUOTAS = ("guarantee", "deserved", "capability")


def sentence(message: str) -> str:
    return f"{capfirst(message)}{'' if message.endswith('?') else '.'}"


class Overlap(NamedTuple):
    """A field that somebody else has changed while the form was open."""

    label: str
    was: str
    theirs: str
    yours: str  # empty unless this admin has changed it too, to something else
    is_gone: bool  # whether the form has lost the field, and with it this admin's value


class ManifestsForm(PlainForm):
    model: type[Declared] = Queue
    noun = "queue"
    saved_page = "queues:queue"

    def manifests(self) -> list[Manifest]:
        """What would be saved. Fields with errors are left out, so that the others can still be checked."""
        raise NotImplementedError

    def field_for(self, problem: Problem) -> str:
        """The field that a problem belongs to, if any. Its `source` is the name of the queue."""
        raise NotImplementedError

    def rivals_of(self, name: str) -> list[str]:
        """The fields whose change can make this one's value wrong, the likeliest first."""
        raise NotImplementedError

    def changes(self) -> list[tuple[str, str, str]]:
        """Each field that differs from what is stored: its label, and both values."""
        return [
            (str(self[name].label), worded(self[name].initial), worded(self.cleaned_data[name]))
            for name in self.changed_data
            if name in self.cleaned_data
        ]

    def show_errors(self, problems: Iterable[Problem]) -> bool:
        """A contradiction stands beside the changed field. Returns whether any field is newly marked."""
        faulty, had_errors = set(self.errors), bool(self.errors)
        marked = False
        for problem in problems:
            own = self.field_for(problem)
            name = next((each for each in (own, *self.rivals_of(own)) if each in self.changed_data), own)
            if name in self.fields and name not in faulty:
                self.add_error(name, problem.message)
                marked = True
            elif not had_errors:  # otherwise it may only follow from a field that was left out
                self.add_error(None, capfirst(problem.message))
        return marked

    def show_warning(self, name: str, message: str) -> None:
        if name in self.fields and not (self.is_bound and name in self.errors):
            warning = format_html('<span class="caution">{}</span>', sentence(message))
            self[name].help_text = format_html("{}{}", warning, self[name].help_text)

    def merged_into(self, newer: "ManifestsForm") -> tuple[QueryDict, list[Overlap]]:
        """Data for a form over newer manifests: their values, and over those what was changed here."""
        data, overlaps = QueryDict(mutable=True), []
        for field in newer:
            source = self if field.name in self.changed_data else newer
            if (value := source[field.name].value()) is not None:
                data.setlist(field.name, value if isinstance(value, list) else [str(value)])
        for name in dict.fromkeys([*newer.fields, *self.fields]):
            was, theirs = (
                worded(form[name].initial if name in form.fields else None) for form in (self, newer)
            )
            is_gone = name not in newer.fields
            is_contested = name in self.changed_data and (
                is_gone or newer.fields[name].has_changed(newer[name].initial, self[name].data)
            )
            if was != theirs or (is_contested and is_gone):
                label = (self if is_gone else newer)[name].label
                yours = worded(self[name].data) if is_contested else ""
                overlaps.append(Overlap(str(label), was, theirs, yours, is_gone))
        return data, overlaps
