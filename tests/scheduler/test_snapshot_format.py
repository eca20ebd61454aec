"""`snapshot-v1.json` was written by an earlier version. Never regenerate it: users keep such files."""

import json
from pathlib import Path

import pytest

from batchyard_scheduler.model.job import Pod
from batchyard_scheduler.model.queue import Queue
from batchyard_scheduler.simulation.codec import DecodeError, decode, encode
from batchyard_scheduler.simulation.recording import Recording, replay


@pytest.fixture
def stored():
    return json.loads(Path(__file__).with_name("snapshot-v1.json").read_text())


def test_a_stored_snapshot_replays_to_its_recorded_decisions(stored):
    recording = decode(Recording, stored)
    assert [each.job for each in recording.outcome.decisions] == ["reader", "high"]
    assert replay(recording) == recording.outcome


def test_a_stored_snapshot_encodes_back_to_the_same_json(stored):
    encoded = json.loads(json.dumps(encode(decode(Recording, stored))))
    # These three optional fields have joined the format since the file was written.
    assert [job.pop("budget") for job in encoded["jobs"]] == [""] * 4
    assert encoded["outcome"]["decisions"][1]["evictions"][0].pop("redactable") == ""
    assert encoded["answers"]["0" * 32].pop("further_victims") == {}
    assert encoded == stored


def test_a_field_that_older_data_lacks_takes_its_default():
    assert decode(Queue, {"name": "a"}) == Queue("a")
    assert decode(Pod, {"key": "p", "node": "n1", "request": {}}) == Pod("p", "n1", {})


def test_an_amount_beyond_64_bits_stays_exact():
    queue = Queue("a", capability={"cpu": 2**70 + 1})
    assert decode(Queue, encode(queue)) == queue


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        (["now"], "1", "now: must be float, not str"),
        (["nodes"], {}, "nodes: must be list, not dict"),
        (["nodes", 1], 7, "nodes[1]: must be dict, not int"),
        (["nodes", 1, "ready"], 1, "nodes[1].ready: must be bool, not int"),
        (["nodes", 1, "allocatable", "cpu"], True, "nodes[1].allocatable.cpu: must be int, not bool"),
        (["nodes", 1, "colour"], "red", "nodes[1]"),
        (["pods", 0], 7, "pods[0]: must be dict, not int"),
        (["pods", 0, "node"], None, "pods[0].node: must be str, not NoneType"),
        (["pods", 0, "state"], "Lost", "pods[0].state: "),
        (["pods", 0, "colour"], "red", "pods[0]"),
    ],
)
def test_an_error_names_the_field(stored, path, value, message):
    parent = stored
    for step in path[:-1]:
        parent = parent[step]
    parent[path[-1]] = value
    with pytest.raises(DecodeError) as raised:
        decode(Recording, stored)
    assert str(raised.value).startswith(message)
