from collections.abc import Iterable

import numpy as np

from batchyard_scheduler.framework.cycle_state import CycleState
from batchyard_scheduler.framework.plugin import BuiltIn
from batchyard_scheduler.model.job import Pod
from batchyard_scheduler.model.node_table import Mask


class HostPorts(BuiltIn):
    name = "host-ports"
    needs_state = True

    def pre_filter(self, cycle_state: CycleState) -> None:
        if not (ports := cycle_state.shape.ports):
            return
        pod_index, columns = cycle_state.session.snapshot.pod_index, cycle_state.nodes.columns
        users = cycle_state.state[self.name] = np.zeros((len(ports), len(columns)), dtype=np.int64)

        def count(pod: Pod, sign: int) -> None:
            if pod.node in columns:
                for theirs in pod_index.pod_info_of(pod).ports:
                    users[:, columns[pod.node]] += [sign * theirs.clashes_with(ours) for ours in ports]

        cycle_state.follow(pod_index.tagged(*(("port", each.port) for each in ports)), count)
        cycle_state.one_pod_per_pass = True

    def filter(self, cycle_state: CycleState) -> Mask | None:
        return ~cycle_state.state[self.name].any(axis=0) if cycle_state.shape.ports else None

    def explain(self, cycle_state: CycleState, refused: Mask) -> Iterable[tuple[int, str]]:
        for port, users in zip(cycle_state.shape.ports, cycle_state.state[self.name], strict=True):
            yield int((refused & (users > 0)).sum()), f"have host port {port.port} in use"
            refused = refused & (users == 0)
