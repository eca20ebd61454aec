import json

import pytest
import yaml

from batchyard.core.errors import ApiError
from batchyard.manifests.kinds import admit_all
from batchyard.manifests.reader import read_manifests

CLEAN = """\
apiVersion: batchyard.io/v1
kind: Job
metadata:
  name: train
  annotations: {note: café}
spec:
  tasks:
    - replicas: 2
      template:
        spec:
          containers:
            - name: main
              image: busybox
              args:
                - |
                  echo one
                  echo two
              resources: {limits: {cpu: 500m, memory: 1Gi}}
"""
AS_DATA = yaml.safe_load(CLEAN)
VARIANTS = {
    "BOM": CLEAN.encode("utf-8-sig"),
    "CRLF": CLEAN.replace("\n", "\r\n").encode(),
    "CR": CLEAN.replace("\n", "\r").encode(),
    "UTF-16": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 without a BOM": CLEAN.encode("utf-16-be"),
    "UTF-32": CLEAN.encode("utf-32"),
    "empty documents": f"---\n# nothing\n---\n{CLEAN}---\n...\n".encode(),
    "joined files": f"\ufeff# one\n---\n\ufeff{CLEAN}".encode(),
    "no final line break": CLEAN.rstrip().encode(),
    "numbers": CLEAN.replace("500m", "0.5").replace("1Gi", "1073741824").replace(": 2", ": 2.0").encode(),
    "nulls": CLEAN.replace("spec:\n  tasks", "status: ~\nspec:\n  queue:\n  tasks").encode(),
    "merge keys": CLEAN.replace(
        "- name: main", "- <<: {name: other, image: busybox}\n              name: main"
    ).encode(),
    "JSON": json.dumps(AS_DATA, indent="\t").encode(),
    "JSON in UTF-16": json.dumps(AS_DATA).encode("utf-16"),
    "a JSON list": json.dumps([AS_DATA]).encode(),
    "kind: List": yaml.safe_dump({"apiVersion": "v1", "kind": "List", "items": [AS_DATA]}).encode(),
    "flow style": yaml.safe_dump(AS_DATA, default_flow_style=True).encode(),
}


def admitted(content):
    return [each.manifest for each in admit_all(read_manifests(content, "job.yaml"))]


@pytest.mark.parametrize("content", VARIANTS.values(), ids=VARIANTS)
def test_a_file_as_people_save_it_reads_as_the_clean_one(content):
    assert admitted(content) == admitted(CLEAN.encode())


def test_an_admitted_manifest_is_admitted_unchanged():
    once = admitted(CLEAN.encode())
    assert admitted(json.dumps(once).encode()) == once


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 40))
TOWER = "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}]\n" for n in range(1, 99))
REFUSALS = {
    "empty": (b"# nothing\n---\n", "job.yaml: holds no manifest"),
    "too large": (b"#" * (4 * 2**20 + 1), "job.yaml: is larger than the limit of 4 MiB"),
    "Latin-1": (CLEAN.encode("latin-1"), "job.yaml:5: is not UTF-8 text (byte 0xe9)"),
    "a tab": (b"a:\n\tb: 1\n", "indent with spaces"),
    "a no-break space": ("a:\u00a01\nb: 2\n".encode(), "there is a no-break space"),
    "a Markdown fence": (b"```yaml\na: 1\n```", "there is a Markdown fence"),
    "cut-off JSON": (b'{"kind":\n "Job", ', "job.yaml:2: is not valid JSON"),
    "a key twice": (b"a:\n  b: 1\n  b: 2\n", "job.yaml:3: a.b: is given twice, first on line 2"),
    "a JSON key twice": (b'{"a": {"b": 1, "b": 2}}', "a.b: is given twice"),
    "deep YAML": (b"a: " + b"[" * 100_000, "nested deeper than the limit of 64"),
    "deep JSON": (b"[" * 100_000, "nested deeper than the limit of 64"),
    "deep through aliases": (TOWER.encode(), "nested deeper than the limit of 64"),
    "an alias bomb": (BOMB.encode(), "once its aliases are expanded"),
    "an alias of itself": (b"a: &a [*a]", "anchor a, which is not defined before it"),
    "a Python tag": (b"a: !!python/object/apply:os.getpid []", "which manifests cannot use"),
    "NUL": (b'a: "\\0"', "a: holds a NUL character"),
    "half a surrogate pair": (b'{"a": "\\ud800"}', "a: holds a NUL character or half a surrogate pair"),
    "NaN": (b'{"a": NaN}', "a: is not a finite number"),
    "a huge number": (b'{"a": ' + b"9" * 5000 + b"}", "too many digits"),
    "plain text": (b"hello", "a manifest is a mapping"),
    "an unfilled template": (b"name: {{ name }}", "left unfilled"),
    "the same job twice": (
        f"{CLEAN}---\n{CLEAN}".encode(),
        "job.yaml:23: metadata.name: Job train is given twice",
    ),
}


@pytest.mark.parametrize(("content", "cause"), REFUSALS.values(), ids=REFUSALS)
def test_a_bad_file_is_refused_with_its_cause(content, cause):
    with pytest.raises(ApiError) as refusal:
        admitted(content)
    assert cause in str(refusal.value)


def test_an_error_in_json_has_its_line_too():
    with pytest.raises(ApiError, match=r"job.yaml:\d+: spec.tasks\[0\].replica: .* did you mean replicas\?"):
        admitted(json.dumps(AS_DATA, indent=2).replace("replicas", "replica").encode())
