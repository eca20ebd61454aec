"""The form for a job of identical pods, and the manifest that it produces."""

import re
import secrets
from typing import Any

from django import forms
from django.http import QueryDict

from batchyard.jobs.admission import MAX_PODS
from batchyard.jobs.hooks import hooks_for
from batchyard.jobs.models import Upload
from batchyard.manifests.field import Field
from batchyard.manifests.kinds import Admitted, admit
from batchyard.queues.models import PriorityClass
from batchyard.queues.permissions import Permissions
from batchyard.queues.rules import ANY
from batchyard_client.job_builder import job_manifest
from batchyard_client.sweep_builder import read_grid, sweep_manifest
from batchyard_frontend.submit.submission_form import SubmissionForm, Values, queue_choices

_FRAMEWORKS = {"": "None", "pytorch": "PyTorch", "tensorflow": "TensorFlow", "mpi": "MPI", "ray": "Ray"}
_ENDINGS = {"success": "Succeeded", "failure": "Failed or been cancelled", "any": "Ended in any way"}
_UPLOADS_LISTED = 30
_MAIL = {"": "Never", "end": "When it ends", "failure": "If it fails"}
_PLACES = {
    r"metadata\.name": "name",
    r"metadata\.namespace": "namespace",
    r"metadata\.labels.*": "labels",
    r"spec\.queue": "queue",
    r"spec\.activeDeadlineSeconds": "time_limit",
    r"spec\.gpuModels.*": "gpu_models",
    r"spec\.after.*": "after",
    r"spec\.secrets.*": "secrets",
    r"spec\.code.*": "code",
    r"spec\.steps\[0\]\.forEach\.array": "array",
    r"grid|spec\.steps\[0\]\.forEach.*": "grid",
    r"spec\.artifacts.*": "artifacts",
    r"spec\.priorityClassName": "priority",
    r"spec\.volumes.*": "volumes",
    r"spec\.tasks|spec\.tasks\[\d\]\.replicas": "replicas",
    r"spec\.plugins.*": "framework",
    r".*\.image": "image",
    r".*\.env\b.*": "env",
    r".*\.cpu": "cpu",
    r".*\.memory": "memory",
    r".*/gpu": "gpus",
}


def _text(example: str = "", rows: int = 0, required: bool = False, **options: Any) -> forms.CharField:
    attributes = {
        "placeholder": example and f"e.g. {example}",
        "autocapitalize": "none",
        "spellcheck": "false",
    }
    widget = forms.Textarea(attributes | {"rows": rows}) if rows else forms.TextInput(attributes)
    return forms.CharField(widget=widget, required=required, **options)


def _number(low: int, high: int, **options: Any) -> forms.IntegerField:
    """A browser would send a number input that holds no number as empty, and so as the default."""
    widget = forms.TextInput({"inputmode": "numeric"})
    return forms.IntegerField(min_value=low, max_value=high, required=False, widget=widget, **options)


def _upload_label(upload: Upload) -> str:
    return f"{upload.name[:30]}, {upload.sent_at:%d %b %H:%M} UTC"


