from datetime import datetime
from typing import Any

from django.utils import timezone
from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers

from batchyard.api.authentication import caller
from batchyard.api.errors import WithWarnings
from batchyard.api.model_field import ModelField
from batchyard.jobs.redaction import Reader
from batchyard_jobflow.confirmations import schedules_to_warn_of
from batchyard_jobflow.flows.report import describe_steps
from batchyard_jobflow.flows.spec import FlowManifest
from batchyard_jobflow.job_templates.spec import JobTemplateManifest, Parameter
from batchyard_jobflow.models import Flow, FlowPhase, JobTemplate, Schedule, StepPhase, by_phase
from batchyard_jobflow.schedules.firing import active_runs, timetable_of
from batchyard_jobflow.schedules.spec import CronJobManifest

FLOW_PHASES = [each.value for each in FlowPhase]
STEP_PHASES = [each.value for each in StepPhase]


class OwnedSerializer(serializers.Serializer[Any]):
    id = serializers.UUIDField()
    name = serializers.CharField()
    namespace = serializers.CharField()
    owner = serializers.CharField(source="owner.username")
    queue = serializers.CharField(help_text="The nearest queue that holds all its jobs, if one does.")
    createdAt = serializers.DateTimeField(source="created_at")


class TemplateSummarySerializer(OwnedSerializer):
    author = serializers.CharField(
        source="author.username", help_text="Who last applied it. Its jobs may do only what they may."
    )
    parameters = ModelField(list[Parameter], source="manifest.spec.parameters")
    manifest = ModelField(JobTemplateManifest)


class UsedBySerializer(serializers.Serializer[Any]):
    cronjobs = serializers.ListField(child=serializers.CharField(), help_text="Those that you may view.")
    others = serializers.IntegerField(help_text="How many more, if you may delete the template.")


class TemplateSerializer(WithWarnings, TemplateSummarySerializer):
    usedBy = serializers.SerializerMethodField("get_used_by", help_text="The schedules that use it.")

    @extend_schema_field(UsedBySerializer)
    def get_used_by(self, template: JobTemplate) -> dict[str, Any]:
        schedules, hidden = schedules_to_warn_of(caller(self.context["request"]), template)
        return {"cronjobs": [each.name for each in schedules], "others": hidden}


class ItemSerializer(serializers.Serializer[Any]):
    index = serializers.IntegerField(help_text="In an array, as it was written. Otherwise its position.")
    value = serializers.JSONField(allow_null=True)
    phase = serializers.ChoiceField(STEP_PHASES)
    message = serializers.CharField()
    jobs = serializers.ListField(child=serializers.DictField(), help_text="The id and name of each attempt.")


class StepSerializer(serializers.Serializer[Any]):
    phase = serializers.ChoiceField(STEP_PHASES)
    message = serializers.CharField(help_text="Why it waits, failed or was skipped.")
    dependsOn = serializers.ListField(child=serializers.CharField())
    when = serializers.CharField()
    fansOut = serializers.BooleanField()
    outputs = serializers.DictField()
    retries = serializers.IntegerField()
    itemCounts = serializers.DictField(child=serializers.IntegerField(), help_text="Of all its items.")
    items = ItemSerializer(
        many=True,
        help_text="One, unless it fans out; none before it starts. Of a sweep, or a list of over 5,000, "
        "only the first 100: the flow's `items/` has all.",
    )
    earlierJobs = serializers.ListField(
        child=serializers.DictField(), help_text="The id and name of each job that a retry made out of date."
    )
    startedAt = serializers.DateTimeField(allow_null=True)
    finishedAt = serializers.DateTimeField(allow_null=True)


class FlowSummarySerializer(OwnedSerializer):
    phase = serializers.ChoiceField(FLOW_PHASES)
    message = serializers.CharField(help_text="The first step to fail, or who aborted it.")
    parent = serializers.CharField(help_text="`cronjob/ID`, if one started it.")  # type: ignore[assignment]
    labels = serializers.DictField(child=serializers.CharField())
    stepCounts = serializers.DictField(source="step_counts", child=serializers.IntegerField())
    itemCounts = serializers.SerializerMethodField("get_item_counts", help_text="Null unless it is a sweep.")
    startedAt = serializers.DateTimeField(source="started_at", allow_null=True)
    finishedAt = serializers.DateTimeField(source="finished_at", allow_null=True)

    def get_item_counts(self, flow: Flow) -> dict[str, int] | None:
        return by_phase(flow.item_counts) if flow.is_sweep else None


class FlowWithManifestSerializer(FlowSummarySerializer):
    manifest = ModelField(FlowManifest)


class FlowSerializer(WithWarnings, FlowWithManifestSerializer):
    steps = serializers.SerializerMethodField(help_text="By name, in an order in which they can run.")

    @extend_schema_field(serializers.DictField(child=StepSerializer()))
    def get_steps(self, flow: Flow) -> dict[str, Any]:
        reader = Reader(caller(self.context["request"]))
        steps: Any = describe_steps(flow, reader, self.context.get("with_items", True))
        return dict(zip(steps, StepSerializer(list(steps.values()), many=True).data, strict=True))


class ScheduleSummarySerializer(OwnedSerializer):
    schedule = serializers.CharField(source="manifest.spec.schedule")
    timeZone = serializers.CharField(source="manifest.spec.timeZone")
    suspend = serializers.BooleanField(source="is_suspended")
    message = serializers.CharField(help_text="What became of its latest time, if not a plain start.")
    nextScheduleTime = serializers.SerializerMethodField("get_next_time")
    lastScheduleTime = serializers.DateTimeField(source="last_scheduled_at", allow_null=True)
    lastSuccessfulTime = serializers.DateTimeField(source="last_succeeded_at", allow_null=True)

    def get_next_time(self, schedule: Schedule) -> datetime | None:
        return None if schedule.is_suspended else next(timetable_of(schedule).after(timezone.now()), None)


class ScheduleSerializer(WithWarnings, ScheduleSummarySerializer):
    active = serializers.SerializerMethodField(help_text="The id and name of each run under way.")
    manifest = ModelField(CronJobManifest)

    def get_active(self, schedule: Schedule) -> list[dict[str, str]]:
        return [{"id": str(each.id), "name": each.name} for each in active_runs(schedule)]


class TriggeredSerializer(serializers.Serializer[Any]):
    kind = serializers.CharField(help_text="Job or JobFlow.")
    id = serializers.UUIDField()
    name = serializers.CharField()
