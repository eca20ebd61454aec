"""The model of an admitted JobFlow."""

from typing import Annotated, Any, Literal, NotRequired

from batchyard.jobs.spec import After, JobCode, MailWish
from batchyard.manifests.model import AnyForm, Model, ObjectMeta, Seconds
from batchyard_jobflow.job_templates.spec import Parameter


class FlowPolicy(Model):
    """Aborts the flow when a step has failed and has no retry left."""

    event: Literal["TaskFailed"]
    """The failure of a step."""
    action: Literal["AbortJobFlow"]
    """What is done to the flow."""
    maxRetry: int
    """The retries of each step that sets none of its own."""


class StepSpec(Model):
    """One job of a flow, or one for each item of a list. It has either `job` or `template`."""

    name: str
    """Unique in the flow."""
    dependsOn: Annotated[list[str], AnyForm]
    """The steps that must end first."""
    when: Literal["success", "failure", "always"]
    """The outcome of those steps on which this one runs."""
    maxRetry: int
    """How many times a failed job is submitted again."""
    backoff: Seconds
    """The seconds before the first retry. The wait doubles with each further one."""
    timeout: NotRequired[Seconds]
    """The time limit of each attempt, in seconds."""
    job: NotRequired[dict[str, Any]]
    """A job's spec as written, since any of its fields may hold a reference."""
    template: NotRequired[str]
    """The name of a JobTemplate in the flow's namespace."""
    parameters: NotRequired[dict[str, Any]]
    """The values of the template's parameters."""
    patch: NotRequired[dict[str, Any]]
    """Under `jobSpec`, changes to merge into the template's spec."""
    forEach: NotRequired[Any]
    """The step runs a job for each item of a list, or of a sweep: a mapping with `array`, `grid` or both."""
    parallelism: NotRequired[int]
    """The most items that run at once."""


class FlowSpec(Model):
    """Jobs that run in the order of their dependencies."""

    parameters: list[Parameter]
    """Each has a default, which is its value in this run."""
    policies: list[FlowPolicy]
    """At most one."""
    jobRetainPolicy: Literal["retain", "delete"]
    """Whether the flow's jobs are kept or deleted once the flow has completed."""
    steps: list[StepSpec]
    """In the order in which they were written."""
    queue: NotRequired[str]
    """The queue of each job that names none."""
    code: NotRequired[JobCode]
    """The code of each job that names none."""
    after: NotRequired[After]
    """The flow starts once all of these have ended as it says, and is aborted if one cannot."""
    mail: NotRequired[MailWish]
    """Mails the owner when the flow ends: in any way, or with `failure` only if it has not completed."""
    suspend: NotRequired[bool]
    """Whether the flow starts suspended. In a JobFlow object, changing it suspends or resumes the flow."""


class FlowManifest(Model):
    """A JobFlow as admitted, with its defaults filled."""

    apiVersion: str
    """Always `batchyard.io/v1`, in whichever form the flow was written."""
    kind: Literal["JobFlow"]
    """The kind of manifest."""
    metadata: ObjectMeta
    """The name is unique among the unfinished flows of the namespace."""
    spec: FlowSpec
    """What to run."""
