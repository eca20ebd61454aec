from typing import Any

from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers

from batchyard.api.errors import WithWarnings
from batchyard.api.model_field import ModelField
from batchyard.jobs.models import Job, JobEvent, Pod
from batchyard.jobs.pods.manifest import pod_name
from batchyard.jobs.reasons import why_waiting
from batchyard.jobs.redaction import Reader
from batchyard.jobs.spec import AdoptedJobManifest, JobManifest
from batchyard.jobs.state import Phase, PodPhase
from batchyard.manifests.field import INT32_MAX
from batchyard_scheduler.model.resources import format_resources

JOB_PHASES = [each.value for each in Phase]
POD_PHASES = [each.value for each in PodPhase]


class JobSummarySerializer(serializers.Serializer[Job]):
    id = serializers.UUIDField()
    name = serializers.CharField()
    namespace = serializers.CharField()
    queue = serializers.CharField()
    owner = serializers.CharField(source="owner.username")
    parent = serializers.CharField(help_text="`flow/ID` or `cronjob/ID`, if one of those submitted it.")  # type: ignore[assignment]
    source = serializers.CharField(help_text="`KIND/NAME`, if another operator makes its pods.")  # type: ignore[assignment]
    labels = serializers.DictField(child=serializers.CharField())
    priority = serializers.IntegerField()
    phase = serializers.ChoiceField(JOB_PHASES)
    reason = serializers.SerializerMethodField(help_text="Why it waits; empty when it does not.")
    reasonCode = serializers.SerializerMethodField("get_reason_code")
    message = serializers.CharField(help_text="How it ended.")
    exitCode = serializers.IntegerField(
        source="exit_code", allow_null=True, help_text="0 if Completed; if Failed, the first failed pod's."
    )
    retries = serializers.IntegerField()
    evictions = serializers.IntegerField()
    pods = serializers.DictField(source="counts", child=serializers.IntegerField())
    submittedAt = serializers.DateTimeField(source="submitted_at")
    startedAt = serializers.DateTimeField(source="started_at", allow_null=True)
    finishedAt = serializers.DateTimeField(source="finished_at", allow_null=True)

    def get_reason(self, job: Job) -> str:
        return why_waiting(job, self.context.get("reader")).message

    def get_reason_code(self, job: Job) -> str:
        return why_waiting(job).code


class SubmittedJobsSerializer(serializers.Serializer[None]):
    """The answer to a list of manifests, in their order."""

    results = JobSummarySerializer(many=True)
    warnings = serializers.ListField(child=serializers.CharField())


class JobSerializer(WithWarnings, JobSummarySerializer):
    manifest = serializers.SerializerMethodField(help_text="As admitted, with its defaults filled.")

    @extend_schema_field(ModelField(JobManifest | AdoptedJobManifest))
    def get_manifest(self, job: Job) -> JobManifest:
        return job.manifest()


class PodSerializer(serializers.Serializer[Pod]):
    name = serializers.SerializerMethodField()
    task = serializers.CharField()
    index = serializers.IntegerField()
    attempt = serializers.IntegerField()
    node = serializers.CharField()
    requests = serializers.SerializerMethodField()
    devices = serializers.SerializerMethodField(
        help_text="Its shared GPU, and the devices of its DRA claims."
    )
    phase = serializers.ChoiceField(POD_PHASES, help_text="The last that was seen.")
    exitCode = serializers.IntegerField(source="exit_code", allow_null=True)
    reason = serializers.CharField()
    message = serializers.CharField()
    restarts = serializers.IntegerField()
    fate = serializers.CharField(help_text="What the cluster did to it: Refused, Invalid or Lost.")
    dismissal = serializers.CharField(help_text="Why Batchyard deleted the pod.")
    stopCause = serializers.CharField(
        source="stop_cause", help_text="Why Batchyard stopped the pod. Such a pod does not count as failed."
    )
    gone = serializers.BooleanField(help_text="Whether the cluster no longer has it.")
    stuckSince = serializers.DateTimeField(
        source="stuck_since", allow_null=True, help_text="If it far outlasted its grace period."
    )
    placedAt = serializers.DateTimeField(source="placed_at")
    startedAt = serializers.DateTimeField(source="started_at", allow_null=True)
    finishedAt = serializers.DateTimeField(source="finished_at", allow_null=True)

    def get_name(self, pod: Pod) -> str:
        return pod.name or pod_name(pod.job.name, pod.job.id, pod.task, pod.index, pod.attempt)

    def get_devices(self, pod: Pod) -> list[str]:
        return [each["device"] for each in pod.devices or ()]

    def get_requests(self, pod: Pod) -> dict[str, str]:
        return format_resources(pod.request)


