"""Whether a user may run a job in its queue."""

from collections.abc import Iterator

from batchyard.accounts.rights import Rights
from batchyard.errors import Forbidden, Problem
from batchyard.jobs.scheduling import CRITICAL_CLASSES, CRITICAL_PRIORITY
from batchyard.manifests.field import Field
from batchyard.manifests.kinds import Admitted
from batchyard.queues.rules import PRIVILEGES, privileges_in


def check_permitted(rights: Rights, job: Admitted, priority: int) -> None:
    """A queue's rules bind site admins too: what a queue allows can be read from it."""
    admitted = Field(job.manifest)
    # It is the admitted manifest that runs, but the lines are those of the one that was written.
    written = job.origin["spec"]
    problems: list[Problem] = []
    for place, message in _objections(rights, admitted, priority):
        top = written.path if place.path[0] == "spec" else (*job.origin.path, place.path[0])
        problems.append(Field(None, (*top, *place.path[1:]), written.document).problem(message))
    if problems:
        raise Forbidden(*problems)


def _objections(rights: Rights, job: Field, priority: int) -> Iterator[tuple[Field, str]]:
    spec = job["spec"]
    queue = spec["queue"].text()
    if not rights.may_submit(queue):
        yield spec["queue"], f"{rights.user.username} is not a submitter of queue {queue}"
        return
    rules = rights.policy.rules(queue)

    def refusal(what: str, key: str) -> str:
        return f"queue {queue} does not allow {what}; a site admin can change its access.{key}"

    namespace = job["metadata"]["namespace"]
    if not rules.has_namespace(namespace.text()):
        yield namespace, refusal(f"the namespace {namespace.text()}", "namespaces")
    highest = rules.max_priority
    if highest is not None and priority > highest:
        yield spec["priorityClassName"], refusal(f"priority {priority}, above {highest}", "maxPriority")
    for template in (task["template"] for task in spec["tasks"].items()):
        pod = template["spec"]
        account = pod["serviceAccountName" if pod["serviceAccountName"].text() else "serviceAccount"]
        if not rules.has_service_account(name := account.text("default")):
            yield account, refusal(f"the service account {name}", "serviceAccounts")
        if highest is not None and (name := pod["priorityClassName"].text()):
            value = CRITICAL_PRIORITY if name in CRITICAL_CLASSES else rights.policy.value_of(name)
            if value is None or value > highest:
                yield pod["priorityClassName"], refusal(f"the pod priority {name}", "maxPriority")
        for privilege, place in privileges_in(template):
            if privilege not in rules.allow:
                yield place, refusal(PRIVILEGES[privilege], f"allow to hold {privilege}")
