"""Whatever is sent, the readers accept it or refuse it with a cause. FUZZ_ROUNDS=20000 tries more."""

import json
import os
import random
from contextlib import suppress
from copy import deepcopy
from pathlib import Path

import pytest

from batchyard.core.errors import ApiError
from batchyard.manifests.field import Field
from batchyard.manifests.kinds import admit_all
from batchyard.manifests.reader import read_manifests
from batchyard.manifests.schema import adapter_for, model_of
from batchyard_jobflow.job_templates.parameters import read_parameters, values_for
from batchyard_scheduler.model.quantity import QuantityError, format_amount, parse_amount
from batchyard_scheduler.model.shape import PodShape

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", 1000))
FILES = [
    each.read_bytes()
    for folder in ("examples", "platform/batchyard/cli/demo")
    for each in sorted((Path(__file__).parents[2] / folder).glob("*.yaml"))
]
ODD_VALUES = [
    *(None, True, False, 0, -1, 1, 2**31, 2**63, -(2**63), 10**40, 0.5, 1e300, -0.0),
    *("", " ", "0", "-1", "1e999", "9" * 400, "²", "١", "é" * 300, "a/b/c", "a\nb", "*", "60%", "1h", "8Gi"),  # noqa: RUF001
    *("${{ params.x }}", "${{", "${{ item }}", "${{ steps.a.outputs.b }}", "* * * * *", "../../x"),
    *([], {}, [None], [[]], [{}], [""], [1], {"": ""}, {"a": None}, {"name": 1}, {"$value": 1}),
]
ODD_BYTES = [
    *(b"\0", b"\xff", b"\xef\xbb\xbf", b"\r", b"\t", b"\n---\n", b": ", b"- ", b"? ", b"{", b"[", b'"', b"'"),
    *(b"&a ", b"*a", b"<<: ", b"!!binary ", b"!!set ", b"!!int ", b"!!timestamp ", b"!x ", b"%YAML 9.9\n"),
    *(b".nan", b".inf", b"0x", b"0o9", b"2001-13-45", b"1:30", b"=", b'"\\ud800"', b'"\\0"', b"|", b">"),
]


def places(value):
    """Each container in it, with each of its keys."""
    keys = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    for key in keys:
        yield value, key
        yield from places(value[key])


def check(content):
    """Whether it was accepted. What is accepted must match its model, and be fit to store and to schedule."""
    try:
        batch = admit_all(read_manifests(content, "file"))
    except ApiError as refusal:
        assert str(refusal).startswith("file")
        return False
    for each in batch:
        if each.kind != "Node":
            adapter_for(model_of(each.kind)).validate_python(each.manifest, strict=True)
        assert "\\u0000" not in json.dumps(each.manifest, allow_nan=False).replace("\\\\", "") and each.digest
        for task in each.manifest["spec"]["tasks"] if each.kind == "Job" else ():
            assert min(PodShape.from_spec(task["template"]["spec"]).request.values()) > 0
    return True


def outcomes_of(make):
    chance, seen = random.Random(1), set()
    for _ in range(ROUNDS):
        content = make(chance)
        try:
            seen.add(check(content))
        except Exception as error:
            pytest.fail(f"{error!r} from {content!r}")
    return seen


def test_manifests_with_odd_values():
    manifests = [each.value for content in FILES for each in read_manifests(content)]
    parts = [(key, inside[key]) for inside, key in places(manifests)]

    def make(chance):
        manifest = deepcopy(chance.choice(manifests))
        for _ in range(chance.randint(1, 2)):
            (inside, key), (other_key, part) = chance.choice(list(places(manifest))), chance.choice(parts)
            if chance.random() < 0.3 and isinstance(inside, dict):
                key = str(other_key)
            inside[key] = deepcopy(chance.choice([part, *chance.choices(ODD_VALUES, k=3)]))
        return json.dumps(manifest).encode()

    assert outcomes_of(make) == {True, False}


def test_files_with_odd_bytes():
    def make(chance):
        content = bytearray(chance.choice(FILES))
        for _ in range(chance.randint(1, 3)):
            at = chance.randrange(len(content))
            at = content.find(b": ", at) + 2 if chance.random() < 0.5 else at
            content[at : at + chance.choice([0, 0, 1, 20])] = chance.choice(ODD_BYTES)
        return bytes(content)

    assert outcomes_of(make) == {True, False}


def test_a_quantity_is_refused_or_reads_back_the_same():
    chance, accepted = random.Random(1), 0
    pieces = [*"0019.+-eE_ ²", "m", "n", "k", "Ki", "Gi", "E", "Ei", "9" * 30, "0" * 5000, "nan", "/"]
    for _ in range(ROUNDS * 5):
        text, resource = (
            "".join(chance.choices(pieces, k=chance.randint(0, 5))),
            chance.choice(["cpu", "memory"]),
        )
        try:
            amount = parse_amount(resource, text)
        except QuantityError:
            continue
        accepted += 1
        assert amount >= 0 and parse_amount(resource, format_amount(resource, amount)) == amount, text
    assert accepted


def test_a_parameter_is_refused_or_has_its_type():
    chance, accepted = random.Random(1), 0
    kinds = {"string": (str,), "integer": (int,), "number": (int, float), "boolean": (bool,), "list": (list,)}
    values = [*ODD_VALUES, *map(json.dumps, ODD_VALUES), "NaN", "[" * 5000, "1." + "0" * 5000, "9" * 5000]
    for _ in range(ROUNDS * 2):
        declared = {"name": "x", "type": chance.choice(list(kinds))}
        declared |= {key: chance.choice(values) for key in ("default", "choices") if chance.random() < 0.2}
        with suppress(ApiError):
            value = values_for(read_parameters(Field([declared])), Field({"x": chance.choice(values)}))["x"]
            accepted += 1
            assert type(value) in kinds[declared["type"]] and json.dumps(value, allow_nan=False)
    assert accepted
