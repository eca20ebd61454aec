"""Whatever Batchyard writes as YAML reads back the same, here and elsewhere."""

import json
import random
import re

import pytest
import yaml
from typer.testing import CliRunner

from batchyard.manifests.reader import read_documents
from batchyard_client.commands import run
from batchyard_client.commands.output import Format, print_data
from batchyard_frontend.templatetags.batchyard import as_yaml

WORDS = [
    *["07", "08", "1e-3", "1E5", "0o17", "0x1F", "0b1", "1_000", "1:30", "3.10", "+.5", "5."],
    *[".inf", "-.INF", ".NaN", "2026-01-02", "2026-1-2T03:04:05Z", "16Gi", "é", "😀"],
    *["y", "N", "yes", "No", "ON", "off", "true", "False", "null", "~", "<<", "=", "---", "..."],
    *"0189eExo_.+-:,#&*!|>'\"%@`?[]{}\\ \t\n\r\x1b\x7f\x85\xa0\u2028\u2029\ufeff",
    *["", "\n", "\r\n", ": ", " #", "- ", "${{ item }}", "lr: 0.1\nbatch: 32", "long words " * 15],
]
OTHERS = [None, True, False, 0, -7, 2**62, 0.1, 1.0, 1e-7, 1e17, -2.5e300, [], {}]
# The plain words that are not text in YAML 1.2's core schema (section 10.3.2 of its specification).
CORE_SCHEMA = re.compile(
    r"(null|Null|NULL|~||true|True|TRUE|false|False|FALSE|0o[0-7]+|0x[0-9a-fA-F]+|\.(nan|NaN|NAN)"
    r"|[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?|[-+]?\.(inf|Inf|INF))\Z"
)


class CoreLoader(yaml.BaseLoader):
    """What is not text is read as JSON, which spells numbers, booleans and null as YAML 1.2 does."""

    def construct_scalar(self, node):
        return json.loads(node.value) if not node.style and CORE_SCHEMA.match(node.value) else node.value


def read_as_yaml_1_2(text):
    assert not re.search("[\x85\u2028\u2029]", text), "only YAML 1.1 takes these for line breaks"
    return yaml.load(text, CoreLoader)


READERS = {
    "Batchyard": lambda text: read_documents(text.encode(), "")[0].value,
    "YAML 1.1": yaml.safe_load,
    "YAML 1.2": read_as_yaml_1_2,
}


def any_text(rng):
    return "".join(rng.choices(WORDS, k=rng.choice([1, 2, 2, 3, 6])))


def any_value(rng, depth=0):
    match rng.randrange(6 if depth < 3 else 4):
        case 0:
            return rng.choice(OTHERS)
        case 4:
            return [any_value(rng, depth + 1) for _ in range(rng.randrange(5))]
        case 5:
            return {any_text(rng): any_value(rng, depth + 1) for _ in range(rng.randrange(5))}
    return any_text(rng)


def documents():
    yield {"words": WORDS, "keys": dict.fromkeys(WORDS, 1), "others": OTHERS}
    yield from ({"last": word} for word in WORDS)
    rng = random.Random(1)
    yield from ({any_text(rng): any_value(rng) for _ in range(5)} for _ in range(120))


@pytest.mark.parametrize("reader", READERS)
def test_what_the_pages_and_the_commands_write_reads_back_the_same(reader, capsys):
    for document in documents():
        print_data(document, Format.YAML)
        for text in {as_yaml(document), capsys.readouterr().out}:
            assert json.dumps(READERS[reader](text)) == json.dumps(document), text  # JSON tells 1 from true


@pytest.mark.parametrize("charset", ["utf-8", "ascii"])
def test_a_printed_manifest_has_the_arguments_that_were_given(charset):
    rng = random.Random(2)
    words = [each for each in WORDS + [any_text(rng) for _ in range(200)] if "$" not in each]
    printed = CliRunner(charset).invoke(run.app, ["--image", "x", "--dry-run", "--", *words]).stdout
    for read in READERS.values():
        assert read(printed)["spec"]["tasks"][0]["template"]["spec"]["containers"][0]["command"] == words


def test_ordinary_values_stay_easy_to_read():
    value = {"command": ["sh", "-c", "a\nb\n"], "memory": "16Gi", "forEach": ["08", 8, "é"]}
    assert as_yaml(value) == 'command:\n- sh\n- -c\n- |\n  a\n  b\nmemory: 16Gi\nforEach:\n- "08"\n- 8\n- é\n'
