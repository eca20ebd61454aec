"""A job from another user's template or flow is limited by that author's permissions too."""

from collections.abc import Iterable
from typing import NamedTuple

from batchyard.accounts.models import User
from batchyard.core.errors import Forbidden, Invalid
from batchyard.custom_resources.users import is_disabled
from batchyard.jobs.access import fit_to_queue
from batchyard.jobs.hooks import hooks_for
from batchyard.jobs.spec import JobManifest
from batchyard.jobs.submission import check_job
from batchyard.manifests.field import Field
from batchyard.manifests.kinds import Admitted, admit
from batchyard.queues.permissions import Permissions


class Credit(NamedTuple):
    """Who has written a part of a job."""

    author: User
    text: str  # such as `template train`


def binding_on(user: User, credits: Iterable[Credit]) -> list[Credit]:
    """The authors whose permissions limit this user's job: all others but active site admins."""
    others = (each for each in credits if each.author != user)
    return [each for each in others if not (each.author.is_superuser and each.author.is_active)]


def check_authors(
    user: User, job: Admitted[JobManifest], credits: Iterable[Credit], is_draft: bool = False
) -> None:
    """Refuses the user's job unless each author could submit it too. A site's hooks see no drafts."""
    for author, text in binding_on(user, credits):
        if "secrets" in job.manifest["spec"]:
            message = (
                f"{text} was written by {author.username}, whose commands could read your secrets. "
                "To give it them, read it and apply a copy of your own"
            )
            raise Forbidden(job.origin["spec"]["secrets"].problem(message))
        permissions = Permissions(author)
        job = fit_to_queue(permissions.policy, job)
        try:
            if is_disabled(author):
                raise Forbidden(f"the account of {author.username} is disabled")
            check_job(permissions, job)
            if not is_draft and (hooks := hooks_for(author)):
                admit(Field(job.manifest), ["Job"], hooks)
        except (Forbidden, Invalid) as error:
            # If the user would be refused too, report that instead, without naming the author.
            check_job(Permissions(user, permissions.policy), job)
            first = error.problems[0]
            message = (
                f"{text} was written by {author.username}, who could not submit this job: {first.message}. "
                "To run it with your own rights, read it and apply a copy of your own"
            )
            raise Forbidden(first._replace(message=message)) from None
