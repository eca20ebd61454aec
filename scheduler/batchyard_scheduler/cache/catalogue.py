"""The devices that ResourceSlices list, and what each of them counts as."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

from batchyard_scheduler.model.cluster_objects import ClusterObjects
from batchyard_scheduler.model.device_selectors import judge
from batchyard_scheduler.model.devices import GPU, mig_part
from batchyard_scheduler.model.dra import ClaimSpec, Device, DeviceClass, Option, Slice, qualified
from batchyard_scheduler.model.node import Node
from batchyard_scheduler.model.quantity import is_gpu, per_unit
from batchyard_scheduler.model.resources import Resources, sum_of

Pool = tuple[str, str]  # a driver, and the name that it has given


class Listed(NamedTuple):
    device: Device
    resource: str = ""  # with `amount`, what the whole device counts as
    amount: int = 0
    # Set if the device is part of its node's allocatable `resource`, which pods get through this class.
    device_class: str = ""

    def charge(self, consumed: Iterable[tuple[str, int]]) -> int:
        """An allocation that consumes some capacity counts as the largest part that it takes of any."""
        capacity = self.device.capacity
        parts = [-(-self.amount * each // (capacity[name].value or 1)) for name, each in consumed]
        return max(parts, default=self.amount)


class Catalogue:
    """It never changes. Any change to a slice, a class or a node makes a new one."""

    def __init__(
        self, objects: ClusterObjects | None = None, nodes: Mapping[str, Node] | None = None
    ) -> None:
        objects, self._nodes = objects or ClusterObjects(), nodes or {}
        self.classes = dict(objects.device_classes)
        self.devices: dict[str, Listed] = {}
        self.local: dict[str, list[Listed]] = {}  # by node
        self.remote: list[Listed] = []  # those that several nodes may reach
        self.offers: dict[str, dict[str, list[Listed]]] = {}  # by resource and node: its allocatable devices
        self.other_gpus: list[Listed] = []  # those that only a claim can get
        self.counters: dict[Pool, dict[str, int]] = {}
        self.counted: dict[Pool, list[Device]] = {}  # the devices that consume counters
        self.incomplete: set[Pool] = set()
        self._least: dict[Option, Resources | None] = {}
        # Of two classes for one extended resource the newer counts, and then the first by name.
        newest = sorted(sorted(self.classes.items()), key=lambda each: each[1].created_at, reverse=True)
        by_name = [(resource, name) for name, _ in newest if (resource := _gpu_named(name))]
        declared = [(each.extended_resource, name) for name, each in newest if each.extended_resource]
        self._backing = dict(reversed([*declared, *by_name]))
        for pool, slices in sorted(_current(objects.slices).items()):
            self._add_pool(pool, slices)

    def is_extended(self, resource: str) -> bool:
        """Whether Kubernetes itself knows that claims stand behind the resource."""
        return bool(self.classes[self._backing[resource]].extended_resource)

    def with_devices(self, node: Node) -> Node:
        if node.name not in self.local:
            return node
        offered = {
            resource: len(by_node[node.name]) * per_unit(resource)
            for resource, by_node in self.offers.items()
            if node.name in by_node
        }
        return replace(node, allocatable={**node.allocatable, **offered})

    def judge(self, device: Device, option: Option) -> bool | str:
        """Whether the device is of the kind asked for, or why that cannot be told."""
        answer = judge(device, self.classes.get(option.device_class, _NO_CLASS).selectors)
        return judge(device, option.selectors) if answer is True else answer

    def least(self, spec: ClaimSpec) -> Resources:
        """What the claim counts as at least, wherever it is allocated."""
        least = []
        for request in spec.requests:
            choices = [each for each in map(self._least_of, request) if each is not None]
            least.append((_least_of(choices), 1))
        return sum_of(least)

    def _least_of(self, option: Option) -> Resources | None:
        if option not in self._least:
            charges, by_node = set(), Counter[str]()
            for each in self.devices.values():
                consumed = consumed_of(each.device, option)
                if consumed is not None and self.judge(each.device, option) is True:
                    charges.add((each.resource, 0 if option.is_admin else each.charge(consumed)))
                    by_node[each.device.node] += 1
            number = option.number or min(by_node.values(), default=0)
            least = _least_of([{resource: amount * number} for resource, amount in charges])
            self._least[option] = least if charges else None
        return self._least[option]

    def _add_pool(self, pool: Pool, slices: list[Slice]) -> None:
        devices = [device for each in slices for device in each.devices]
        if len({each.name for each in devices}) < len(devices):  # Kubernetes allocates from no such pool
            return
        if len(slices) != slices[0].slices_in_pool:
            self.incomplete.add(pool)
        self.counters[pool] = {name: amount for each in slices for name, amount in each.counters.items()}
        self.counted[pool] = [each for each in devices if each.counters]
        for device in devices:
            listed = self.devices[device.key] = self._list(device)
            (self.local.setdefault(device.node, []) if device.node else self.remote).append(listed)
            if listed.device_class:
                self.offers.setdefault(listed.resource, {}).setdefault(device.node, []).append(listed)
            elif is_gpu(listed.resource) and self._is_further_capacity(listed):
                self.other_gpus.append(listed)

    def _list(self, device: Device) -> Listed:
        """A GPU counts as one, by whichever class it is asked for."""
        if device.attributes.get(f"{device.driver}/type") == "mig":
            profile = str(device.attributes.get(f"{device.driver}/profile"))
            return Listed(device, GPU, mig_part(profile) or per_unit(GPU))
        for resource, name in self._backing.items():
            if judge(device, self.classes[name].selectors) is True:
                node = self._nodes.get(device.node)
                is_offered = node and not (
                    node.allocatable.get(resource) or device.taints or device.unsupported
                )
                return Listed(device, resource, per_unit(resource), name if is_offered else "")
        resource = _gpu_named(device.driver)
        return Listed(device, resource, per_unit(resource) if resource else 0)

    def _is_further_capacity(self, listed: Listed) -> bool:
        """A device with counters overlaps others, and a device plugin may offer the same GPUs as a driver."""
        device, node = listed.device, self._nodes.get(listed.device.node)
        is_there = not device.node or (node is not None and not node.allocatable.get(listed.resource))
        return is_there and not (device.counters or device.taints or device.unsupported)


_NO_CLASS = DeviceClass(("false",))


def consumed_of(device: Device, option: Option) -> tuple[tuple[str, int], ...] | None:
    """The capacity that an allocation would consume, or None if the device has not what is asked."""
    asked = {qualified(device.driver, name): amount for name, amount in option.capacity}
    consumed = []
    for name, capacity in sorted(device.capacity.items()) if asked or device.is_shareable else ():
        amount = asked.pop(qualified(device.driver, name), None)
        amount = capacity.consumed_by(amount) if device.is_shareable else amount or 0
        if amount is None or amount > capacity.value:
            return None
        consumed.append((name, amount))
    return None if asked else tuple(consumed) if device.is_shareable else ()


def _least_of(choices: list[Resources]) -> Resources:
    least = {name: min(each.get(name, 0) for each in choices) for name in (choices[0] if choices else ())}
    return {name: amount for name, amount in least.items() if amount}


def _gpu_named(name: str) -> str:
    """By custom, the class and the driver `gpu.nvidia.com` stand for `nvidia.com/gpu`."""
    return f"{name.removeprefix('gpu.')}/gpu" if name.startswith("gpu.") else ""


def _current(slices: Mapping[str, Slice]) -> dict[Pool, list[Slice]]:
    """Each pool's slices of its latest generation."""
    pools: dict[Pool, list[Slice]] = {}
    for _, each in sorted(slices.items(), key=lambda each: (-each[1].generation, each[0])):
        known = pools.setdefault((each.driver, each.pool), [])
        if not known or known[0].generation == each.generation:
            known.append(each)
    return pools
