"""Going on in a kubelet's log after a cursor, and the parts that are stored meanwhile."""

import random
from contextlib import closing

import pytest

from batchyard.cluster.interface import PodRef
from batchyard.cluster.log_cursors import Continuation, LogCursor
from batchyard.log_archive import RunningCopy, read_running_copy

POD = PodRef("default", "pod")


def stamped(lines):
    return b"".join(b"2026-01-01T00:00:%012.9fZ %s" % each for each in lines)


def read(rest, data, chance):
    cuts = sorted(chance.choices(range(len(data) + 1), k=6))
    return b"".join(rest.take(data[a:b]) for a, b in zip([0, *cuts], [*cuts, len(data)], strict=True))


@pytest.mark.parametrize("seed", range(20))
def test_readings_that_break_anywhere_give_the_text_once(seed):
    """Lines share times, are a little out of order, and may look like timestamps themselves."""
    chance = random.Random(seed)
    texts = [
        b"\n",
        b"a\n",
        b"\r1\r2 long enough to pass for more than a timestamp\n",
        stamped([(50, b"x\n")]),
    ]
    lines = [(n // 3 + chance.choice((0, 0, 0.1)), chance.choice(texts)) for n in range(30)]
    cursor, text = None, b""
    for count in [*sorted(chance.sample(range(30), 5)), 30]:
        rest = Continuation(cursor)
        since = (
            int(rest.options.get("sinceTime", "00Z")[-3:-1]) if cursor and cursor.stamp[17:19] > b"00" else 0
        )
        data = stamped(each for each in lines[:count] if each[0] >= since)
        text += read(rest, data if count == 30 else data[: len(data) - chance.randrange(50)], chance)
        cursor = rest.cursor
    assert text + rest.finish() == b"".join(each for _, each in lines)


def test_a_new_file_leaves_a_mark_and_the_kubelets_error_is_not_swallowed():
    (first := Continuation()).take(stamped([(1, b"old\n")]))
    assert (
        Continuation(first.cursor).take(stamped([(2, b"new\n")]))
        == b"(some of this log may be missing here)\nnew\n"
    )
    failed = Continuation(first.cursor)
    assert (
        failed.take(error := b"unable to retrieve container logs for containerd://abc") + failed.finish()
        == error
    )


def test_parts_hold_the_start_and_the_end_and_survive_half_a_write(control, settings, monkeypatch):
    settings.LOG_CAP_BYTES = 100
    monkeypatch.setattr("batchyard.log_archive._SMALL_PART", 30)
    for number in range(100):
        RunningCopy(POD, "main").append(b"%09d\n" % number, LogCursor(b"2026-01-01T00:00:00Z", number))
    folder = control.folder / "logs/default/pod"
    assert len(list(folder.iterdir())) <= 6
    (folder / "main.log.part.990.1010.7.00").write_bytes(b"half")
    text, rest = read_running_copy(POD, "main")
    with closing(text):
        lines = b"".join(text.text()).decode().splitlines()
    assert lines == [
        "000000000",
        "(890 bytes of this log were not kept)",
        *(f"{n:09}" for n in range(90, 100)),
    ]
    assert rest.cursor.length == 99
