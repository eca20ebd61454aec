"""Follows the new nodes and the scale-ups from cycle to cycle, and says when to plan them again."""

import heapq
import math
from dataclasses import replace

from batchyard_scheduler.autoscaling.planner import HELPED_BY_NODES, MOST_TURNS, WAITING_FOR_NODES, Planner
from batchyard_scheduler.cache.live import Cache
from batchyard_scheduler.framework.session import Session
from batchyard_scheduler.model.autoscaling import SCALE_UP_SECONDS, Autoscaling, NewNode, ScaleUp
from batchyard_scheduler.model.job import Pod
from batchyard_scheduler.model.node import Node
from batchyard_scheduler.model.node_table import NodeTable
from batchyard_scheduler.model.reason import Change, Reason
from batchyard_scheduler.model.resources import Resources
from batchyard_scheduler.queueing.equivalence import EquivalenceClass

# The DaemonSet controller makes a node's pods only once the node has lost the taints of its start.
DAEMON_SET_SECONDS = 5.0
_TURNS_PER_SECOND = 250  # of planning, so that a long line of jobs takes little of the scheduler's time
# Cloud providers label a node with these before its device plugin reports any GPU.
_GPU_LABELS = (
    "cloud.google.com/gke-accelerator",
    "k8s.amazonaws.com/accelerator",
    "karpenter.k8s.aws/instance-gpu-count",
    "kubernetes.azure.com/accelerator",
)


