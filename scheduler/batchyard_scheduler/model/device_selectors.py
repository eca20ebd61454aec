"""Evaluates the CEL selectors of DRA, with Kubernetes' functions for quantities and versions."""

import re
from collections.abc import Callable, Iterable
from fractions import Fraction
from functools import cache, lru_cache
from typing import Any

from batchyard_scheduler.model.dra import Device, qualified
from batchyard_scheduler.model.quantity import parse_quantity

# To CEL, a quantity or a version is a map whose only key names its type.
Wrapped = dict[str, str]

_INDEXED = re.compile(r"""\[\??\s*["']([^"']+)["']\s*\]""")
_VERSION = re.compile(r"(0|[1-9]\d*)\.(0|[1-9]\d*)\.(0|[1-9]\d*)(?:-([\w.-]+))?(?:\+[\w.-]+)?", re.ASCII)
_MOST_ANSWERS = 256  # for each device


def judge(device: Device, selectors: Iterable[str]) -> bool | str:
    """Whether the device meets them all, or the error of the first that cannot be evaluated."""
    for selector in selectors:
        if (answer := device.answers.get(selector)) is None:
            if len(device.answers) >= _MOST_ANSWERS:
                device.answers.clear()
            answer = device.answers[selector] = _evaluate(selector, device)
        if answer is not True:
            return answer
    return True


def _evaluate(selector: str, device: Device) -> bool | str:
    if isinstance(program := _compile(selector), str):
        return program
    domains = _INDEXED.findall(selector)  # one that the device lacks is an empty map
    versions = {name: {"version": each} for name, each in device.versions.items()}
    capacity = {
        qualified(device.driver, name): _quantity(Fraction(each.value, 1000))
        for name, each in device.capacity.items()
    }
    variables = {
        "driver": device.driver,
        "attributes": _by_domain({**device.attributes, **versions}, domains),
        "capacity": _by_domain(capacity, domains),
        "allowMultipleAllocations": device.is_shareable,
    }
    try:
        result = program.eval(data={"device": variables})
    except RuntimeError as error:
        return _cause(str(error))
    if result.type().name() == "ERROR":
        return _cause(result.value())
    return value if isinstance(value := result.value(), bool) else "it gives neither true nor false"


def _by_domain(values: dict[str, Any], domains: list[str]) -> dict[str, dict[str, Any]]:
    grouped: dict[str, dict[str, Any]] = {each: {} for each in domains}
    for name, value in values.items():
        domain, _, key = name.partition("/")
        grouped.setdefault(domain, {})[key] = value
    return grouped


def _cause(error: str) -> str:
    return re.sub(r"^([A-Z_]+: )+(<input>:\d+:\d+: )?| \[[A-Z_]+\]$", "", error.partition("\n")[0])[:200]


@lru_cache(maxsize=1024)
def _compile(selector: str) -> Any:
    try:
        return _environment().compile(selector)
    except RuntimeError as error:
        return _cause(str(error))


@cache
def _environment() -> Any:
    from cel_expr_python import cel  # it takes 20 MiB, which a cluster without DRA should not pay
    from cel_expr_python.ext import ext_bindings, ext_lists, ext_optional, ext_strings

    text, number, truth = cel.Type.STRING, cel.Type.INT, cel.Type.BOOL
    wrapped = cel.Type.Map(text, cel.Type.DYN)

    def declare(name: str, result: Any, call: Callable[..., Any], *signatures: list[Any]) -> Any:
        overloads = [
            cel.Overload(f"{name}_{index}", result, each, each[0] is wrapped, call)
            for index, each in enumerate(signatures)
        ]
        return cel.FunctionDecl(name, overloads)

    one, two, with_number = [wrapped], [wrapped, wrapped], [wrapped, number]
    functions = [
        declare("quantity", wrapped, lambda each: _quantity(parse_quantity(each)), [text]),
        declare("semver", wrapped, lambda each: _order({"version": each}) and {"version": each}, [text]),
        declare("isSemver", truth, lambda each: bool(_VERSION.fullmatch(each)), [text]),
        declare("compareTo", number, _compare, two),
        declare("isGreaterThan", truth, lambda a, b: _compare(a, b) > 0, two),
        declare("isLessThan", truth, lambda a, b: _compare(a, b) < 0, two),
        declare("add", wrapped, lambda a, b: _quantity(_amount(a) + _amount(b)), two, with_number),
        declare("sub", wrapped, lambda a, b: _quantity(_amount(a) - _amount(b)), two, with_number),
        declare("isInteger", truth, lambda each: _amount(each).denominator == 1, one),
        declare("asInteger", number, lambda each: int(each["quantity"]), one),
        declare("asApproximateFloat", cel.Type.DOUBLE, lambda each: float(_amount(each)), one),
        declare("sign", number, lambda each: _compare(each, _quantity(Fraction())), one),
        declare("major", number, lambda each: _order(each)[0], one),
        declare("minor", number, lambda each: _order(each)[1], one),
        declare("patch", number, lambda each: _order(each)[2], one),
    ]
    extensions = [
        ext_bindings.ExtBindings(), ext_lists.ExtLists(), ext_optional.ExtOptional(), ext_strings.ExtStrings()
    ]  # fmt: skip
    return cel.NewEnv(variables={"device": wrapped}, extensions=extensions, functions=functions)


def _quantity(amount: Fraction) -> Wrapped:
    return {"quantity": str(amount)}


def _amount(value: Wrapped | int) -> Fraction:
    return Fraction(value if isinstance(value, int) else value["quantity"])


def _compare(first: Wrapped, second: Wrapped) -> int:
    if first.keys() != second.keys():
        raise ValueError("a quantity cannot be compared with a version")
    return (_order(first) > _order(second)) - (_order(first) < _order(second))


def _order(value: Wrapped) -> tuple[Any, ...]:
    """A version before its release sorts by its parts, numbers before words."""
    if "quantity" in value:
        return (_amount(value),)
    if not (found := _VERSION.fullmatch(value["version"])):
        raise ValueError(f"{value['version']!r} is not a version")
    parts = [(0, int(each)) if each.isdigit() else (1, each) for each in (found[4] or "").split(".")]
    return *map(int, found.groups()[:3]), not found[4], parts
