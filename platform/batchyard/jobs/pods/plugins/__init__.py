"""Job plugins give containers the variables, host names and files that they get under Volcano."""

from collections.abc import Iterator, Mapping

from batchyard.jobs.pods.plugins import frameworks, network
from batchyard.jobs.pods.plugins.base import Flags, JobPlugin
from batchyard.jobs.pods.plugins.roles import names_of
from batchyard.jobs.spec import TaskSpec
from batchyard.manifests.field import Field, nearest, show

# In the order in which they change a pod: one that adds a container comes last.
PLUGINS = {
    "env": network.ENV,
    "svc": network.SVC,
    "ssh": network.SSH,
    "tensorflow": frameworks.TENSORFLOW,
    "mpi": frameworks.MPI,
    "ray": frameworks.RAY,
    "pytorch": frameworks.PYTORCH,
}
_NOT_ACTED_ON = ("hcclrank",)


def read_plugins(field: Field, tasks: list[TaskSpec]) -> dict[str, list[str]]:
    names, chosen = names_of(tasks), {}
    for name, entry in field.entries():
        if name in _NOT_ACTED_ON:
            entry.warn("has no effect: Batchyard does not have this plugin")
            continue
        if name not in PLUGINS:
            entry.fail(f"is not a job plugin{nearest(name, PLUGINS)}")
        plugin, flags = PLUGINS[name], _flags(PLUGINS[name], entry)
        if plugin.needs_task and flags[plugin.needs_task] not in names:
            entry.fail(f"needs a task named {flags[plugin.needs_task]}, or --{plugin.needs_task}=TASK")
        for warning in plugin.warnings(tasks, flags):
            entry.warn(warning)
        if name == "ssh" and bool(flags["ssh-private-key"]) != bool(flags["ssh-public-key"]):
            entry.fail("needs both --ssh-private-key and --ssh-public-key, or neither")
        chosen[name] = [each.text() for each in entry.items()]
    return {implied: [] for name in chosen for implied in PLUGINS[name].implies} | chosen


def active_plugins(chosen: Mapping[str, list[str]]) -> Iterator[tuple[JobPlugin, Flags]]:
    return (
        (plugin, _flags(plugin, Field(chosen[name]))) for name, plugin in PLUGINS.items() if name in chosen
    )


def _flags(plugin: JobPlugin, field: Field) -> Flags:
    """Reads flags as Go does: `--flag=value`, `--flag value`, or `--flag` alone for true."""
    flags, items = dict(plugin.defaults), iter(field.items())
    for item in items:
        name, has_value, text = item.required().text().lstrip("-").partition("=")
        if name not in flags:
            item.fail(f"{show(name)} is not a flag of this plugin{nearest(name, flags)}")
        if isinstance(flags[name], bool):
            flags[name] = (
                item.holding(text.lower() if has_value else "true").required().choice(("true", "false"))
                == "true"
            )
            continue
        text = text if has_value else next(items, item.holding(None)).required().text()
        if isinstance(flags[name], int):
            number = int(text) if text.isascii() and text.isdigit() and len(text) < 10 else text
            flags[name] = item.holding(number).integer(low=1, high=65535)
        else:
            flags[name] = text
    return flags
