import asyncio
import signal
from collections.abc import Callable
from pathlib import Path

from batchyard.cluster import pod_spec
from batchyard.cluster.interface import Object
from batchyard.cluster.labels import SHARED_GPU_ANNOTATION
from batchyard.cluster.local.container import Container, timestamp
from batchyard.cluster.local.janitor import Janitor
from batchyard.cluster.local.nodes import whole_gpus
from batchyard_scheduler.model.pod_size import is_sidecar


class LocalPod:
    """Runs a pod's containers in a kubelet's order, and keeps its status."""

    def __init__(
        self,
        manifest: Object,
        folder: Path,
        gpus: list[str] | None,
        secrets_for: Callable[[Object], dict[str, str]],
        janitor: Janitor,
        on_change: Callable[["LocalPod"], None],
    ) -> None:
        """`gpus` is None where the cluster has none at all."""
        self.manifest = manifest
        self.gpus = gpus or []
        self._spec = manifest["spec"]
        self._on_change = on_change
        unassigned = list(self.gpus)
        is_shared = SHARED_GPU_ANNOTATION in manifest["metadata"].get("annotations", ())

        def container(spec: Object, runs_alone: bool) -> Container:
            has_share = any(each["name"] == "GPU_PORTION" for each in spec.get("env", ()))
            count = whole_gpus({"containers": [spec]}) or int(has_share and is_shared)
            devices = {} if gpus is None else {"CUDA_VISIBLE_DEVICES": ",".join(unassigned[:count])}
            del unassigned[: 0 if runs_alone else count]
            return Container(manifest, spec, folder, devices, secrets_for(spec), janitor, self._update)

        self._init = [container(each, not is_sidecar(each)) for each in self._spec.get("initContainers", ())]
        self._main = [container(each, False) for each in self._spec["containers"]]
        self._status: Object = {
            "phase": "Pending",
            "startTime": timestamp(),
            "initContainerStatuses": [each.status for each in self._init],
            "containerStatuses": [each.status for each in self._main],
        }
        manifest["status"] = self._status
        self._timers: list[asyncio.TimerHandle] = []
        self.task = asyncio.create_task(self._run())

    @property
    def grace_seconds(self) -> int:
        return pod_spec.grace_seconds(self._spec)

    @property
    def has_ended(self) -> bool:
        return self._status["phase"] in ("Succeeded", "Failed")

    def running_containers(self) -> dict[str, Container]:
        containers = self._init + self._main
        return {each.spec["name"]: each for each in containers if "running" in each.status["state"]}

    def stop(self, grace_seconds: float) -> None:
        """SIGTERM now and SIGKILL after the grace time. Sidecars are told when the others have ended."""
        if self.has_ended:
            return
        for container in self._init + self._main:
            if not is_sidecar(container.spec) or container in self._main or not container.launched.is_set():
                container.stop(signal.SIGTERM)
        self._after(grace_seconds, self._kill)

    async def _run(self) -> None:
        if deadline := self._spec.get("activeDeadlineSeconds"):
            self._after(deadline, self._overrun)
        policy, sidecars, succeeded = self._spec["restartPolicy"], {}, True
        for container in self._init:
            if is_sidecar(container.spec):
                sidecars[container] = asyncio.create_task(container.run("Always"))
                await container.launched.wait()
            elif not (succeeded := await container.run(policy)):
                break
        if succeeded:
            succeeded = all(await asyncio.gather(*(each.run(policy) for each in self._main)))
        self._after(self.grace_seconds, self._kill)
        for container, running in reversed(sidecars.items()):
            container.stop(signal.SIGTERM)
            await running
        for timer in self._timers:
            timer.cancel()
        self._status["phase"] = "Succeeded" if succeeded and "reason" not in self._status else "Failed"
        self._on_change(self)

    def _update(self) -> None:
        if all(each.launched.is_set() or "lastState" in each.status for each in self._main):
            self._status["phase"] = "Running"
        self._on_change(self)

    def _overrun(self) -> None:
        seconds = self._spec["activeDeadlineSeconds"]
        self._status |= {
            "reason": "DeadlineExceeded",
            "message": f"the pod was active for more than {seconds} s",
        }
        self.stop(self.grace_seconds)

    def _kill(self) -> None:
        for container in self._init + self._main:
            container.stop(signal.SIGKILL)

    def _after(self, seconds: float, action: Callable[[], None]) -> None:
        self._timers.append(asyncio.get_running_loop().call_later(seconds, action))