class JobForm(SubmissionForm):
    image = _text("pytorch/pytorch:latest", required=True)
    command = _text("python train.py", rows=3, help_text="Run by sh. Leave it empty for the image's own.")
    name = _text(help_text="Generated if empty.")
    queue = forms.ChoiceField()
    replicas = _number(1, MAX_PODS, initial=1)
    gpus = forms.FloatField(
        min_value=0,
        max_value=1024,
        required=False,
        widget=forms.TextInput({"inputmode": "decimal"}),
        label="GPUs per pod",
        help_text="Or a share, such as 0.5.",
        initial=0,
    )
    gpu_models = _text("A100, H100", label="GPU models", help_text="Any one of these, for all pods.")
    cpu = _text("4", label="CPUs per pod")
    memory = _text("16Gi", label="Memory per pod")
    framework = forms.ChoiceField(choices=_FRAMEWORKS, required=False)
    priority = forms.ChoiceField(required=False)
    retries = _number(0, 1000, initial=0)
    time_limit = _text("1h30m", help_text="In s, m, h or d. A bare number is seconds.")
    after = _text("prepare-data", label="Start after", help_text="Jobs, sweeps or flows.")
    after_when = forms.ChoiceField(
        choices=_ENDINGS, required=False, initial="success", label="Once they have"
    )
    array = _text("0-199%20", help_text="A job for each index; at most the number after % at once.")
    grid = _text("lr=0.1,0.01", rows=2, help_text="A job for each combination. One parameter per line.")
    code = forms.ChoiceField(required=False, help_text="A folder that you have sent with --code.")
    artifacts = _text("out", rows=2, help_text="One file or folder to keep per line.")
    secrets = _text("wandb", help_text="Your own, from your account page.")
    mail = forms.ChoiceField(choices=_MAIL, required=False, label="Mail me")
    labels = _text("project=llama", rows=2, help_text="One label per line.")
    namespace = _text(help_text="The queue's, if empty.")
    env = _text("NAME=value", rows=2, label="Environment", strip=False, help_text="One variable per line.")
    volumes = _text(
        "claim-name:/data", rows=2, help_text="One PersistentVolumeClaim per line, with its mount path."
    )

    def __init__(self, permissions: Permissions, data: QueryDict | None, queue: str) -> None:
        super().__init__(permissions, data)
        queues = queue_choices(permissions)
        self.has_queues = bool(queues)
        if queue and (queue, queue) not in queues:  # no other queue takes the place of the one asked for
            queues.insert(0, ("", "Choose…"))
        self.initial = {"queue": queue or (queues[0][0] if queues else "")}
        classes = PriorityClass.objects.order_by("name").values_list("name", "manifest__value")
        sent = Upload.objects.filter(user=permissions.user).order_by("-sent_at")
        choices = {
            "queue": queues,
            "code": [
                ("", "None"),
                *((each.snapshot_id, _upload_label(each)) for each in sent[:_UPLOADS_LISTED]),
            ],
            "priority": [("", "Default"), *((name, f"{name} ({value})") for name, value in classes)],
        }
        for name, each in choices.items():
            self.fields[name].choices = each  # type: ignore[attr-defined]

    def job(self, values: Values) -> Admitted:
        """Of a sweep, it stands for each item."""
        job = admit(Field(self.manifest(values)), ["Job"], hooks_for(self.permissions.user))
        self.sweep(values)
        return job

    def sweep(self, values: Values) -> Admitted | None:
        if (manifest := self.whole_manifest(values))["kind"] == "Job":
            return None
        return admit(Field(manifest), ["JobFlow"], hooks_for(self.permissions.user))

    def whole_manifest(self, values: Values) -> dict[str, Any]:
        if not (values["array"] or values["grid"]):
            return self.manifest(values)
        grid = read_grid(values["grid"])
        return sweep_manifest(self.manifest(values), array=values["array"] or None, grid=grid)

    def stand_ins(self) -> Values:
        empty = {
            name: None if isinstance(each, forms.IntegerField) else "" for name, each in self.fields.items()
        }
        return empty | {
            "image": "image",
            "queue": self.cleaned_data.get("queue", ""),
            "env": [],
            "volumes": [],
        }

    def fields_behind(self, place: str) -> list[str]:
        return [name for pattern, name in _PLACES.items() if re.fullmatch(pattern, place)][:1]

    def clean_memory(self) -> str:
        if re.fullmatch(r"[1-9][0-9]{0,5}", memory := self.cleaned_data["memory"]):
            raise forms.ValidationError(
                f"That is {memory} bytes. Add a unit, as in {memory}Mi or {memory}Gi."
            )
        return str(memory)

    def clean_env(self) -> list[tuple[str, str]]:
        return self._pairs("env", "=", "NAME=value")

    def clean_grid(self) -> list[tuple[str, str]]:
        return self._pairs("grid", "=", "name=a,b")

    def clean_labels(self) -> list[tuple[str, str]]:
        return [(key, value.strip()) for key, value in self._pairs("labels", "=", "key=value")]

    def clean_volumes(self) -> list[tuple[str, str]]:
        return [(claim, path.strip()) for claim, path in self._pairs("volumes", ":", "claim-name:/path")]

    def clean(self) -> None:
        if self.cleaned_data.get("framework") == "ray" and self.cleaned_data.get("command"):
            self.add_error("command", "Ray starts its own; send work to the head once it runs.")

    def manifest(self, given: Values) -> dict[str, Any]:
        allowed = self.permissions.policy.rules(given["queue"]).namespaces
        usual = "default" if "default" in allowed else next((each for each in allowed if each != ANY), None)
        command = given["command"].replace("\r\n", "\n")
        manifest = job_manifest(
            given["image"],
            ["sh", "-c", command] if command else (),
            name=given["name"] or f"job-{secrets.token_hex(3)}",
            namespace=given["namespace"] or usual,
            queue=given["queue"],
            priority_class=given["priority"],
            labels=dict(given["labels"]),
            replicas=given["replicas"] or 1,
            gpus=given["gpus"] or 0,
            gpu_models=given["gpu_models"].replace(",", " ").split(),
            cpu=given["cpu"],
            memory=given["memory"],
            framework=given["framework"],
            env=dict(given["env"]),
            volumes=list(given["volumes"]),
            code={"digest": given["code"]} if given["code"] else None,
            artifacts=[each.strip() for each in given["artifacts"].splitlines() if each.strip()],
            secrets=given["secrets"].replace(",", " ").split(),
            mail=given["mail"],
            retries=given["retries"] or 0,
            time_limit=given["time_limit"],
            spec={
                "after": [
                    {"name": name, "when": given["after_when"] or "success"}
                    for name in given["after"].replace(",", " ").split()
                ]
            },
        )
        manifest["spec"].setdefault("plugins", {"env": []})  # for the pods that scaling may add
        return manifest

    def _pairs(self, name: str, separator: str, example: str) -> list[tuple[str, str]]:
        pairs = []
        for number, line in enumerate(re.split(r"\r?\n", self.cleaned_data[name]), 1):
            key, found, value = line.partition(separator)
            if line.strip() and not (found and key.strip()):
                raise forms.ValidationError(f"Line {number} is not like {example}.")
            pairs += [(key.strip(), value)] * bool(found)
        return pairs
