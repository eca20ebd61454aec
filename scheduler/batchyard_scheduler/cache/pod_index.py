"""Finds the pods that a constraint is about, without scanning all pods."""

from collections.abc import Hashable, Iterable, Mapping
from copy import copy
from typing import Any

from batchyard_scheduler.model.job import Job, Pod
from batchyard_scheduler.model.pod_info import PodInfo
from batchyard_scheduler.model.selectors import Term, anchor_of

_NO_POD_INFO = PodInfo()

Owners = dict[str, None]  # a set with a fixed order


class PodIndex:
    """Indexes pod owners by label and tag. An owner is a job, or a pod that belongs to no job.

    The index may return too many owners: the snapshot says where their pods really are. So a rollback need
    not undo it, and all snapshots share one. A label is indexed when it is first looked up.
    """

    def __init__(self) -> None:
        self.others: dict[str, Pod] = {}
        self.repelled_keys: set[str] = set()  # the label keys that any required anti-affinity selects on
        self._pod_infos: dict[str, Mapping[str, PodInfo]] = {}  # by owner and task
        self._tagged: dict[Hashable, Owners] = {}
        self._labelled: dict[str, dict[str, Owners]] = {}

    def fork(self) -> "PodIndex":
        twin = copy(self)
        twin.others, twin._pod_infos = dict(self.others), dict(self._pod_infos)
        twin._tagged, twin._labelled = {tag: dict(each) for tag, each in self._tagged.items()}, {}
        return twin

    def note(self, pod: Pod, job: Job | None) -> None:
        if job is None:
            self.others[pod.key] = pod
            self._add(pod.key, {pod.task: pod.traits or _NO_POD_INFO})
        elif job.id not in self._pod_infos:
            self._add(job.id, {task.name: job.pod_info_of(task) for task in job.tasks})

    def forget(self, owner: str) -> None:
        self.others.pop(owner, None)
        for pod_info in self._pod_infos.pop(owner, {}).values():
            for tag in pod_info.tags():
                _discard(self._tagged, tag, owner)
            for key, by_value in self._labelled.items():
                _discard(by_value, pod_info.labels.get(key), owner)

    def pod_info_of(self, pod: Pod) -> PodInfo:
        return self._pod_infos[pod.job].get(pod.task, _NO_POD_INFO) if pod.job else pod.traits or _NO_POD_INFO

    def tagged(self, *tags: Hashable) -> Owners:
        return {owner: None for tag in tags for owner in self._tagged.get(tag, ())}

    def has(self, tag: Hashable) -> bool:
        return tag in self._tagged

    def perhaps_selected_by(self, selector: Term | None) -> Iterable[str]:
        if selector is None:
            return ()
        if (anchor := anchor_of(selector)) is None:
            return self._pod_infos
        if anchor.key not in self._labelled:
            self._labelled[anchor.key] = {}
            for owner, by_task in self._pod_infos.items():
                for pod_info in by_task.values():
                    self._add_label(owner, pod_info, anchor.key)
        return {owner: None for value in anchor.values for owner in self._labelled[anchor.key].get(value, ())}

    def perhaps_selecting(self, labels: Mapping[str, str]) -> Owners:
        return self.tagged("loose term", *(("term", key, value) for key, value in labels.items()))

    def _add(self, owner: str, by_task: Mapping[str, PodInfo]) -> None:
        self._pod_infos[owner] = by_task
        for pod_info in by_task.values():
            for tag in pod_info.tags() if pod_info.terms or pod_info.ports or pod_info.volumes else ():
                self._tagged.setdefault(tag, {})[owner] = None
            for key in self._labelled:
                self._add_label(owner, pod_info, key)
            for term in pod_info.terms:
                if term.repels and not term.weight:
                    self.repelled_keys.update(each.key for each in term.selector or ())

    def _add_label(self, owner: str, pod_info: PodInfo, key: str) -> None:
        if key in pod_info.labels:
            self._labelled[key].setdefault(pod_info.labels[key], {})[owner] = None


def _discard(index: dict[Any, Owners], key: Hashable, owner: str) -> None:
    if (owners := index.get(key)) is not None:
        owners.pop(owner, None)
        if not owners:
            del index[key]
