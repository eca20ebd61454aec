"""Finding the pods that a constraint is about, without looking at all of them."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any

from batchyard_scheduler.model.job import Job, Pod
from batchyard_scheduler.model.pod_info import PodInfo
from batchyard_scheduler.model.selectors import Term, anchor_of

_NO_TRAITS = PodInfo()

Owners = dict[str, None]  # a set with a fixed order


class Census:
    """An index of owners: jobs that hold pods or have tried to, and pods that belong to no job.

    It only narrows the search, and the snapshot says where an owner's pods are. So a trial need
    not undo it, and all snapshots share one. A label is indexed from the first question about it.
    """

    def __init__(self) -> None:
        self.others: dict[str, Pod] = {}
        self.repelled_keys: set[str] = set()  # the labels that any required anti-affinity has looked at
        self._traits: dict[str, Mapping[str, PodInfo]] = {}  # by owner and task
        self._tagged: dict[Hashable, Owners] = {}
        self._labelled: dict[str, dict[str, Owners]] = {}

    def note(self, pod: Pod, job: Job | None) -> None:
        if job is None:
            self.others[pod.key] = pod
            self._add(pod.key, {pod.task: pod.traits or _NO_TRAITS})
        elif job.id not in self._traits:
            self._add(job.id, {task.name: job.traits_of(task) for task in job.tasks})

    def forget(self, owner: str) -> None:
        self.others.pop(owner, None)
        for traits in self._traits.pop(owner, {}).values():
            for tag in traits.tags():
                _discard(self._tagged, tag, owner)
            for key, by_value in self._labelled.items():
                _discard(by_value, traits.labels.get(key), owner)

    def traits_of(self, pod: Pod) -> PodInfo:
        return self._traits[pod.job].get(pod.task, _NO_TRAITS) if pod.job else pod.traits or _NO_TRAITS

    def tagged(self, *tags: Hashable) -> Owners:
        return {owner: None for tag in tags for owner in self._tagged.get(tag, ())}

    def has(self, tag: Hashable) -> bool:
        return tag in self._tagged

    def perhaps_selected_by(self, selector: Term | None) -> Iterable[str]:
        if selector is None:
            return ()
        if (anchor := anchor_of(selector)) is None:
            return self._traits
        if anchor.key not in self._labelled:
            self._labelled[anchor.key] = {}
            for owner, by_task in self._traits.items():
                for traits in by_task.values():
                    self._add_label(owner, traits, anchor.key)
        return {owner: None for value in anchor.values for owner in self._labelled[anchor.key].get(value, ())}

    def perhaps_selecting(self, labels: Mapping[str, str]) -> Owners:
        return self.tagged("loose term", *(("term", key, value) for key, value in labels.items()))

    def _add(self, owner: str, by_task: Mapping[str, PodInfo]) -> None:
        self._traits[owner] = by_task
        for traits in by_task.values():
            for tag in traits.tags():
                self._tagged.setdefault(tag, {})[owner] = None
            for key in self._labelled:
                self._add_label(owner, traits, key)
            for term in traits.terms:
                if term.repels and not term.weight:
                    self.repelled_keys.update(each.key for each in term.selector or ())

    def _add_label(self, owner: str, traits: PodInfo, key: str) -> None:
        if key in traits.labels:
            self._labelled[key].setdefault(traits.labels[key], {})[owner] = None


def _discard(index: dict[Any, Owners], key: Hashable, owner: str) -> None:
    if (owners := index.get(key)) is not None:
        owners.pop(owner, None)
        if not owners:
            del index[key]
