"""Finds devices for one pod's claims on one node, by the rules of kube-scheduler's allocator."""

from collections import Counter
from collections.abc import Collection, Hashable, Iterator, Sequence
from typing import NamedTuple

from batchyard_scheduler.cache.catalogue import Listed, consumed_of
from batchyard_scheduler.cache.device_table import DeviceTable
from batchyard_scheduler.model.devices import SHARE, DeviceUse, Uses
from batchyard_scheduler.model.dra import MOST_DEVICES, ClaimSpec, Constraint, Device, Option

_MOST_STEPS = 5000


class Wanted(NamedTuple):
    """A claim that has yet to be allocated."""

    name: str  # in the pod
    spec: ClaimSpec
    shared_claim: str = ""


class _Choice(NamedTuple):
    claim: Wanted
    option: Option
    listed: Listed
    consumed: tuple[tuple[str, int], ...]


class _Refusal(Exception):
    """No other choice of devices can help."""


class Allocator:
    """A depth-first search. At each step it tries only one of any devices that nothing tells apart."""

    def __init__(
        self, table: DeviceTable, devices: Sequence[Listed], views: int, taken: Uses, among: Collection[str]
    ) -> None:
        """Unless `among` is empty, it counts any other device as in use."""
        self._table, self._catalogue, self._views, self._among = table, table.catalogue, views, among
        self._devices = [each for each in devices if all(use.device != each.device.key for use in taken)]
        self._chosen: list[_Choice] = []
        self._matches: dict[Option, list[Listed]] = {}
        self._requests: list[tuple[Wanted, tuple[Option, ...]]] = []
        self._steps = self._deepest = 0

    def allocate(self, claims: Sequence[Wanted]) -> Uses | str:
        """Returns the devices, or what the node lacks, as a phrase such as `have no device for ...`."""
        self._requests = [(claim, request) for claim in claims for request in claim.spec.requests]
        try:
            for claim, request in self._requests:
                for option in request:
                    self._matches[option] = list(self._matching(claim, option))
            for claim, request in self._requests:
                if not any(len(self._matches[each]) >= (each.number or 1) for each in request):
                    return self._shortage(claim, request)
            if self._meet(0):
                return tuple(map(_use_of, self._chosen))
        except _Refusal as refusal:
            return str(refusal)
        claim, request = self._requests[self._deepest]
        rules = {each.attribute: each for each in claim.spec.constraints if any(map(each.covers, request))}
        terms = (f"{'differ' if each.is_distinct else 'agree'} in {name}" for name, each in rules.items())
        return (
            f"lack free devices for {_describe(claim, request[0])}"
            + ", that " * bool(rules)
            + " and ".join(terms)
        )

    def _matching(self, claim: Wanted, option: Option) -> Iterator[Listed]:
        for each in self._devices:
            if isinstance(answer := self._catalogue.judge(each.device, option), str):
                raise _Refusal(
                    f"have a device on which a selector of {_describe(claim, option)} fails ({answer})"
                )
            if option.number is None and (each.device.driver, each.device.pool) in self._catalogue.incomplete:
                raise _Refusal(f"have a pool that is being updated, and {_describe(claim, option)} wants all")
            if answer and consumed_of(each.device, option) is not None:
                yield each

    def _shortage(self, claim: Wanted, request: tuple[Option, ...]) -> str:
        most = max(len(self._matches[each]) for each in request)
        return f"have {'too few devices' if most else 'no device'} for {_describe(claim, request[0])}"

    def _meet(self, index: int) -> bool:
        if index == len(self._requests):
            return True
        self._deepest = max(self._deepest, index)
        claim, request = self._requests[index]
        for option in request:
            matches = self._matches[option]
            number = len(matches) if option.number is None else option.number
            has_room = number + sum(each.claim is claim for each in self._chosen) <= MOST_DEVICES
            usable = [each for each in matches if self._is_usable(each.device, option)]
            if unsupported := next(
                (each.device.unsupported for each in usable if each.device.unsupported), ""
            ):
                usable = [each for each in usable if not each.device.unsupported]
                if len(usable) < number and len(request) == 1:
                    raise _Refusal(f"have devices with {unsupported}, which Batchyard does not support")
            if number and has_room and self._take(index, option, usable, number):
                return True
        return False

    def _take(self, index: int, option: Option, usable: list[Listed], number: int) -> bool:
        if not number:
            return self._meet(index + 1)
        claim, tried = self._requests[index][0], set[Hashable]()
        for position, listed in enumerate(usable[: max(0, len(usable) - number + 1)]):
            choice = _Choice(claim, option, listed, consumed_of(listed.device, option) or ())
            if not self._fits(choice) or (tried and self._kind(listed) in tried):
                continue
            self._steps += 1
            if self._steps > _MOST_STEPS:
                raise _Refusal(f"have too many ways to try for {_describe(claim, option)}")
            self._chosen.append(choice)
            if self._take(index, option, usable[position + 1 :], number - 1):
                return True
            self._chosen.pop()
            tried.add(self._kind(listed))
        return False

    def _kind(self, listed: Listed) -> Hashable:
        device = listed.device
        if device.is_shareable or device.counters or any(each.listed is listed for each in self._chosen):
            return device.key
        rules = (each for claim, _ in self._requests for each in claim.spec.constraints)
        return (
            *(any(each is listed for each in matches) for matches in self._matches.values()),
            *(device.attribute(each.attribute) for each in rules),
            device.taints,
            bool(self._table.users_of(device.key, self._views)),
        )

    def _is_usable(self, device: Device, option: Option) -> bool:
        if self._among and device.key not in self._among:
            return False
        if not all(any(each.tolerates(taint) for each in option.tolerations) for taint in device.taints):
            return False
        users = self._table.users_of(device.key, self._views)
        return (
            option.is_admin
            or not users
            or (device.is_shareable and not any(each.use.claim == SHARE for each in users))
        )

    def _fits(self, choice: _Choice) -> bool:
        device = choice.listed.device
        ours = [each for each in self._chosen if each.listed is choice.listed]
        if device.is_shareable:
            if not choice.option.is_admin and not self._has_capacity(choice, ours):
                return False
        elif any(each.claim is choice.claim or not choice.option.is_admin for each in ours):
            return False
        if device.counters and not ours and not self._has_counters(device):
            return False
        return all(
            self._meets(choice, each) for each in choice.claim.spec.constraints if each.covers(choice.option)
        )

    def _meets(self, choice: _Choice, rule: Constraint) -> bool:
        if (value := choice.listed.device.attribute(rule.attribute)) is None:
            return False
        peers = (each for each in self._chosen if each.claim is choice.claim and rule.covers(each.option))
        return all(
            (each.listed.device.attribute(rule.attribute) == value) != rule.is_distinct for each in peers
        )

    def _has_capacity(self, choice: _Choice, ours: list[_Choice]) -> bool:
        device, used = choice.listed.device, Counter[str]()
        users = self._table.users_of(device.key, self._views)
        by_claim = {
            (each.use.shared_claim or each.pod, each.use.request, each.use.capacity) for each in users
        }
        for consumed in (*(each[-1] for each in by_claim), *(each.consumed for each in (*ours, choice))):
            used.update(dict(consumed))
        return all(used[name] <= each.value for name, each in device.capacity.items())

    def _has_counters(self, device: Device) -> bool:
        pool, chosen = (
            (device.driver, device.pool),
            {device.key, *(each.listed.device.key for each in self._chosen)},
        )
        used = Counter[str]()
        for each in self._catalogue.counted[pool]:
            if each.key in chosen or self._table.users_of(each.key, self._views):
                used.update(each.counters)
        return all(used[name] <= self._catalogue.counters[pool].get(name, 0) for name in device.counters)


def _describe(claim: Wanted, option: Option) -> str:
    return f"request {option.name.partition('/')[0]} of claim {claim.name}"


def _use_of(choice: _Choice) -> DeviceUse:
    claim, option, listed, consumed = choice
    amount = 0 if option.is_admin else listed.charge(consumed)
    return DeviceUse(
        listed.device.key,
        listed.resource if amount else "",
        amount,
        claim.name,
        option.name,
        option.device_class,
        claim.shared_claim,
        consumed,
        listed.device.reach,
        option.is_admin,
    )
