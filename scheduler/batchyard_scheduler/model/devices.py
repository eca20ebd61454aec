"""The devices that a pod is given by name, and the parts of a GPU that it can ask for."""

import re
from functools import lru_cache
from typing import NamedTuple

from batchyard_scheduler.model.quantity import ONE_GPU
from batchyard_scheduler.model.resources import Resources, add_to
from batchyard_scheduler.model.selectors import Term

GPU = "nvidia.com/gpu"  # the only one that can be shared
GPU_MEMORY_LABEL = "nvidia.com/gpu.memory"  # of a node: the MiB of each GPU
# Batchyard makes these two claims itself: for a share, and for whole devices that a node offers through DRA.
SHARE, EXTENDED = "batchyard-share", "batchyard-devices"

MIG_PREFIX = "nvidia.com/mig-"
_MIG_PROFILE = re.compile(r"([1-7])g\.\d+gb")
_OF_FOUR_SLICES = frozenset({"1g.6gb", "2g.12gb", "4g.24gb", "2g.48gb", "4g.96gb"})  # other GPUs have seven


class DeviceUse(NamedTuple):
    """One pod's use of one device."""

    device: str  # `DRIVER/POOL/NAME`, or `NODE#NUMBER` for a shared GPU that a device plugin chooses
    resource: str = ""  # with `amount`, what the use counts as
    amount: int = 0
    claim: str = ""  # the name in the pod's `resourceClaims`, SHARE or EXTENDED
    request: str = ""  # in that claim
    device_class: str = ""
    shared_claim: str = ""  # `NAMESPACE/NAME`, if other pods may use the claim too
    capacity: tuple[tuple[str, int], ...] = ()  # in thousandths, of a device that takes many allocations
    reach: Term | None = None  # selects the nodes that reach the device, unless it is one node's own
    is_admin: bool = False  # it takes the device from nobody


Uses = tuple[DeviceUse, ...]


def node_of_shared_gpu(device: str) -> str:
    """Empty for a device that DRA names."""
    return device.rpartition("#")[0]


@lru_cache(maxsize=256)
def mig_part(profile: str) -> int:
    """Rounded down, so that all the parts of a GPU fit a quota of one. It is 0 for any other text."""
    if not (found := _MIG_PROFILE.match(profile)):
        return 0
    return ONE_GPU * int(found[1]) // (4 if found[0] in _OF_FOUR_SLICES else 7)


def mig_gpus(amounts: Resources) -> int:
    """What the MIG devices among these amounts count as."""
    return sum(
        [mig_part(name[len(MIG_PREFIX) :]) * count for name, count in amounts.items() if MIG_PREFIX in name]
    )


def without_devices(request: Resources, uses: Uses = ()) -> dict[str, int]:
    """What a request takes of its node's own figures: neither named devices, nor what MIG counts as."""
    rest = dict(request)
    for name, amount in [(GPU, mig_gpus(request)), *[(use.resource, use.amount) for use in uses]]:
        if amount:
            add_to(rest, {name: -min(amount, rest.get(name, 0))})
    return rest