class ScaleUps:
    def __init__(self, state: Autoscaling, cache: Cache) -> None:
        self.state = state
        self.namespaces: set[str] = set()  # those for which the last plan wanted `quota_room`
        self._cache, self._waiting = cache, cache.waiting
        self._nodes: NodeTable | None = None
        self._checked_version = self._planned_version = -1
        self._is_outdated = True
        self._nodes_change_at: float | None = None
        self._kinds: dict[str, str] = {}  # of the jobs that ask, by id
        self._replace(dict(state.scale_ups), before={})

    def close(self) -> None:
        self._replace({}, self.state.scale_ups)

    def set_daemon_pods(self, pods: tuple[Pod, ...]) -> None:
        if pods != self.state.daemon_pods:
            self.state.daemon_pods = pods
            self._waiting.notice(Change.NODES if self.state.new_nodes else Change(0))

    def set_quota_room(self, namespace: str, room: Resources) -> None:
        if self.state.quota_room.get(namespace) != room:
            self.state.quota_room[namespace], self._is_outdated = room, True

    def set_refused(self, jobs: tuple[str, ...]) -> None:
        if jobs != self.state.refused:
            self.state.refused = jobs
            self._waiting.review(Change.ANY, lambda equiv_class: equiv_class.asks_for_nodes)

    def catch_up(self, now: float) -> None:
        """Called before each cycle."""
        if self._cache.state.nodes is not self._nodes:
            self._note_nodes(now)
        if self._nodes_change_at is not None and now >= self._nodes_change_at:
            self._age_nodes(now)
            self._waiting.notice(Change.NODES)
        self._drop_ended()

    def is_due(self, now: float) -> bool:
        """Called after each cycle's session. Whether to `plan`."""
        self._drop_ended()
        return now >= self.state.plan_at and self._needs_plan()

    def next_wake(self) -> float | None:
        times = [self._nodes_change_at, self.state.plan_at if self._needs_plan() else None]
        return min((each for each in times if each is not None), default=None)

    def explain(self, job_id: str, reason: Reason) -> Reason:
        """Adds to a job's refusal whether new nodes are asked for it."""
        equiv_class = self._waiting.class_of(job_id)
        if equiv_class is None:
            return reason
        self._is_outdated |= equiv_class.asks_for_nodes or reason.code in HELPED_BY_NODES
        if reason.code not in HELPED_BY_NODES:
            return reason
        if equiv_class.asks_for_nodes:
            is_refused = any(each in equiv_class.jobs for each in self.state.refused)
            remark = "; but the cluster refuses its placeholders, so no autoscaler sees it" * is_refused
            return waiting_for_nodes(reason).adding(remark)
        objection = self.state.objections.get(equiv_class.kind)
        if objection and objection not in reason.redactable:
            return reason.adding(f"; no new nodes are asked for it: {objection}")
        return reason

    def plan(self, session: Session) -> bool:
        """Returns whether any job's reason may have changed."""
        state, planner, classes = self.state, Planner(session, self.state), self._candidates()
        asking = {each.kind for each in classes if each.asks_for_nodes}
        arriving = {each.kind for each in session.kept_room.by_class} if session.kept_room else set()
        # Nodes may never come for a job. So once its turn is over, it asks only with what the others leave.
        late = {kind for kind, at in state.turns.items() if session.now >= at + SCALE_UP_SECONDS} - arriving
        by_kind: dict[str, list[EquivalenceClass]] = {}
        for each in classes:
            by_kind.setdefault(each.kind, []).append(each)
        planner.serve([each for each in classes if each.kind not in late])
        for kind in sorted(late & by_kind.keys(), key=lambda kind: (kind in asking, state.turns[kind], kind)):
            planner.serve(by_kind[kind])

        state.turns = {kind: at for kind, at in state.turns.items() if kind in by_kind}
        for job_id in planner.scale_ups:
            if (own := self._waiting.class_of(job_id)) and not (
                own.kind in asking and own.kind in state.turns
            ):
                state.turns[own.kind] = session.now
        reworded = {kind for kind, _ in state.objections.items() ^ planner.objections.items()}
        state.objections, self.namespaces = planner.objections, planner.namespaces
        self._waiting.review(Change.ANY, lambda each: not each.asks_for_nodes and each.kind in reworded)
        has_changed = planner.scale_ups.keys() != state.scale_ups.keys()
        self._replace(planner.scale_ups, state.scale_ups)
        state.plan_at = session.now + max(bool(classes), planner.turns_taken / _TURNS_PER_SECOND)
        self._is_outdated, self._planned_version = False, self._cache.version
        return has_changed or bool(reworded)

    def _needs_plan(self) -> bool:
        has_plan = bool(self.state.scale_ups or self.state.objections)
        return self._is_outdated or (has_plan and self._cache.version != self._planned_version)

    def _candidates(self) -> list[EquivalenceClass]:
        """Each queue's most urgent classes, among those that nodes may help."""
        by_queue: dict[str, list[EquivalenceClass]] = {}
        for each in self._waiting.equiv_classes.values():
            if each.reason.code in HELPED_BY_NODES if each.reason else each.asks_for_nodes:
                by_queue.setdefault(each.queue, []).append(each)
        most = max(1, MOST_TURNS // max(1, len(by_queue)))
        return [
            each
            for classes in by_queue.values()
            for each in heapq.nsmallest(most, classes, key=lambda each: each.urgency)
        ]

    def _drop_ended(self) -> None:
        """A job that starts, ends or is suspended stops asking at once, without waiting for a plan."""
        snapshot, state = self._cache.state, self.state
        if self._checked_version == self._cache.version:
            return
        self._checked_version, left = self._cache.version, {}
        for job_id, scale_up in state.scale_ups.items():
            job, allocation = snapshot.jobs.get(job_id), snapshot.allocation_of(job_id)
            has_started = job is not None and bool(allocation.active) and allocation.spare(job) >= 0
            if self._waiting.class_of(job_id) and not (has_started and job and not job.is_adopted):
                left[job_id] = scale_up
            elif job and has_started:
                self._note_start(job.namespace, allocation.allocated, job_id)
        if len(left) != len(state.scale_ups):
            self._is_outdated = True
            self._replace(left, state.scale_ups)

    def _note_start(self, namespace: str, request: Resources, job_id: str) -> None:
        # The cluster has room for such jobs, so the next one gets a whole turn.
        self.state.turns.pop(self._kinds.get(job_id, ""), None)
        if room := self.state.quota_room.get(namespace):  # until the ResourceQuotas are read again
            self.state.quota_room[namespace] = {
                name: amount - request.get(name, 0) for name, amount in room.items()
            }

    def _replace(self, scale_ups: dict[str, ScaleUp], before: dict[str, ScaleUp]) -> None:
        snapshot, changed = self._cache.state, scale_ups.keys() ^ before.keys()
        self.state.scale_ups = self._waiting.asking_for_nodes = scale_ups
        for job_id in sorted(each for each in changed if each in snapshot.jobs):
            self._waiting.update(snapshot.jobs[job_id], snapshot.allocation_of(job_id))
        self._kinds = {job: own.kind for job in scale_ups if (own := self._waiting.class_of(job))}
        newest = max((each.joined_at for each in self.state.new_nodes.values()), default=-math.inf)
        if any(before[job_id].since <= newest for job_id in changed & before.keys()):  # room was kept for it
            self._waiting.notice(Change.NODES)

    def _note_nodes(self, now: float) -> None:
        before, self._nodes = self._nodes, self._cache.state.nodes
        known, new_nodes = self.state.new_nodes, {}
        for node in self._nodes.nodes:
            if before is None and node.name in known:  # from a snapshot
                new_nodes[node.name] = known[node.name]
            elif before is None:  # a new leader has only the cluster's word for a node's age
                if node.created_at:
                    new_nodes[node.name] = _new_node(node, at := min(node.created_at, now), at)
            elif node.name not in before.columns:
                new_nodes[node.name] = _new_node(node, now, now)
            elif found := known.get(node.name):
                has_changed = _readiness(node) != _readiness(before.nodes[before.columns[node.name]])
                new_nodes[node.name] = _new_node(node, found.joined_at, now) if has_changed else found
        self.state.new_nodes = new_nodes
        self._age_nodes(now)

    def _age_nodes(self, now: float) -> None:
        self.state.new_nodes = new_nodes = {
            name: each
            for name, each in self.state.new_nodes.items()
            if now < each.joined_at + SCALE_UP_SECONDS
        }
        times = (
            at for each in new_nodes.values() for at in (each.open_at, each.joined_at + SCALE_UP_SECONDS)
        )
        self._nodes_change_at = min((at for at in times if at > now), default=None)


def waiting_for_nodes(reason: Reason) -> Reason:
    return replace(reason, code=WAITING_FOR_NODES, message=f"it waits for new nodes: {reason.redactable}")


def _new_node(node: Node, joined_at: float, changed_at: float) -> NewNode:
    has_gpus = any(
        amount and ("gpu" in name or "nvidia" in name) for name, amount in node.allocatable.items()
    )
    if not has_gpus and any(label in node.labels for label in _GPU_LABELS):
        return NewNode(joined_at, joined_at + SCALE_UP_SECONDS)
    return NewNode(joined_at, changed_at + DAEMON_SET_SECONDS)


def _readiness(node: Node) -> object:
    return node.ready, node.taints, node.allocatable
