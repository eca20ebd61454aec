"""Pod affinity and anti-affinity."""

from collections.abc import Iterable

from batchyard_scheduler.framework.cycle_state import CycleState
from batchyard_scheduler.framework.plugin import BuiltIn
from batchyard_scheduler.framework.session import Session
from batchyard_scheduler.model.job import Job, Pod, Task
from batchyard_scheduler.model.neighbours import PodTerm
from batchyard_scheduler.model.node_table import Mask, Scores
from batchyard_scheduler.model.pod_info import PodInfo
from batchyard_scheduler.model.reason import Change
from batchyard_scheduler.model.selectors import selects
from batchyard_scheduler.plugins.tally import Tallies, stretched

_PULL_OF_REQUIRED = 1  # kube-scheduler's default hardPodAffinityWeight
_HIGHEST_WEIGHT = 100  # of a preferred term
_GIVEN_LABELS = ("batchyard.io/", "volcano.sh/")  # Batchyard puts these on every pod


class AffinityOrder(BuiltIn):
    name = "affinity-order"

    def task_order(self, session: Session, job: Job, task: Task) -> int:
        """Orders a task after the tasks to which it has required affinity."""
        if not task.shape.attractions:
            return 0
        cluster_objects, pod_info = (
            session.snapshot.cluster_objects,
            {each.name: job.pod_info_of(each) for each in job.tasks},
        )
        followed, fresh = {task.name}, [task.name]
        while fresh:
            terms = [term for term in pod_info[fresh.pop()].terms if term.is_attraction]
            for name in pod_info.keys() - followed:
                if terms and all(pod_info[name].meets(term, cluster_objects) for term in terms):
                    followed.add(name)
                    fresh.append(name)
        is_own_seed = all(
            pod_info[task.name].meets(term, cluster_objects)
            for term in pod_info[task.name].terms
            if term.is_attraction
        )
        return 2 * len(followed) - is_own_seed


class PodAffinity(BuiltIn):
    name = "pod-affinity"
    needs_state = True
    score_weight = 2

    def pre_filter(self, cycle_state: CycleState) -> None:
        tasks = (*cycle_state.job.tasks, *cycle_state.statement.job.tasks)
        if cycle_state.session.snapshot.pod_index.has("terms") or any(task.shape.pod_terms for task in tasks):
            cycle_state.state[self.name] = _Neighbours(cycle_state)

    def filter(self, cycle_state: CycleState) -> Mask | None:
        if self.name not in cycle_state.state:
            return None
        mask = cycle_state.nodes.everywhere()
        for allowed, _ in cycle_state.state[self.name].diagnoses():
            mask &= allowed
        return mask

    def explain(self, cycle_state: CycleState, refused: Mask) -> Iterable[tuple[int, str]]:
        for allowed, phrase in cycle_state.state[self.name].diagnoses():
            yield int((refused & ~allowed).sum()), phrase
            refused = refused & allowed

    def score(self, cycle_state: CycleState) -> Scores | None:
        neighbours = cycle_state.state.get(self.name)
        return (
            stretched(neighbours.pull.total(), cycle_state.candidates)
            if neighbours and neighbours.pull
            else None
        )


class _Neighbours:
    def __init__(self, cycle_state: CycleState) -> None:
        self._cycle_state, self._own = cycle_state, cycle_state.pod_info
        session, nodes = cycle_state.session, cycle_state.nodes
        self._pod_index, self._cluster_objects = session.snapshot.pod_index, session.snapshot.cluster_objects
        self._attractions = [term for term in self._own.terms if term.is_attraction]
        self._wanted, self._avoided, self._avoiding, self.pull = (Tallies(nodes) for _ in range(4))
        self._is_own_seed = self._attracts(self._own)

        owners = self._pod_index.perhaps_selecting(self._own.labels)
        for term in self._own.terms:
            owners |= dict.fromkeys(self._pod_index.perhaps_selected_by(term.selector))
        cycle_state.follow(owners, self._count)
        if session.is_emptied and self._attractions:
            # Keep counting the pods that the affinity selects, since removing them would not help.
            for pod in session.actual.pods_of(owners):
                if pod.job and pod.occupies_later:
                    self._count_wanted(pod, self._pod_index.pod_info_of(pod), +1)
        if any(self._meets(term, self._own) for term in self._own.terms):
            cycle_state.one_pod_per_pass = True
        if self._own.terms:
            cycle_state.helped_by |= Change.PARTICULAR

    def diagnoses(self) -> Iterable[tuple[Mask, str]]:
        # The first pod of a group with affinity only to itself may go anywhere.
        is_first = self._is_own_seed and not self._wanted
        for term in self._attractions:
            labelled = self._cycle_state.nodes.domains(term.topology_key).labelled
            near = labelled if is_first else self._wanted.around(term.topology_key) > 0
            yield near, "do not match its pod affinity"
        if self._avoided:
            yield self._avoided.total() == 0, "conflict with its pod anti-affinity"
        if self._avoiding:
            self._cycle_state.helped_by |= Change.PARTICULAR
            yield self._avoiding.total() == 0, "conflict with another pod's anti-affinity"

    def _count(self, pod: Pod, sign: int) -> None:
        theirs = self._pod_index.pod_info_of(pod)
        if (
            pod.occupies_now or self._cycle_state.pipelined
        ):  # a nominated pod may never start, so it only repels
            self._count_wanted(pod, theirs, sign)
        for term in self._own.terms:
            if not term.is_attraction and self._meets(term, theirs):
                self._add(self._avoided, term, pod, sign)
        for term in theirs.terms:
            if self._meets(term, self._own):
                is_soft = term.repels and not term.weight and self._shuts_out_queue(pod, term)
                self._add(
                    self._avoiding, term._replace(weight=_HIGHEST_WEIGHT) if is_soft else term, pod, sign
                )

    def _shuts_out_queue(self, pod: Pod, term: PodTerm) -> bool:
        """Whether another queue's job repels this one by nothing that its submitter could change.

        As a requirement, that would let one small pod keep a whole zone from every other queue.
        """
        other = self._cycle_state.session.snapshot.jobs[pod.job] if pod.job else None
        if other is None or other.critical or other.queue == self._cycle_state.job.queue:
            return False
        given = {key: value for key, value in self._own.labels.items() if key.startswith(_GIVEN_LABELS)}
        return selects(term.selector, given)

    def _add(self, barred: Tallies, term: PodTerm, pod: Pod, sign: int) -> None:
        if term.repels and not term.weight:
            barred.add(term.topology_key, pod.node, sign)
        else:
            weight = -term.weight if term.repels else term.weight or _PULL_OF_REQUIRED
            self.pull.add(term.topology_key, pod.node, sign * weight)

    def _count_wanted(self, pod: Pod, theirs: PodInfo, sign: int) -> None:
        if self._attracts(theirs):
            for term in self._attractions:
                self._wanted.add(term.topology_key, pod.node, sign)

    def _attracts(self, pod_info: PodInfo) -> bool:
        """As in kube-scheduler, one pod must meet all the required terms."""
        return all(self._meets(term, pod_info) for term in self._attractions)

    def _meets(self, term: PodTerm, pod_info: PodInfo) -> bool:
        return pod_info.meets(term, self._cluster_objects)
