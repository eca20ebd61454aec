"""The configuration file. See docs/reference/configuration.md."""

from functools import cache
from typing import Any, NamedTuple, TypeVar

from batchyard.config.placement import PLACEMENT_KEYS, read_placement
from batchyard.config.utilisation import Collection, read_utilisation
from batchyard.config.webhooks import Webhook, read_webhooks
from batchyard.manifests.durations import read_seconds
from batchyard.manifests.field import Field
from batchyard.manifests.hooks import ENTRY_POINTS, AdmissionHook
from batchyard.manifests.metadata import check_qualified_name
from batchyard.manifests.pod_template import check_unique_names
from batchyard.manifests.reader import read_documents
from batchyard_client.manifest_files import file_content
from batchyard_scheduler import plugins
from batchyard_scheduler.config import ACTIONS, Config, PluginChoice
from batchyard_scheduler.framework.plugin import Plugin

T = TypeVar("T")

_TIMES = {
    "reserveAfter": "reserve_after_seconds",
    "turnAfter": "turn_after_seconds",
    "evictionPatience": "eviction_patience_seconds",
    "staleGangAfter": "stale_gang_seconds",
    "stuckPodAfter": "stuck_pod_seconds",
    "usageHalfLife": "usage_half_life_seconds",
}


class Configuration(NamedTuple):
    scheduler: Config = Config()
    admission: tuple[AdmissionHook, ...] = ()
    utilisation: Collection = Collection()
    webhooks: tuple[Webhook, ...] = ()


@cache
def load_configuration(path: str | None) -> Configuration:
    """Every plugin is made once here, so that a bad name or option is told at start, with its line."""
    documents = read_documents(*file_content(path)) if path else []
    if not documents:
        return Configuration()
    if len(documents) > 1:
        documents[1].fail("the configuration must be one document")
    root, default = documents[0], Config()
    root.only(
        "actions",
        "plugins",
        "disabledPlugins",
        "admission",
        "usageWeight",
        "cycleBudget",
        "utilisation",
        "gpuModelLabel",
        "queuesShareGpus",
        "webhooks",
        *_TIMES,
        *PLACEMENT_KEYS,
    )
    times: dict[str, Any] = {
        name: read_seconds(root[key], getattr(default, name)) for key, name in _TIMES.items()
    }
    collection, usage = read_utilisation(root["utilisation"])
    model_label = root["gpuModelLabel"].text(default.gpu_model_label)
    check_qualified_name(root["gpuModelLabel"], model_label)
    scheduler = Config(
        actions=_actions(root["actions"]) if root["actions"] else default.actions,
        plugins=tuple(choice for choice, _ in _load(root["plugins"], plugins.ENTRY_POINTS, Plugin)),
        disabled_plugins=tuple(
            each.required().choice(plugins.OPTIONAL) for each in root["disabledPlugins"].items()
        ),
        usage_weight=_usage_weight(root["usageWeight"], default.usage_weight),
        cycle_budget=root["cycleBudget"].integer(default.cycle_budget, low=1),
        gpu_model_label=model_label,
        queues_share_gpus=root["queuesShareGpus"].boolean(),
        **times,
        **usage,
        **read_placement(root),
    )
    hooks = _load(root["admission"], ENTRY_POINTS, AdmissionHook)
    webhooks = read_webhooks(root["webhooks"])
    return Configuration(scheduler, tuple(hook for _, hook in hooks), collection, webhooks)


def _actions(field: Field) -> tuple[str, ...]:
    names = tuple(each.required().choice(ACTIONS) for each in field.items())
    check_unique_names(field.items(), "action")
    if names[:1] != ("allocate",):
        field.fail("must start with allocate: the others serve the jobs that it could not place")
    return names


def _usage_weight(field: Field, default: float) -> float:
    if field and not (type(field.value) in (int, float) and 0 <= field.value <= 1000):
        field.fail("must be a number from 0 to 1000")
    return field.value if field else default


def _load(field: Field, group: str, base: type[T]) -> list[tuple[PluginChoice, T]]:
    entries = [
        each.holding({"name": each.value}) if isinstance(each.value, str) else each for each in field.items()
    ]
    names = [entry.only("name", "options")["name"].required() for entry in entries]
    loaded = []
    for entry, name in zip(entries, names, strict=True):
        choice = PluginChoice(name.text(), {key: each.value for key, each in entry["options"].entries()})
        try:
            loaded.append((choice, plugins.load_entry_point(group, choice, base)))
        except plugins.LoadError as error:
            entry.fail(str(error))
    check_unique_names(names, "plugin")
    return loaded
