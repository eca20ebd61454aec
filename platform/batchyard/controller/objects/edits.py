"""Edits of an object whose job or flow exists already."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy

from batchyard.cluster.interface import Object
from batchyard.controller.objects.interface import FinalRefusal, Request
from batchyard.core.errors import Conflict, NotFound
from batchyard.teams.audit_log import differences


def specs_of(request: Request, drop_editable: Callable[[Object], object], rule: str) -> tuple[Object, Object]:
    """The spec as last accepted and as it is now. Refuses the whole edit if any other field differs."""
    before, after = request.record.applied["spec"], request.manifest.value.get("spec")
    if before != after:
        request.admitted()
        fixed = deepcopy(before), deepcopy(after)
        for spec in fixed:
            drop_editable(spec)
        if found := next(iter(differences(fixed[0], fixed[1], "spec")), None):
            raise FinalRefusal(
                f"{found.field} cannot be changed, so no part of this edit was applied: {rule}. "
                "Undo the change, or delete the object and create it again"
            )
    return before, after


@contextmanager
def commanding() -> Iterator[None]:
    """A command that does not suit the job or flow now must not take effect at some later time."""
    try:
        yield
    except Conflict as error:
        raise FinalRefusal(*error.problems) from None
    except NotFound:
        raise FinalRefusal("it has ended, and has been deleted in Batchyard") from None
