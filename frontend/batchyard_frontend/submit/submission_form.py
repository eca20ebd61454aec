"""What the job form and the template form share: they make one job, and show all its errors at once."""

from collections.abc import Callable
from typing import Any, TypeVar

from django import forms

from batchyard.core.errors import MAX_PROBLEMS, ApiError, Problem
from batchyard.jobs.submission import try_submitting
from batchyard.manifests.kinds import Admitted
from batchyard.queues.permissions import Permissions
from batchyard_frontend.forms import PlainForm

Result = TypeVar("Result")
Values = dict[str, Any]  # cleaned, by field


class SubmissionForm(PlainForm):
    """Admission stops at its first error. So each faulty field gets a stand-in, and it is asked again."""

    def __init__(self, permissions: Permissions, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.permissions = permissions
        self._tries_left = MAX_PROBLEMS

    def job(self, values: Values) -> Admitted:
        raise NotImplementedError

    def sweep(self, values: Values) -> Admitted | None:
        """The flow that is submitted in the job's place, if the form asks for one."""
        return None

    def stand_ins(self) -> Values:
        """A value for each field that is unlikely to be refused."""
        raise NotImplementedError

    def fields_behind(self, place: str) -> list[str]:
        """The fields whose values end up at this place in the job's manifest."""
        raise NotImplementedError

    def message_for(self, problem: Problem) -> str:
        return problem.message

    def carry_out(self, action: Callable[[Admitted], Result]) -> Result | None:
        """Returns what the action returns for the form's job, or else adds every error to the form."""
        problems = []
        if self.is_valid():
            try:
                return action(self.job(self.cleaned_data))
            except ApiError as error:
                problems = error.problems
        if self.is_bound:
            self._add_errors(problems)
        return None

    def unfilled(self) -> list[forms.BoundField]:
        return [field for field in self if self.has_error(field.name, "required")]

    def faulty(self) -> list[forms.BoundField]:
        """Until the form is filled in, only what the user has typed counts as an error."""
        unfilled = {field.name for field in self.unfilled()}
        names = set(self.changed_data) - unfilled if unfilled else self.fields
        return [field for field in self if field.errors and field.name in names]

    def _add_errors(self, problems: list[Problem]) -> None:
        stand_ins = self.stand_ins()
        values = stand_ins | self.cleaned_data
        while problems := problems or self._problems(values):
            # A problem of no field may come from a stand-in, so it counts only while there are none.
            is_as_typed = not self.errors
            blamed = [(self._blame(each, values, stand_ins), each) for each in problems]
            for name, problem in blamed:
                if name or is_as_typed:
                    self.add_error(name, self.message_for(problem) if name else str(problem))
            if not (replaced := {name: stand_ins[name] for name, _ in blamed if name}):
                return
            values, problems = values | replaced, []

    def _blame(self, problem: Problem, values: Values, stand_ins: Values) -> str | None:
        """Of several fields, the one at fault is the one without whose value the problem goes away."""
        suspects = self.fields_behind(problem.field)
        for name in (each for each in suspects if each not in self.errors):
            if len(suspects) == 1:
                return name
            if self._tries_left and values[name] != stand_ins[name]:
                left = self._problems(values | {name: stand_ins[name]})
                if all(each.field != problem.field for each in left):
                    return name
        return None

    def _problems(self, values: Values) -> list[Problem]:
        if self._tries_left:
            self._tries_left -= 1
            try:
                try_submitting(self.permissions.user, self.job(values))
            except ApiError as error:
                return error.problems
        return []


def queue_choices(permissions: Permissions) -> list[tuple[str, str]]:
    """Returns the open leaf queues, starting with those in which the user has a role."""
    tree = permissions.policy.tree
    names = [
        each.name
        for each in tree.top_down
        if permissions.may_submit(each.name) and not tree.refusal(each.name)
    ]
    return [(name, name) for name in sorted(names, key=lambda name: not permissions.role(name))]
