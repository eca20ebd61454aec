"""A container's environment and command line, built as a kubelet builds them."""

import math
import os
import re
from collections.abc import Mapping

from batchyard.cluster.interface import Object
from batchyard_scheduler.model.quantity import parse_quantity

# All that a process inherits from the server, whose own environment holds credentials.
_INHERITED = ("PATH", "HOME", "USER", "LANG", "LC_ALL", "LC_CTYPE", "TZ", "TMPDIR")
_REFERENCE = re.compile(r"\$\$|\$\(([^)]*)\)")
_SUBSCRIPT = re.compile(r"metadata\.(labels|annotations)\['(.*)'\]")


def environment_for(pod: Object, container: Object, secrets: Mapping[str, str] = {}) -> dict[str, str]:
    own = dict(secrets)
    for variable in container.get("env", ()):
        source = variable.get("valueFrom", {})
        if "fieldRef" in source:
            own[variable["name"]] = _pod_field(pod, source["fieldRef"]["fieldPath"])
        elif "resourceFieldRef" in source:
            own[variable["name"]] = _resource_field(container, source["resourceFieldRef"])
        elif not source:
            own[variable["name"]] = expand(variable.get("value", ""), own)
    return own


def inherited_environment(pod: Object) -> dict[str, str]:
    inherited = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    return inherited | {"HOSTNAME": pod["spec"].get("hostname", pod["metadata"]["name"])}


def expand(text: str, variables: Mapping[str, str]) -> str:
    """`$(NAME)` gives the variable if there is one, and `$$` gives `$`."""
    return _REFERENCE.sub(lambda match: "$" if match[0] == "$$" else variables.get(match[1], match[0]), text)


def _pod_field(pod: Object, path: str) -> str:
    if match := _SUBSCRIPT.fullmatch(path):
        return str(pod["metadata"].get(match[1], {}).get(match[2], ""))
    part, _, key = path.partition(".")
    if part == "status":
        return "127.0.0.1"  # the supported status fields are all addresses
    value = pod.get(part, {}).get(key, "") if part in ("metadata", "spec") else ""
    return value if isinstance(value, str) else ""


def _resource_field(container: Object, selector: Object) -> str:
    resources = container.get("resources", {})
    group, _, name = selector["resource"].partition(".")
    amounts = resources.get("limits", {}) | (resources.get("requests", {}) if group == "requests" else {})
    return str(
        math.ceil(
            parse_quantity(amounts.get(name, "0")) / (parse_quantity(selector.get("divisor", "1")) or 1)
        )
    )
