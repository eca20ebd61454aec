"""The form for a job of identical pods, and the manifest that it produces."""

import re
import secrets
from typing import Any

from django import forms

from batchyard.jobs.admission import MAX_PODS
from batchyard.manifests.kinds import API_VERSION
from batchyard.manifests.shorthand import literal, without_blanks
from batchyard.queues.models import PriorityClass
from batchyard.queues.permissions import Permissions
from batchyard.queues.rules import ANY
from batchyard_frontend.forms import PlainForm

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


def _text(example: str, rows: int = 0, required: bool = False, **options: Any) -> forms.CharField:
    attributes = {"placeholder": example, "autocapitalize": "none", "spellcheck": "false"}
    widget = forms.Textarea(attributes | {"rows": rows}) if rows else forms.TextInput(attributes)
    return forms.CharField(widget=widget, required=required, **options)


def queue_choices(permissions: Permissions) -> list[tuple[str, str]]:
    """Returns the open leaf queues, starting with those in which the user has a role."""
    tree = permissions.policy.tree
    names = [
        each.name
        for each in tree.top_down
        if permissions.may_submit(each.name) and not tree.refusal(each.name)
    ]
    return [(name, name) for name in sorted(names, key=lambda name: not permissions.role(name))]


class JobForm(PlainForm):
    image = _text("pytorch/pytorch:latest", required=True)
    command = _text("python train.py", rows=3, help_text="Run by sh. Leave it empty for the image's own.")
    name = _text("Generated if empty")
    queue = forms.ChoiceField()
    replicas = forms.IntegerField(initial=1, min_value=1, max_value=MAX_PODS, required=False)
    gpus = forms.IntegerField(label="GPUs per pod", initial=0, min_value=0, max_value=1024, required=False)
    cpu = _text("4", label="CPUs per pod")
    memory = _text("16Gi", label="Memory per pod")
    framework = forms.ChoiceField(choices=_FRAMEWORKS, required=False)
    priority = forms.ChoiceField(required=False)
    retries = forms.IntegerField(initial=0, min_value=0, max_value=1000, required=False)
    minutes = forms.IntegerField(label="Time limit, minutes", min_value=1, max_value=10**6, required=False)
    namespace = _text("The queue's")
    env = _text("NAME=value", rows=2, label="Environment", help_text="One variable per line.")
    volumes = _text(
        "claim-name:/data", rows=2, help_text="One PersistentVolumeClaim per line, with its mount path."
    )

    def __init__(self, permissions: Permissions, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._policy = permissions.policy
        classes = PriorityClass.objects.order_by("name").values_list("name", "manifest__value")
        choices = {
            "queue": queue_choices(permissions),
            "priority": [("", "Default"), *((name, f"{name} ({value})") for name, value in classes)],
        }
        for name, each in choices.items():
            self.fields[name].choices = each  # type: ignore[attr-defined]

    @staticmethod
    def field_for(place: str) -> str | None:
        return next((name for pattern, name in _PLACES.items() if re.fullmatch(pattern, place)), None)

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

    @property
    def manifest(self) -> dict[str, Any]:
        given = self.cleaned_data
        framework, retries = given["framework"], given["retries"]
        restart = {"events": ["PodFailed"], "action": "RestartJob", "maxRetry": retries}
        spec = {
            "queue": given["queue"],
            "priorityClassName": given["priority"] or None,
            "activeDeadlineSeconds": given["minutes"] and given["minutes"] * 60,
            "policies": [restart] if retries else None,
            "plugins": {"env": []} | ({framework: []} if framework else {}),
            "volumes": given["volumes"],
            "tasks": self._tasks(framework, given["replicas"] or 1),
        }
        allowed = self._policy.rules(given["queue"]).namespaces
        usual = "default" if "default" in allowed else next((each for each in allowed if each != ANY), None)
        metadata = {
            "name": given["name"] or f"job-{secrets.token_hex(3)}",
            "namespace": given["namespace"] or usual,
        }
        manifest: dict[str, Any] = without_blanks(
            {"apiVersion": API_VERSION, "kind": "Job", "metadata": metadata, "spec": spec}
        )
        return manifest

    def _tasks(self, framework: str, replicas: int) -> list[dict[str, Any]]:
        command = self.cleaned_data["command"].replace("\r\n", "\n")
        if not (leader := _LEADERS.get(framework)):
            return [self._task("worker", replicas, command)]
        first = self._task(leader, 1, command)
        if framework != "mpi":
            return [first, *([self._task("worker", replicas - 1, command)] if replicas > 1 else [])]
        # The command is a launcher beside the workers, which only take its connections.
        first["template"]["spec"]["containers"][0]["resources"] = {}
        first |= {
            "dependsOn": {"name": ["worker"]},
            "policies": [{"event": "TaskCompleted", "action": "CompleteJob"}],
        }
        return [first, self._task("worker", replicas, _SSH_SERVER)]

    def _task(self, name: str, replicas: int, command: str) -> dict[str, Any]:
        given = self.cleaned_data
        limits = {"cpu": given["cpu"], "memory": given["memory"], "nvidia.com/gpu": given["gpus"]}
        container = {
            "name": name if given["framework"] == "ray" else "main",
            "image": given["image"],
            "command": ["sh", "-c", literal(command)] if command else None,
            "env": given["env"],
            "resources": {"limits": {key: amount for key, amount in limits.items() if amount}},
        }
        return {"name": name, "replicas": replicas, "template": {"spec": {"containers": [container]}}}

    def _pairs(self, name: str, separator: str, example: str) -> list[tuple[str, str]]:
        pairs = []
        for number, line in enumerate(self.cleaned_data[name].splitlines(), 1):
            key, found, value = line.partition(separator)
            if line.strip() and not (found and key.strip()):
                raise forms.ValidationError(f"Line {number} is not like {example}.")
            pairs += [(key.strip(), value)] * bool(found)
        return pairs