class EventSerializer(serializers.Serializer[JobEvent]):
    at = serializers.DateTimeField()
    type = serializers.CharField()
    message = serializers.SerializerMethodField()

    def get_message(self, event: JobEvent) -> str:
        reader: Reader = self.context["reader"]
        return reader.read_event(event)


class EvictionSerializer(serializers.Serializer[dict[str, Any]]):
    at = serializers.DateTimeField()
    cause = serializers.CharField(
        help_text="Reclaimed, Preempted, Moved, StaleGang, Reserved, Maintenance or OverBudget."
    )
    forJob = serializers.DictField(
        child=serializers.CharField(), allow_null=True, help_text="Its id and name, if you may view it."
    )
    message = serializers.CharField()
    pods = serializers.IntegerField()
    outcome = serializers.CharField(help_text="Asked, Done or Refused.")


class WhySerializer(serializers.Serializer[dict[str, Any]]):
    name = serializers.CharField()
    queue = serializers.CharField()
    phase = serializers.ChoiceField(JOB_PHASES)
    message = serializers.CharField()
    reason = serializers.CharField()
    reasonCode = serializers.CharField()
    position = serializers.IntegerField(
        allow_null=True, help_text="From 1, among the jobs of its queue that wait only for room."
    )
    ahead = serializers.ListField(child=serializers.CharField(), help_text="The first five before it.")
    estimatedStart = serializers.DateTimeField(allow_null=True, help_text="Where time limits allow one.")
    note = serializers.CharField(help_text="Why there is no position, where that needs saying.")
    evictions = EvictionSerializer(many=True, help_text="Newest first.")


class FeasibilityCheckSerializer(serializers.Serializer[Any]):
    outcome = serializers.CharField(help_text="Starts, Waits, NeverFits or Fails.")
    reason = serializers.CharField()
    warnings = serializers.ListField(child=serializers.CharField())


class SubmitQuerySerializer(serializers.Serializer[None]):
    single = serializers.BooleanField(
        required=False, help_text="Refuse any number of jobs but one, and answer with that job, not a list."
    )


class LogQuerySerializer(serializers.Serializer[None]):
    task = serializers.CharField(required=False, max_length=63)
    index = serializers.IntegerField(required=False, min_value=0, max_value=INT32_MAX)
    attempt = serializers.IntegerField(
        required=False, min_value=1, max_value=INT32_MAX, help_text="By default, each replica's latest."
    )
    container = serializers.CharField(required=False, max_length=63)
    follow = serializers.BooleanField(
        required=False, help_text="Go on until the job stops, through restarts."
    )
    markAttempts = serializers.BooleanField(
        required=False, help_text="With `follow`, a line `(attempt N)` stands where a replica runs again."
    )
    tail = serializers.IntegerField(
        required=False, min_value=0, max_value=INT32_MAX, help_text="Only the last so many lines of each log."
    )


class OutcomeSerializer(serializers.Serializer[Any]):
    id = serializers.UUIDField()
    name = serializers.CharField()
    phase = serializers.ChoiceField(JOB_PHASES)
    error = serializers.CharField(help_text="Why the command did not apply to this job, if it did not.")


class BulkResultSerializer(serializers.Serializer[Any]):
    results = OutcomeSerializer(many=True)
