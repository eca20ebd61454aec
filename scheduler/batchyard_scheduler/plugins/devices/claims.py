"""Allocates a pod's DRA claims, and its whole devices on a node that offers those only through DRA."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from batchyard_scheduler.cache.device_sizes import spec_of
from batchyard_scheduler.cache.device_table import views_for
from batchyard_scheduler.framework.cycle_state import CycleState
from batchyard_scheduler.framework.plugin import BuiltIn
from batchyard_scheduler.framework.session import Session
from batchyard_scheduler.model.devices import EXTENDED, DeviceUse, Uses
from batchyard_scheduler.model.dra import ClaimSpec, Option, PodClaim
from batchyard_scheduler.model.job import Job
from batchyard_scheduler.model.mentions import mention_job
from batchyard_scheduler.model.node_table import Amounts, Mask
from batchyard_scheduler.model.quantity import per_unit
from batchyard_scheduler.model.reach import matching
from batchyard_scheduler.model.reason import Change, Reason
from batchyard_scheduler.model.resources import sum_of
from batchyard_scheduler.model.selectors import NODE_NAME_FIELD, Requirement, Term
from batchyard_scheduler.plugins.devices.allocator import Allocator, Wanted

_UNTRIED = -1


class Claims(BuiltIn):
    name = "dra"
    needs_state = True

    def pre_enqueue(self, session: Session, job: Job) -> Reason | None:
        for task in job.tasks:
            for field in task.shape.unsupported:
                return Reason(
                    "Unsupported", f"task {task.name} has {field}, which is not supported", Change(0)
                )
            for entry in task.shape.claims:
                if reason := _fault_in(session, job, entry):
                    return reason
        return None

    def pre_filter(self, cycle_state: CycleState) -> Reason | None:
        offers, shape = cycle_state.session.snapshot.devices.catalogue.offers, cycle_state.shape
        if not (shape.claims or (offers and offers.keys() & shape.node_request.keys())):
            return None
        search = cycle_state.state[self.name] = _Search(cycle_state)
        cycle_state.pickers.append(search.pick)
        for entry in shape.claims:  # any pod that is placed may allocate a claim that this one can join
            cycle_state.helped_by |= Change.PARTICULAR if entry.claim else Change.SURROUNDINGS
        faults = (_fault_in(cycle_state.session, cycle_state.job, each) for each in shape.claims)
        return next(filter(None, faults), None)

    def filter(self, cycle_state: CycleState) -> Mask | None:
        if self.name not in cycle_state.state:
            return None
        allowed = cycle_state.nodes.everywhere()
        for refused, _ in cycle_state.state[self.name].refusals():
            allowed &= ~refused
        return allowed

    def explain(self, cycle_state: CycleState, refused: Mask) -> Iterable[tuple[int, str]]:
        counts = Counter[str]()
        for nodes, phrase in cycle_state.state[self.name].refusals():
            counts[phrase] += int((refused & nodes).sum())
            refused = refused & ~nodes
        return [(count, phrase) for phrase, count in counts.items()]


def _fault_in(session: Session, job: Job, entry: PodClaim) -> Reason | None:
    objects, queues = session.snapshot.cluster_objects, session.snapshot.queues
    what = f"ResourceClaimTemplate {entry.template}" if entry.template else f"ResourceClaim {entry.claim}"
    spec, claim = (
        spec_of(objects, job.namespace, entry),
        objects.resource_claims.get(f"{job.namespace}/{entry.claim}"),
    )
    code, message = "DeviceClaim", ""
    if spec is None:
        message = f"there is no {what} in namespace {job.namespace}"
        message += (
            "" if objects.listed.get("resource_claims") else ", or Batchyard may not read DRA's objects"
        )
    elif claim and (claim.is_deleted or claim.is_private):
        message = f"{what} {'is being deleted' if claim.is_deleted else 'was made for other pods'}"
    elif spec.unsupported:
        code, message = "Unsupported", f"{what} has {spec.unsupported}, which Batchyard does not support"
    elif missing := [each for each in spec.options if each.device_class not in objects.device_classes]:
        message = f"there is no DeviceClass {missing[0].device_class}, which {what} asks for"
    elif not (job.queue in queues and queues[job.queue].allows_admin_access):
        message = any(each.is_admin for each in spec.options) * (
            f"queue {job.queue} does not allow admin access to devices, which {what} asks for; "
            "a site admin can add adminAccess to its access.allow"
        )
    return Reason(code, message, Change.SURROUNDINGS | Change.QUEUES | Change.NODES) if message else None


class _Outcome(NamedTuple):
    """What an allocation on one node comes to. Many nodes have the same."""

    failure: str = ""
    charges: Uses = ()  # without the devices' names
    taken: tuple[tuple[str, int], ...] = ()  # of the node's free amounts


class _Outcomes:
    """These outlive the cycle: a node is tried again only once its devices' users have changed."""

    def __init__(self, size: int) -> None:
        self.kinds: dict[_Outcome, int] = {}
        self.codes: Amounts = np.full(size, _UNTRIED, np.int64)
        self.stamps: Amounts = np.zeros(size, np.int64)
        self.common_stamp = 0


