"""The readings that a node can have, with the Prometheus query for each."""

from collections.abc import Mapping
from typing import NamedTuple

UTILISATION_SECONDS = 30.0  # between two rounds of readings
NODE_LABELS = "$nodeLabels"  # in a query, the labels that may name a node


class PromQuery(NamedTuple):
    text: str
    is_percent: bool = False
    min_change: float = 0.0  # a smaller one is not worth a write


def _percent(text: str) -> PromQuery:
    return PromQuery(text, is_percent=True, min_change=5)


def _sum_of_rates(first: str, second: str, devices: str) -> str:
    return f"sum by ({NODE_LABELS}) (rate({first}{{{devices}}}[2m]) + rate({second}{{{devices}}}[2m]))"


# Devices that are stacked on others would count the same traffic twice.
_DISKS = 'device!~"(dm-|md|loop|ram|zram).*"'
_LINKS = (
    'device!~"lo|(veth|cali|cilium|lxc|cni|flannel|docker|br-|virbr|tun|tap|vxlan|genev|ovs|kube-|bond'
    '|eni|gke|azv).*|.*[.].*"'
)
_ROOT = '{mountpoint="/"}'


DEFAULT_QUERIES: Mapping[str, PromQuery] = {
    # Divided by the clock's own rate, or a node with under two minutes of samples would look busy.
    "metrics.cpu.utilization": _percent(
        f'100 * (1 - avg by ({NODE_LABELS}) (rate(node_cpu_seconds_total{{mode="idle"}}[2m])) '
        f"/ max by ({NODE_LABELS}) (rate(node_time_seconds[2m])))"
    ),
    "metrics.memory.utilization": _percent(
        f"100 * max by ({NODE_LABELS}) (1 - node_memory_MemAvailable_bytes / node_memory_MemTotal_bytes)"
    ),
    "metrics.disk.utilization": _percent(
        f"100 * max by ({NODE_LABELS}) "
        f"(1 - node_filesystem_avail_bytes{_ROOT} / node_filesystem_size_bytes{_ROOT})"
    ),
    "metrics.disk.iops": PromQuery(
        _sum_of_rates("node_disk_reads_completed_total", "node_disk_writes_completed_total", _DISKS),
        min_change=100,
    ),
    "metrics.network.bandwidth": PromQuery(
        _sum_of_rates("node_network_receive_bytes_total", "node_network_transmit_bytes_total", _LINKS),
        min_change=10**7,
    ),
    # A GPU's series changes its labels with the pod that uses it, so each GPU is first made one series.
    "metrics.gpu.utilization": _percent(
        f"avg by ({NODE_LABELS}) (avg by (gpu, {NODE_LABELS}) (avg_over_time(DCGM_FI_DEV_GPU_UTIL[1m])))"
    ),
    "metrics.gpu.memory": _percent(
        f"100 * sum by ({NODE_LABELS}) (DCGM_FI_DEV_FB_USED) "
        f"/ sum by ({NODE_LABELS}) (DCGM_FI_DEV_FB_USED + DCGM_FI_DEV_FB_FREE)"
    ),
}
