"""A workload is what makes pods a gang: a PodGroup, or an owner such as a Job."""

from collections.abc import Mapping
from typing import NamedTuple

from batchyard.controller.adoption.external_pods import Owner
from batchyard.controller.adoption.labels import SchedulingLabels
from batchyard.jobs.spec import TopologySpec


class GroupStatus(NamedTuple):
    """Of a Volcano PodGroup."""

    phase: str
    running: int = 0
    succeeded: int = 0
    failed: int = 0
    reason: str = ""  # of its last condition


class Workload(NamedTuple):
    uid: str = ""
    owner: Owner | None = None
    minimum: int = 1
    role_minimums: Mapping[str, int] = {}
    later_roles: Mapping[str, int] = {}  # their pods are made later, and then add so many to the minimum
    widths: Mapping[str, int] = {}  # by role: how many pods each Job of a JobSet runs at once
    role_topologies: Mapping[str, TopologySpec] = {}
    settled: Mapping[str, int] = {}  # by role: pods that have ended and will not be replaced
    labels: SchedulingLabels = SchedulingLabels()
    is_owner: bool = False  # then more pods may come for as long as it has no outcome
    status: GroupStatus | None = None
    outcome: tuple[str, str] | None = None  # a phase and a message
    problem: str = ""  # why its pods cannot be placed as it asks
