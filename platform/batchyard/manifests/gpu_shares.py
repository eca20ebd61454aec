"""How a pod asks for part of a GPU: in one container's limits, or with KAI's annotations."""

from typing import Any

from batchyard.manifests.field import Field, nearest
from batchyard.manifests.model import JobConfigMap
from batchyard.manifests.quantities import read_quantity
from batchyard_scheduler.model.devices import GPU, MIG_PREFIX
from batchyard_scheduler.model.quantity import GPU_MEMORY, ONE_GPU, format_amount, is_gpu, parse_amount

KAI_KEYS = ("gpu-fraction", "gpu-memory", "gpu-fraction-num-devices", "gpu-fraction-container-name")
VISIBLE_DEVICES = "NVIDIA_VISIBLE_DEVICES"  # NVIDIA's runtime gives a container the GPUs that this names
GPU_RULE = "a container sees only the GPUs that its resources ask for"
_GROUPS = ("initContainers", "containers")


def with_kai_share(spec: Field, annotations: Field) -> dict[str, Any]:
    """Returns the pod's spec, with what the annotations ask for in a container's limits."""
    fraction, memory, devices, name = (annotations[key] for key in KAI_KEYS)
    if not (fraction or memory):
        return dict(spec.value)
    if fraction and memory:
        memory.fail("cannot be given together with gpu-fraction")
    if devices.text("1") != "1":
        devices.fail("must be 1: a share never spans two GPUs")
    if fraction:
        limits = {GPU: read_quantity(fraction, GPU)}
        if not 0 < parse_amount(GPU, limits[GPU]) < ONE_GPU:
            fraction.fail(f"must be above 0 and below 1, not {fraction.value}")
    elif memory.text().isascii() and memory.text().isdigit() and 0 < int(memory.value[:10]) < 10**9:
        limits = {GPU_MEMORY: format_amount(GPU_MEMORY, int(memory.value) << 20)}
    else:
        memory.fail("must be a whole number of MiB, such as 4096")
    names = [each["name"].value for group in _GROUPS for each in spec[group].items()]
    if (chosen := name.text(spec["containers"].items()[0]["name"].value)) not in names:
        name.fail(f"the pod has no container {chosen}{nearest(chosen, names)}")
    if any(_gpus_in(each) for group in _GROUPS for each in spec[group].items()):
        (fraction or memory).fail("cannot be given for a pod whose containers ask for GPUs")

    def with_limits(container: dict[str, Any]) -> dict[str, Any]:
        resources = container.get("resources") or {}
        return container | {"resources": resources | {"limits": (resources.get("limits") or {}) | limits}}

    groups = (group for group in _GROUPS if spec[group])
    return spec.value | {  # type: ignore[no-any-return]
        group: [with_limits(each) if each["name"] == chosen else each for each in spec[group].value]
        for group in groups
    }


def check_shares(containers: list[Field]) -> None:
    asked = [each for container in containers for each in _gpus_in(container)]
    for field in asked:
        name = str(field.path[-1])
        amount = parse_amount(name, field.value)
        if name != GPU_MEMORY and not (is_gpu(name) and amount % ONE_GPU):
            continue
        if name == GPU_MEMORY and amount < 2**20:
            field.fail(f"is {field.value} bytes; add a unit, as in 8Gi")
        if name != GPU_MEMORY and name != GPU:
            field.fail(f"must be a whole number, not {field.value}: only {GPU} can be shared")
        if name == GPU and amount > ONE_GPU:
            field.fail(f"must be a whole number or below 1, not {field.value}: a share never spans two GPUs")
        if len(asked) > 1:
            field.fail("asks for a share of a GPU, so nothing else in the pod can ask for GPUs")
    for container in containers:
        for variable in container["env"].items():
            if reaches_gpus(container.value, variable.value):
                variable.warn(f"is left out: {GPU_RULE}")


def check_imported_variables(pods: list[Field], config_maps: list[JobConfigMap]) -> None:
    """One variable of a ConfigMap cannot be left out, and it would override the device plugin's."""
    own = {each["name"]: each["data"] for each in config_maps}
    for container in (each for pod in pods for group in _GROUPS for each in pod[group].items()):
        for source in container["envFrom"].items():
            prefix, name = source["prefix"].text(), source["configMapRef"]["name"].text()
            key = VISIBLE_DEVICES.removeprefix(prefix)
            variable = {"name": prefix + key, "value": own.get(name, {}).get(key, "")}
            if reaches_gpus(container.value, variable):
                source.fail(
                    f"would set {VISIBLE_DEVICES}, from the key {key} of ConfigMap {name}: {GPU_RULE}"
                )


def is_share(name: str, quantity: str) -> bool:
    return name == GPU_MEMORY or (name == GPU and bool(parse_amount(name, quantity) % ONE_GPU))


def reaches_gpus(container: dict[str, Any], variable: dict[str, Any]) -> bool:
    """A privileged container has all its node's devices in any case."""
    if variable["name"] != VISIBLE_DEVICES or (container.get("securityContext") or {}).get("privileged"):
        return False
    return "valueFrom" in variable or variable.get("value", "") not in ("", "none", "void")


def _gpus_in(container: Field) -> list[Field]:
    return [
        each
        for name, each in container["resources"]["limits"].entries()
        if (is_gpu(name) or name == GPU_MEMORY or name.startswith(MIG_PREFIX)) and each.value != "0"
    ]
