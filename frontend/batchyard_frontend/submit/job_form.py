"""The form for a job of identical pods, and the manifest that it produces."""

import re
import secrets
from typing import Any

from django import forms
from django.http import QueryDict

from batchyard.jobs.admission import MAX_PODS
from batchyard.jobs.hooks import hooks_for
from batchyard.manifests.field import Field
from batchyard.manifests.kinds import API_VERSION, Admitted, admit
from batchyard.queues.models import PriorityClass
from batchyard.queues.permissions import Permissions
from batchyard.queues.rules import ANY
from batchyard_client.shorthand import literal, without_blanks
from batchyard_frontend.submit.submission_form import SubmissionForm, Values, queue_choices

_FRAMEWORKS = {"": "None", "pytorch": "PyTorch", "tensorflow": "TensorFlow", "mpi": "MPI", "ray": "Ray"}
_LEADERS = {"pytorch": "master", "mpi": "master", "ray": "head"}
_SSH_SERVER = "mkdir -p /var/run/sshd && exec /usr/sbin/sshd -D"
_PLACES = {
    r"metadata\.name": "name",
    r"metadata\.namespace": "namespace",
    r"spec\.queue": "queue",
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


class JobForm(SubmissionForm):
    image = _text("pytorch/pytorch:latest", required=True)
    command = _text("python train.py", rows=3, help_text="Run by sh. Leave it empty for the image's own.")
    name = _text(help_text="Generated if empty.")
    queue = forms.ChoiceField()
    replicas = _number(1, MAX_PODS, initial=1)
    gpus = _number(0, 1024, label="GPUs per pod", initial=0)
    cpu = _text("4", label="CPUs per pod")
    memory = _text("16Gi", label="Memory per pod")
    framework = forms.ChoiceField(choices=_FRAMEWORKS, required=False)
    priority = forms.ChoiceField(required=False)
    retries = _number(0, 1000, initial=0)
    minutes = _number(1, 10**6, label="Time limit, minutes")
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
        choices = {
            "queue": queues,
            "priority": [("", "Default"), *((name, f"{name} ({value})") for name, value in classes)],
        }
        for name, each in choices.items():
            self.fields[name].choices = each  # type: ignore[attr-defined]

    def job(self, values: Values) -> Admitted:
        return admit(Field(self.manifest(values)), ["Job"], hooks_for(self.permissions.user))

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

    def clean_env(self) -> list[dict[str, str]]:
        return [
            {"name": key, "value": literal(value)} for key, value in self._pairs("env", "=", "NAME=value")
        ]

    def clean_volumes(self) -> list[dict[str, str]]:
        pairs = self._pairs("volumes", ":", "claim-name:/path")
        return [{"volumeClaimName": claim, "mountPath": path.strip()} for claim, path in pairs]

    def clean(self) -> None:
        if self.cleaned_data.get("framework") == "ray" and self.cleaned_data.get("command"):
            self.add_error("command", "Ray starts its own; send work to the head once it runs.")

    def manifest(self, given: Values) -> dict[str, Any]:
        framework, retries = given["framework"], given["retries"]
        restart = {"events": ["PodFailed"], "action": "RestartJob", "maxRetry": retries}
        spec = {
            "queue": given["queue"],
            "priorityClassName": given["priority"] or None,
            "activeDeadlineSeconds": given["minutes"] and given["minutes"] * 60,
            "policies": [restart] if retries else None,
            "plugins": {"env": []} | ({framework: []} if framework else {}),
            "volumes": given["volumes"],
            "tasks": _tasks(given),
        }
        allowed = self.permissions.policy.rules(given["queue"]).namespaces
        usual = "default" if "default" in allowed else next((each for each in allowed if each != ANY), None)
        metadata = {
            "name": given["name"] or f"job-{secrets.token_hex(3)}",
            "namespace": given["namespace"] or usual,
        }
        manifest: dict[str, Any] = without_blanks(
            {"apiVersion": API_VERSION, "kind": "Job", "metadata": metadata, "spec": spec}
        )
        return manifest

    def _pairs(self, name: str, separator: str, example: str) -> list[tuple[str, str]]:
        pairs = []
        for number, line in enumerate(re.split(r"\r?\n", self.cleaned_data[name]), 1):
            key, found, value = line.partition(separator)
            if line.strip() and not (found and key.strip()):
                raise forms.ValidationError(f"Line {number} is not like {example}.")
            pairs += [(key.strip(), value)] * bool(found)
        return pairs


def _tasks(given: Values) -> list[dict[str, Any]]:
    framework, replicas = given["framework"], given["replicas"] or 1
    command = given["command"].replace("\r\n", "\n")
    if not (leader := _LEADERS.get(framework)):
        return [_task(given, "worker", replicas, command)]
    first = _task(given, leader, 1, command)
    if framework != "mpi":
        return [first, *([_task(given, "worker", replicas - 1, command)] if replicas > 1 else [])]
    # The command is a launcher beside the workers, which only take its connections.
    first["template"]["spec"]["containers"][0]["resources"] = {}
    first |= {
        "dependsOn": {"name": ["worker"]},
        "policies": [{"event": "TaskCompleted", "action": "CompleteJob"}],
    }
    return [first, _task(given, "worker", replicas, _SSH_SERVER)]


def _task(given: Values, name: str, replicas: int, command: str) -> dict[str, Any]:
    limits = {"cpu": given["cpu"], "memory": given["memory"], "nvidia.com/gpu": given["gpus"]}
    container = {
        "name": name if given["framework"] == "ray" else "main",
        "image": given["image"],
        "command": ["sh", "-c", literal(command)] if command else None,
        "env": given["env"],
        "resources": {"limits": {key: amount for key, amount in limits.items() if amount}},
    }
    return {"name": name, "replicas": replicas, "template": {"spec": {"containers": [container]}}}