class _Needs(NamedTuple):
    wanted: tuple[Wanted, ...]
    joined: Uses  # of the claims that are allocated already
    bounds: list[tuple[Mask, str]]  # the nodes that those claims rule out

    def with_fewest_first(self) -> tuple[Wanted, ...]:
        return tuple(each._replace(spec=each.spec.with_fewest_first()) for each in self.wanted)


class _Search:
    def __init__(self, cycle_state: CycleState) -> None:
        self._cycle_state, self._job, self._nodes = cycle_state, cycle_state.job, cycle_state.nodes
        self._snapshot, self._views = cycle_state.session.snapshot, views_for(cycle_state.pipelined)
        self._table = self._snapshot.devices
        request, offers = cycle_state.shape.node_request, self._table.catalogue.offers
        self._extended = tuple(each for each in request.items() if each[0] in offers)

    def pick(self, column: int, uses: Uses) -> Uses | None:
        needs = self._needs()
        if any(refused[column] for refused, _ in needs.bounds):
            return None
        statement, preferred = self._cycle_state.statement, self._cycle_state.preferred_devices
        choices = list(dict.fromkeys([needs.wanted, needs.with_fewest_first()]))
        if self._job.id == statement.job.id:
            statement.has_smaller_alternatives |= len(choices) > 1
            choices = choices[-1:] if statement.takes_fewest_devices else choices
        for wanted in choices:
            found = self._allocate(column, wanted, uses, preferred) if preferred else ""
            if isinstance(found, str) and isinstance(found := self._allocate(column, wanted, uses), str):
                return None
            if not any(refused[column] for refused, _ in self._objections(needs, self._outcome(found))):
                return (*uses, *needs.joined, *found)
        return None

    def refusals(self) -> Iterator[tuple[Mask, str]]:
        needs = self._needs()
        yield from needs.bounds
        outcomes = self._outcomes(needs.with_fewest_first())
        for outcome, code in outcomes.kinds.items():
            if not (nodes := outcomes.codes == code).any():
                continue
            if outcome.failure:
                yield nodes, outcome.failure
            else:
                yield from ((nodes & refused, phrase) for refused, phrase in self._objections(needs, outcome))

    def _objections(self, needs: _Needs, outcome: _Outcome) -> Iterator[tuple[Mask, str]]:
        """The nodes on which a hold or a quota forbids devices that are free."""
        cycle_state = self._cycle_state
        yield from self._held(outcome)
        request = cycle_state.shape.request_with(needs.joined + outcome.charges)
        if cycle_state.shape.claims and (reason := cycle_state.quota_refusal(request)):
            yield self._nodes.everywhere(), f"have devices that count for too much ({reason.redactable})"

    def _outcomes(self, wanted: tuple[Wanted, ...]) -> _Outcomes:
        key = Claims.name, wanted, self._extended, self._views, self._job.pods_exist
        known, table = self._nodes.memo(key, lambda: _Outcomes(len(self._nodes))), self._table
        known.codes[(known.stamps != table.stamps) | (known.common_stamp != table.common_stamp)] = _UNTRIED
        known.stamps, known.common_stamp = table.stamps.copy(), table.common_stamp
        for column in np.flatnonzero((known.codes == _UNTRIED) & self._cycle_state.candidates).tolist():
            found = self._allocate(column, wanted, ())
            outcome = _Outcome(found) if isinstance(found, str) else self._outcome(found)
            known.codes[column] = known.kinds.setdefault(outcome, len(known.kinds))
        return known

    def _outcome(self, uses: Uses) -> _Outcome:
        own = [each for each in uses if each.claim != EXTENDED and each.amount]
        opened = {each.device for each in own if not self._table.users_of(each.device, self._views)}
        taken = sum_of((self._table.place_of(each)[1], 1) for each in opened)
        charges = tuple(DeviceUse("", each.resource, each.amount) for each in own)
        return _Outcome("", charges, tuple(sorted(taken.items())))

    def _held(self, outcome: _Outcome) -> Iterator[tuple[Mask, str]]:
        """No amount says which devices a gang with claims waits for, so other claims keep off its nodes."""
        cycle_state = self._cycle_state
        if cycle_state.withheld is None or not cycle_state.shape.claims:
            return
        holds = [each for each in cycle_state.session.holds if each.binds(self._job)]
        for hold in holds:
            if any(task.shape.claims for task in hold.job.tasks) and not outcome.taken:
                yield hold.space.nodes, f"are held for {mention_job(hold.job)}"
        for name, amount in outcome.taken:
            lacks = cycle_state.usable[self._nodes.rows[name]] < amount + cycle_state.shape.node_request.get(
                name, 0
            )
            yield lacks, f"are held for {mention_job(holds[0].job)}" if holds else "are kept for other work"

    def _allocate(
        self, column: int, wanted: tuple[Wanted, ...], taken: Uses, among: Collection[str] = ()
    ) -> Uses | str:
        catalogue, node = self._table.catalogue, self._nodes.nodes[column].name
        options = []
        for resource, amount in self._extended:
            if offered := catalogue.offers[resource].get(node):
                if self._job.pods_exist and not catalogue.is_extended(resource):
                    return f"offer {resource} only through DRA claims"
                options.append(
                    (
                        Option(
                            resource.replace("/", " "),
                            offered[0].device_class,
                            (),
                            amount // per_unit(resource),
                        ),
                    )
                )
        if options:
            wanted = (*wanted, Wanted(EXTENDED, ClaimSpec(tuple(options))))
        if not wanted:
            return ()
        remote = (each for each in catalogue.remote if self._reached(each.device.reach)[column])
        devices = [*catalogue.local.get(node, ()), *remote]
        return Allocator(self._table, devices, self._views, taken, among).allocate(wanted)

    def _reached(self, reach: Term | None) -> Mask:
        return self._nodes.everywhere() if reach == () else matching(self._nodes, (reach or (),))

    def _needs(self) -> _Needs:
        objects, namespace = self._snapshot.cluster_objects, self._job.namespace
        wanted: list[Wanted] = []
        needs = _Needs((), (), [])
        for entry in {each.claim or each: each for each in reversed(self._cycle_state.shape.claims)}.values():
            name = entry.claim and f"{namespace}/{entry.claim}"
            if name and (allocated := self._allocation_of(name)):
                uses, reached = allocated
                if self._is_changing_hands(name, uses):
                    phrase = f"must wait for the pods that last used ResourceClaim {entry.claim} to stop"
                    needs.bounds.append((self._nodes.everywhere(), phrase))
                needs = needs._replace(
                    joined=needs.joined + tuple(each._replace(claim=entry.name) for each in uses)
                )
                needs.bounds.append((~reached, f"do not reach the devices of ResourceClaim {entry.claim}"))
                continue
            wanted.insert(0, Wanted(entry.name, spec_of(objects, namespace, entry) or ClaimSpec(), name))
            if name and not self._table.catalogue.remote:
                task = self._cycle_state.task
                pods = task.min_available - self._snapshot.allocation_of(self._job.id).filled(task)
                phrase = f"lack room for all the pods that share ResourceClaim {entry.claim}"
                needs.bounds.append((self._cycle_state.slots() < pods, phrase))
        return needs._replace(wanted=tuple(wanted))

    def _is_changing_hands(self, name: str, uses: Uses) -> bool:
        """Once a claim's pods are all stopping, it and its devices may be promised separately."""
        own = {each.device for each in uses}
        if any(
            each.use.device not in own
            for each in self._table.by_claim.get(name, ())
            if each.views & self._views
        ):
            return True
        exclusive = (each.device for each in uses if not (each.capacity or each.is_admin))
        users = (user for each in exclusive for user in self._table.users_of(each, self._views))
        return any(each.use.shared_claim != name for each in users)

    def _allocation_of(self, name: str) -> tuple[Uses, Mask] | None:
        """The devices of a claim that pods share, and the nodes that reach them. A job pays once."""
        table, claim = self._table, self._snapshot.cluster_objects.resource_claims[name]
        users = [each for each in table.by_claim.get(name, ()) if each.views & self._views]
        outside = self._snapshot.pod_index.others.get(f"claim {name}")
        if users:
            uses = tuple(each.use for each in users if each.pod == users[0].pod)
        elif outside and (outside.occupies_later or not self._cycle_state.session.is_emptied):
            uses = tuple(each._replace(shared_claim=name) for each in claim.devices or ())
        else:
            return None
        is_charged = any(each.job == self._job.id and each.use.amount for each in users)
        reached = matching(self._nodes, claim.nodes).copy() if claim.nodes else self._nodes.everywhere()
        counted = []
        for use in uses:
            if listed := table.catalogue.devices.get(use.device):
                own = (Requirement(NODE_NAME_FIELD, "In", (listed.device.node,), is_field=True),)
                reached &= self._reached(own if listed.device.node else listed.device.reach)
                amount = 0 if is_charged or use.is_admin else listed.charge(use.capacity)
                use = use._replace(resource=listed.resource, amount=amount, reach=listed.device.reach)
            counted.append(use)
        return tuple(counted), reached
