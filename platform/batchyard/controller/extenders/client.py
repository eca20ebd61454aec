import logging
from collections.abc import Sequence
from typing import Any

from batchyard.cluster.interface import ClusterError, Object
from batchyard.controller.extenders import wire
from batchyard.controller.extenders.subjects import Subjects
from batchyard.controller.extenders.transport import ExtenderError, Transport
from batchyard.core.io_loop import IoLoop
from batchyard_scheduler.extenders.questions import Answer, Question
from batchyard_scheduler.extenders.settings import ExtenderSettings
from batchyard_scheduler.framework.plugin import Binding, BuiltIn
from batchyard_scheduler.model.shape import PodShape

logger = logging.getLogger(__name__)


class ExtenderClient(BuiltIn):
    """Answers the cycle's questions and, as a plugin of the binder, has pods bound."""

    name = "extender-binder"

    def __init__(self, extenders: Sequence[ExtenderSettings], loop: IoLoop, subjects: Subjects) -> None:
        self._extenders = {each.name: each for each in extenders}
        self._transports = {each.name: Transport(each.endpoint) for each in extenders if each.endpoint}
        self._loop = loop
        self._subjects = subjects

    def ask(self, question: Question) -> Answer:
        extender, pod = self._extenders[question.extender], self._subjects.pod(question.job, question.task)
        if pod is None:
            return Answer()
        try:
            if question.topic == "preempt":
                return self._ask_about_victims(extender, pod, question)
            arguments: Object = {"Pod": pod, "Nodes": None, "NodeNames": question.nodes}
            if not _has_node_cache(extender):
                arguments |= {"Nodes": {"items": self._subjects.nodes(question.nodes)}, "NodeNames": None}
            if question.topic == "filter":
                return wire.read_filter(self._post(extender, extender.filter_verb, arguments), question.nodes)
            return wire.read_priorities(
                self._post(extender, extender.prioritize_verb, arguments), question.nodes
            )
        except ExtenderError as error:
            logger.warning(
                "extender %s failed in %s: %s", extender.name, question.topic, error.__cause__ or error
            )
            return Answer(error=str(error))

    async def bind(self, binding: Binding) -> bool:
        extender = next((each for each in self._extenders.values() if each.bind_verb), None)
        if not (extender and binding.pending and extender.minds(PodShape.from_spec(binding.pod["spec"]))):
            return False
        pod = await binding.pending()
        if pod["spec"].get("nodeName"):  # by an earlier try
            return True
        arguments = {f"Pod{key}": pod["metadata"][key.lower()] for key in ("Name", "Namespace", "UID")}
        try:
            result = await self._transports[extender.name].post(
                extender.bind_verb, arguments | {"Node": binding.node}
            )
            wire.check_no_error(result)
        except ExtenderError as error:
            if not extender.is_ignorable:
                raise ClusterError(403, f"extender {extender.name} did not bind it: {error}") from error
            logger.warning("extender %s failed in bind: %s", extender.name, error)
            return False
        return True

    def close(self) -> None:
        for transport in self._transports.values():
            self._loop.submit(transport.close())

    def _ask_about_victims(self, extender: ExtenderSettings, pod: Object, question: Question) -> Answer:
        is_brief = _has_node_cache(extender)
        victims = {
            node: self._subjects.victims(keys, not is_brief) for node, keys in question.victims.items()
        }
        uids = {node: {each["metadata"]["uid"] for each in pods} for node, pods in victims.items()}
        if is_brief:
            victims = {node: [{"UID": uid} for uid in sorted(each)] for node, each in uids.items()}
        offer = {node: {"Pods": pods, "NumPDBViolations": 0} for node, pods in victims.items()}
        arguments = {"Pod": pod, "NodeNameToMetaVictims" if is_brief else "NodeNameToVictims": offer}
        named = wire.read_preemption(self._post(extender, extender.preempt_verb, arguments), question.nodes)
        refusals = {node: "it allows no eviction there" for node in question.nodes if node not in named}
        further_victims = {}
        for node in named:
            if further := named[node] - uids[node]:
                refusals[node] = "it needs other pods evicted"
                keys = self._subjects.keys_of(node, further)
                if len(keys) == len(further):  # Batchyard evicts no pod of another scheduler
                    further_victims[node] = keys
        return Answer(refusals, further_victims=further_victims)

    def _post(self, extender: ExtenderSettings, verb: str, arguments: Object) -> Any:
        return self._loop.submit(self._transports[extender.name].post(verb, arguments)).result()


def _has_node_cache(extender: ExtenderSettings) -> bool:
    return bool(extender.endpoint and extender.endpoint.has_node_cache)
