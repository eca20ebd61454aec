from collections.abc import Iterable

import numpy as np

from batchyard_scheduler.framework.cycle_state import Attempt
from batchyard_scheduler.framework.plugin import BuiltIn
from batchyard_scheduler.model.job import Pod
from batchyard_scheduler.model.node_table import Mask


class HostPorts(BuiltIn):
    name = "host-ports"

    def pre_filter(self, attempt: Attempt) -> None:
        if not (ports := attempt.shape.ports):
            return
        census, columns = attempt.session.snapshot.census, attempt.nodes.columns
        users = attempt.state[self.name] = np.zeros((len(ports), len(columns)), dtype=np.int64)

        def count(pod: Pod, sign: int) -> None:
            if pod.node in columns:
                for theirs in census.traits_of(pod).ports:
                    users[:, columns[pod.node]] += [sign * theirs.clashes_with(ours) for ours in ports]

        attempt.follow(census.tagged(*(("port", each.port) for each in ports)), count)
        attempt.one_pod_per_pass = True

    def filter(self, attempt: Attempt) -> Mask | None:
        return ~attempt.state[self.name].any(axis=0) if attempt.shape.ports else None

    def explain(self, attempt: Attempt, refused: Mask) -> Iterable[tuple[int, str]]:
        for port, users in zip(attempt.shape.ports, attempt.state[self.name], strict=True):
            yield int((refused & (users > 0)).sum()), f"have host port {port.port} in use"
            refused = refused & (users == 0)
