"""The model of an admitted CronJob."""

from typing import Literal, NotRequired

from batchyard.jobs.spec import JobSpec
from batchyard.manifests.model import Model, ObjectMeta, TemplateMeta, WholeSeconds
from batchyard_jobflow.flows.spec import FlowSpec


class ScheduledJob(Model):
    """The job that a CronJob submits."""

    metadata: TemplateMeta
    """The labels and annotations of each job."""
    spec: JobSpec
    """The spec of each job."""


class ScheduledFlow(Model):
    """The flow that a CronJob starts."""

    metadata: TemplateMeta
    """The labels and annotations of each flow."""
    spec: FlowSpec
    """The spec of each flow."""


class CronJobSpec(Model):
    """Starts a run at set times. It has either `jobTemplate` or `flowTemplate`."""

    schedule: str
    """The times, in cron's notation."""
    timeZone: str
    """The IANA time zone in which the schedule is read."""
    concurrencyPolicy: Literal["Allow", "Forbid", "Replace"]
    """What to do if a run is due while an earlier one is unfinished."""
    suspend: bool
    """While true, no run starts on schedule."""
    successfulJobsHistoryLimit: int
    """How many completed runs are kept."""
    failedJobsHistoryLimit: int
    """How many failed runs are kept."""
    startingDeadlineSeconds: NotRequired[WholeSeconds]
    """A run that is later than this is skipped."""
    jobTemplate: NotRequired[ScheduledJob]
    """The job to submit."""
    flowTemplate: NotRequired[ScheduledFlow]
    """The flow to start."""


class CronJobManifest(Model):
    """A CronJob as admitted, with its defaults filled."""

    apiVersion: str
    """As written, because Volcano reads some schedules differently."""
    kind: Literal["CronJob"]
    """The kind of manifest."""
    metadata: ObjectMeta
    """The name is unique in the namespace."""
    spec: CronJobSpec
    """What to run, and when."""
