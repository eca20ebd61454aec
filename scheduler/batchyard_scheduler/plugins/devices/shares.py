"""Puts a pod that asks for part of a GPU on one device, beside shares of its own queue."""

from collections.abc import Iterable
from functools import partial
from hashlib import blake2b
from itertools import chain, count
from typing import Any

import numpy as np

from batchyard_scheduler.cache.device_sizes import NO_FIT, capacity_for, share_sizes
from batchyard_scheduler.cache.device_table import UNOPENED, views_for
from batchyard_scheduler.framework.cycle_state import CycleState
from batchyard_scheduler.framework.plugin import BuiltIn, DependsOn
from batchyard_scheduler.framework.session import Session
from batchyard_scheduler.model.devices import (
    GPU,
    GPU_MEMORY_LABEL,
    SHARE,
    DeviceUse,
    Uses,
    node_of_shared_gpu,
)
from batchyard_scheduler.model.mentions import mention_job
from batchyard_scheduler.model.node_table import ALL_NODES, Amounts, Columns, Mask, RoughScores
from batchyard_scheduler.model.quantity import ONE_GPU, format_amount
from batchyard_scheduler.model.reason import describe_shortfall
from batchyard_scheduler.model.resources import PODS
from batchyard_scheduler.plugins.devices.guarantees import kept_for_guarantees, may_take_gpus
from batchyard_scheduler.plugins.devices.waste import expected_waste

_OPENING = 0.01  # what it costs to begin on a whole GPU, as a part of one that is wasted
_NO_PLACE = np.float32(1)  # more than any placement wastes


class GpuShares(BuiltIn):
    """Prefers the GPU on which the share adds least to what will be left unused in the end."""

    name = "gpu-shares"
    depends_on = DependsOn.FREE_SPACE
    score_weight = 2

    def pre_filter(self, cycle_state: CycleState) -> None:
        if not cycle_state.shape.is_share:
            return
        sizes = share_sizes(cycle_state.session.snapshot, cycle_state.shape)
        if not isinstance(sizes, int):
            cycle_state.state[self.name] = None  # quotas decide on the nodes, so no score may be cached
        cycle_state.pickers.append(partial(_pick, cycle_state))

    def filter(self, cycle_state: CycleState) -> Mask | None:
        if not cycle_state.shape.is_share:
            return None
        columns = cycle_state.columns
        if GPU not in cycle_state.nodes.rows:
            return ~cycle_state.nodes.everywhere()[columns]
        allowed: Mask = _can_open(cycle_state, columns)
        allowed |= (_room(cycle_state, columns) >= _sizes(cycle_state, columns)).any(axis=0)
        for nodes, _ in _refusals(cycle_state):
            allowed &= ~nodes[columns]
        return allowed

    def explain(self, cycle_state: CycleState, refused: Mask) -> Iterable[tuple[int, str]]:
        nodes, snapshot = cycle_state.nodes, cycle_state.session.snapshot
        has_none = nodes.allocatable[nodes.rows[GPU]] == 0 if GPU in nodes.rows else nodes.everywhere()
        for mask, phrase in [(has_none, f"have no {GPU}"), *_refusals(cycle_state)]:
            yield int((refused & mask).sum()), phrase
            refused = refused & ~mask
        if not refused.any():
            return
        sizes, free = _sizes(cycle_state, ALL_NODES), cycle_state.free[nodes.rows[GPU]]
        room = snapshot.devices.room[int(cycle_state.pipelined)]
        own = (room * (snapshot.devices.groups == snapshot.sharing_group(cycle_state.job))).max(0, initial=0)
        at_pod_limit = cycle_state.usable[nodes.rows[GPU]] >= ONE_GPU, "are at their pod limit"
        causes = [*kept_for_guarantees(cycle_state), at_pod_limit]
        if holder := next(
            (each.job for each in cycle_state.session.holds if each.binds(cycle_state.job)), None
        ):
            causes.append(((own >= sizes) | (free >= ONE_GPU), f"are held for {mention_job(holder)}"))
        others = "namespaces" if snapshot.queues_share_gpus else "queues or namespaces"
        causes.append(
            ((room >= sizes).any(0) & (own < sizes), f"have room only on GPUs that other {others} share")
        )
        for mask, phrase in causes:
            yield int((refused & mask).sum()), phrase
            refused = refused & ~mask
        if refused.any():
            least = int(np.broadcast_to(sizes, refused.shape)[refused].min())
            amounts = describe_shortfall(GPU, least, int(own[refused].max()))
            yield int(refused.sum()), f"lack room on any one GPU {amounts}"

    def score(self, cycle_state: CycleState) -> RoughScores | None:
        if not cycle_state.shape.is_share or GPU not in cycle_state.nodes.rows:
            return None
        columns = cycle_state.columns
        joining, opening = _costs(cycle_state, columns)
        cost = np.where(_can_open(cycle_state, columns), opening, _NO_PLACE)
        scores: RoughScores = np.minimum(joining.min(axis=0, initial=_NO_PLACE), cost) * np.float32(-50) + 50
        return scores


def _sizes(cycle_state: CycleState, columns: Columns | int) -> Any:
    sizes = share_sizes(cycle_state.session.snapshot, cycle_state.shape)
    return sizes if isinstance(sizes, int) else sizes[columns]


