"""Pods that must or would rather run near others, or apart from them."""

from collections.abc import Iterable

from batchyard_scheduler.framework.cycle_state import Attempt
from batchyard_scheduler.framework.plugin import BuiltIn
from batchyard_scheduler.framework.session import Session
from batchyard_scheduler.model.job import Job, Pod, Task
from batchyard_scheduler.model.neighbours import PodTerm
from batchyard_scheduler.model.node_table import Mask, Scores
from batchyard_scheduler.model.pod_info import PodInfo
from batchyard_scheduler.model.reason import Change
from batchyard_scheduler.model.selectors import selects
from batchyard_scheduler.plugins.tally import Tallies, stretched

_PULL_OF_REQUIRED = 1  # in scoring, of a running pod's required affinity; kube-scheduler's default
_HIGHEST_WEIGHT = 100  # of a preferred term
_GIVEN_LABELS = ("batchyard.io/", "volcano.sh/")  # Batchyard puts these on every pod


class AffinityOrder(BuiltIn):
    name = "affinity-order"

    def task_order(self, session: Session, job: Job, task: Task) -> int:
        """A task comes after those that it must be near."""
        if not task.shape.attractions:
            return 0
        surroundings, traits = (
            session.snapshot.surroundings,
            {each.name: job.traits_of(each) for each in job.tasks},
        )
        followed, fresh = {task.name}, [task.name]
        while fresh:
            terms = [term for term in traits[fresh.pop()].terms if term.is_attraction]
            for name in traits.keys() - followed:
                if terms and all(traits[name].meets(term, surroundings) for term in terms):
                    followed.add(name)
                    fresh.append(name)
        is_own_seed = all(
            traits[task.name].meets(term, surroundings)
            for term in traits[task.name].terms
            if term.is_attraction
        )
        return 2 * len(followed) - is_own_seed


class PodAffinity(BuiltIn):
    name = "pod-affinity"
    score_weight = 2

    def pre_filter(self, attempt: Attempt) -> None:
        tasks = (*attempt.job.tasks, *attempt.statement.job.tasks)
        if attempt.session.snapshot.census.has("terms") or any(task.shape.pod_terms for task in tasks):
            attempt.state[self.name] = _Neighbours(attempt)

    def filter(self, attempt: Attempt) -> Mask | None:
        if self.name not in attempt.state:
            return None
        mask = attempt.nodes.everywhere()
        for allowed, _ in attempt.state[self.name].diagnoses():
            mask &= allowed
        return mask

    def explain(self, attempt: Attempt, refused: Mask) -> Iterable[tuple[int, str]]:
        for allowed, phrase in attempt.state[self.name].diagnoses():
            yield int((refused & ~allowed).sum()), phrase
            refused = refused & allowed

    def score(self, attempt: Attempt) -> Scores | None:
        neighbours = attempt.state.get(self.name)
        return (
            stretched(neighbours.pull.total(), attempt.candidates) if neighbours and neighbours.pull else None
        )


class _Neighbours:
    def __init__(self, attempt: Attempt) -> None:
        self._attempt, self._own = attempt, attempt.traits
        session, nodes = attempt.session, attempt.nodes
        self._census, self._surroundings = session.snapshot.census, session.snapshot.surroundings
        self._attractions = [term for term in self._own.terms if term.is_attraction]
        self._wanted, self._avoided, self._avoiding, self.pull = (Tallies(nodes) for _ in range(4))
        self._is_own_seed = self._attracts(self._own)

        owners = self._census.perhaps_selecting(self._own.labels)
        for term in self._own.terms:
            owners |= dict.fromkeys(self._census.perhaps_selected_by(term.selector))
        attempt.follow(owners, self._count)
        if session.is_emptied and self._attractions:
            # The pods that it wants to be near are no obstacle, so they stay.
            for pod in session.actual.pods_of(owners):
                if pod.job and pod.holds_later:
                    self._count_wanted(pod, self._census.traits_of(pod), +1)
        if any(self._meets(term, self._own) for term in self._own.terms):
            attempt.one_pod_per_pass = True
        if self._own.terms:
            attempt.helped_by |= Change.PARTICULAR

    def diagnoses(self) -> Iterable[tuple[Mask, str]]:
        # The first of a group that only wants its own kind may go anywhere.
        is_first = self._is_own_seed and not self._wanted
        for term in self._attractions:
            labelled = self._attempt.nodes.domains(term.topology_key).labelled
            near = labelled if is_first else self._wanted.around(term.topology_key) > 0
            yield near, "do not match its pod affinity"
        if self._avoided:
            yield self._avoided.total() == 0, "conflict with its pod anti-affinity"
        if self._avoiding:
            self._attempt.helped_by |= Change.PARTICULAR
            yield self._avoiding.total() == 0, "conflict with another pod's anti-affinity"

    def _count(self, pod: Pod, sign: int) -> None:
        theirs = self._census.traits_of(pod)
        if pod.holds_now or self._attempt.later:  # a nomination repels, but may never come true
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
        other = self._attempt.session.snapshot.jobs[pod.job] if pod.job else None
        if other is None or other.critical or other.queue == self._attempt.job.queue:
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

    def _attracts(self, traits: PodInfo) -> bool:
        """As in kube-scheduler, one pod must meet all the required terms."""
        return all(self._meets(term, traits) for term in self._attractions)

    def _meets(self, term: PodTerm, traits: PodInfo) -> bool:
        return traits.meets(term, self._surroundings)
