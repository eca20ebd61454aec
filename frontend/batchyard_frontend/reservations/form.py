"""A reservation's manifest as a form, with its times in the reader's zone."""

from copy import deepcopy
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from django import forms
from django.http import QueryDict

from batchyard.core.errors import Problem
from batchyard.manifests.kinds import API_VERSION
from batchyard.queues.models import Reservation
from batchyard.queues.permissions import Permissions, Role
from batchyard_frontend.queues.base_form import Manifest, ManifestsForm
from batchyard_frontend.queues.fields import Labels, Text
from batchyard_scheduler.model.devices import GPU
from batchyard_scheduler.model.gpu_models import split_name

_LOCAL = "%Y-%m-%dT%H:%M"
_TIMES = ("start", "end")


class ReservationForm(ManifestsForm):
    model = Reservation
    noun = "reservation"
    saved_page = "calendar:reservation"

    def __init__(
        self,
        permissions: Permissions,
        stored: Manifest | None,
        data: QueryDict | None,
        zone: ZoneInfo,
        start: datetime,
    ) -> None:
        """`start` is offered for a new one."""
        super().__init__(data)
        self.stored = stored
        spec: Manifest = (
            stored["spec"]
            if stored
            else {"start": start.isoformat(), "end": (start + timedelta(hours=8)).isoformat()}
        )
        others = dict(spec.get("resources", {}))
        gpus = next((name for name in others if split_name(name)[0] == GPU), GPU)
        queues = [(each, each) for each in sorted(permissions.queues(Role.ADMIN))]
        choices = queues + [("", "None: maintenance")] * permissions.user.is_superuser
        fields = {
            "name": forms.CharField(label="Name", help_text="The name cannot be changed later."),
            "queue": forms.ChoiceField(
                label="Queue", choices=choices, initial=spec.get("queue", "" if stored else None)
            ),
            **{
                key: forms.CharField(
                    label=key.title(),
                    widget=forms.TextInput({"type": "datetime-local"}),
                    initial=datetime.fromisoformat(spec[key]).astimezone(zone).strftime(_LOCAL),
                )
                for key in _TIMES
            },
            "zone": forms.CharField(label="Time zone", initial=zone.key),
            "gpus": Text(label="GPUs", initial=others.pop(gpus, None)),
            "model": Text(label="GPU model", initial=split_name(gpus)[1], help_text="Empty is any."),
            "resources": Labels(
                label="Other resources", initial=others, help_text="Such as cpu=64, memory=512Gi."
            ),
            "nodeSelector": Labels(
                label="Only nodes with these labels",
                initial=spec.get("nodeSelector"),
                help_text="As key=value, with commas.",
            ),
            "lend": forms.BooleanField(
                label="Lend what is unused",
                initial=spec.get("lend", True),
                help_text="Borrowers are evicted when the queue needs it.",
            ),
        }
        for key, field in fields.items():
            field.required = key in ("name", "zone", *_TIMES)
            if not (stored and key == "name"):
                self.add_field(key, field)

    def clean(self) -> None:
        given = self.cleaned_data
        if Reservation.objects.filter(name=given.get("name", "")).exists():
            self.add_error("name", f"Reservation {given['name']} exists already.")
        if given.get("model") and not given.get("gpus"):
            self.add_error("gpus", "Say how many of that model.")
        try:
            zone = ZoneInfo(given.get("zone", "UTC"))
        except (ValueError, KeyError, OSError):
            self.add_error("zone", "Give a time zone such as Europe/Oslo.")
            return
        self._times = {key: time for key in _TIMES if key in given and (time := self._read_time(key, zone))}

    def manifests(self) -> list[Manifest]:
        given = self.cleaned_data
        if self.errors:
            return []
        manifest = deepcopy(self.stored) or {
            "apiVersion": API_VERSION,
            "kind": "Reservation",
            "metadata": {"name": given["name"]},
        }
        gpus = {f"{GPU}@{given['model']}".removesuffix("@"): given["gpus"]} if given["gpus"] else {}
        spec = self._times | {"resources": gpus | given["resources"], "nodeSelector": given["nodeSelector"]}
        return [
            manifest
            | {"spec": spec | ({"queue": given["queue"], "lend": given["lend"]} if given["queue"] else {})}
        ]

    def field_for(self, problem: Problem) -> str:
        key, _, resource = problem.field.partition(".")[2].partition(".")
        if key == "resources" and (
            resource.startswith(GPU) or not (resource or self.cleaned_data.get("resources"))
        ):
            return "gpus"
        return key

    def rivals_of(self, name: str) -> list[str]:
        return []

    def changes(self) -> list[tuple[str, str, str]]:
        return super().changes() if self.stored else []

    def _read_time(self, key: str, zone: ZoneInfo) -> str | None:
        """A time that is left as it was keeps its seconds, and its place in an hour that comes twice."""
        if self.stored and not {key, "zone"} & set(self.changed_data):
            return str(self.stored["spec"][key])
        try:
            written = datetime.fromisoformat(self.cleaned_data[key]).replace(tzinfo=zone)
            is_skipped = written.astimezone(UTC).astimezone(zone).time() != written.time()
        except (ValueError, OverflowError):
            self.add_error(key, "Give a date and a time.")
            return None
        if is_skipped:
            self.add_error(key, "The clocks skip this time, for daylight saving.")
        return written.isoformat()