def _room(cycle_state: CycleState, columns: Columns | int) -> Any:
    """What the job may use of each shared GPU, by its place on its node."""
    session, job = cycle_state.session, cycle_state.job
    devices = session.snapshot.devices
    is_own = devices.groups[:, columns] == session.snapshot.sharing_group(job)
    # A gang that waits for a node's GPUs would never get them, if new shares kept joining the old.
    for hold in session.holds if cycle_state.withheld is not None else ():
        if GPU in hold.request and hold.binds(job):
            is_own &= ~hold.space.nodes[columns] | (
                cycle_state.usable[cycle_state.nodes.rows[GPU], columns] > 0
            )
    room = devices.room[int(cycle_state.pipelined)][:, columns]
    if session.snapshot.has_nominations and not cycle_state.pipelined:
        # Two shares that are nominated to one GPU would otherwise wait for each other.
        is_free = _has_gpu(cycle_state, session.snapshot.present_free, columns)
        room = room + devices.room[UNOPENED][:, columns] * is_free
    return room * is_own


def _can_open(cycle_state: CycleState, columns: Columns | int) -> Any:
    has_room = _has_gpu(cycle_state, cycle_state.usable, columns)
    return has_room & may_take_gpus(cycle_state)[columns] if cycle_state.state else has_room


def _has_gpu(cycle_state: CycleState, free: Amounts, columns: Columns | int) -> Any:
    """The pod that holds the GPU needs a place too."""
    rows = cycle_state.nodes.rows
    return (free[rows[GPU], columns] >= ONE_GPU) & (free[rows[PODS], columns] > 1)


def _costs(cycle_state: CycleState, columns: Columns | int) -> tuple[Any, Any]:
    """What the share adds to the waste on each shared GPU, and on a whole one. Spreading seeks room."""
    room, sizes, waste = (
        _room(cycle_state, columns),
        _sizes(cycle_state, columns),
        _waste(cycle_state.session),
    )
    if cycle_state.session.config.scoring == "spread":
        return np.where(room >= sizes, 1 - room / ONE_GPU, _NO_PLACE).astype(np.float32), np.float32(0)
    joining = np.where(room >= sizes, waste[room - sizes] - waste[room], _NO_PLACE)
    return joining, np.minimum(waste[ONE_GPU - sizes] + np.float32(_OPENING), np.float32(0.99))


def _waste(session: Session) -> RoughScores:
    if GpuShares.name not in session.plugin_state:
        session.plugin_state[GpuShares.name] = expected_waste(session.share_sizes)
    waste: RoughScores = session.plugin_state[GpuShares.name]
    return waste


def _refusals(cycle_state: CycleState) -> Iterable[tuple[Mask, str]]:
    """The nodes on which the share cannot run, whatever room their GPUs have."""
    snapshot, nodes, shape = cycle_state.session.snapshot, cycle_state.nodes, cycle_state.shape
    if cycle_state.job.pods_exist and (offers := snapshot.devices.catalogue.offers.get(GPU)):
        by_claim = nodes.memo(("offered", GPU), lambda: nodes.where(lambda node: node.name in offers))
        yield by_claim, "offer GPUs only through DRA claims"
    sizes: int | Amounts = share_sizes(snapshot, shape)
    for size in () if isinstance(sizes, int) else np.unique(sizes).tolist():
        if size == NO_FIT:
            memory = format_amount("memory", shape.gpu_memory)
            yield sizes == size, f"have no GPU with {memory} of memory, going by the label {GPU_MEMORY_LABEL}"
        elif reason := cycle_state.quota_refusal(shape.request_with((DeviceUse("", GPU, size),))):
            yield sizes == size, f"have GPUs of which it would take too much ({reason.redactable})"


def _pick(cycle_state: CycleState, column: int, uses: Uses) -> Uses | None:
    devices, size = cycle_state.session.snapshot.devices, int(_sizes(cycle_state, column))
    node = cycle_state.nodes.nodes[column].name
    joining, opening = _costs(cycle_state, column)
    costs, can_open = joining.tolist(), _can_open(cycle_state, column)
    places = zip(costs, devices.shared.get(column, ()), strict=False)
    joinable, preferred = [each for each in places if each[0] < _NO_PLACE], cycle_state.preferred_devices
    is_unopened = bool(preferred) and not any(map(devices.users.get, preferred))
    if chosen := [each for each in joinable if each[1] in preferred]:
        device: str | None = chosen[0][1]
    elif joinable and not (can_open and (is_unopened or opening < min(joinable)[0])):
        device = min(joinable)[1]
    elif not can_open:
        return None
    elif offered := devices.catalogue.offers.get(GPU, {}).get(node):
        views = views_for(cycle_state.pipelined)
        unused = [each.device.key for each in offered if not devices.users_of(each.device.key, views)]
        device = min(unused, key=lambda each: each not in preferred, default=None)
    else:
        names = chain(filter(node_of_shared_gpu, preferred), (f"{node}#{number}" for number in count()))
        device = next(each for each in names if each not in devices.users)
    return None if device is None else (*uses, _use(cycle_state, device, size))


def _use(cycle_state: CycleState, device: str, size: int) -> DeviceUse:
    if (listed := cycle_state.session.snapshot.devices.catalogue.devices.get(device)) is None:
        return DeviceUse(device, GPU, size, SHARE)
    use = DeviceUse(device, GPU, size, SHARE, "gpu", listed.device_class)
    if listed.device.is_shareable and listed.device.capacity:
        return use._replace(capacity=capacity_for(listed.device, size))
    digest = blake2b(device.encode(), digest_size=8).hexdigest()
    return use._replace(shared_claim=f"{cycle_state.job.namespace}/{SHARE}-{digest}")
