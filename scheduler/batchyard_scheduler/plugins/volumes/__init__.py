"""Kubernetes' rules for volumes. None of them applies where claims cannot be listed."""

from batchyard_scheduler.framework.plugin import Plugin
from batchyard_scheduler.plugins.volumes.attach_limits import VolumeLimits
from batchyard_scheduler.plugins.volumes.binding import VolumeBinding
from batchyard_scheduler.plugins.volumes.bound import BoundVolumes
from batchyard_scheduler.plugins.volumes.restrictions import VolumeRestrictions

PLUGINS: tuple[type[Plugin], ...] = (BoundVolumes, VolumeBinding, VolumeRestrictions, VolumeLimits)
