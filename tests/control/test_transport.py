from concurrent.futures import ThreadPoolExecutor
from queue import Empty

from kombu import Connection

from batchyard.core.file_broker import Transport

MESSAGES = 300


def test_racing_consumers_get_each_message_once_and_whole(tmp_path):
    received = []

    def channel():
        return Connection("localhost", transport=Transport, transport_options={"folder": tmp_path}).channel()

    def produce():
        sender = channel()
        for number in range(MESSAGES):
            sender._put("work", {"number": number, "padding": "x" * 100_000})

    def consume():
        receiver = channel()
        while True:
            was_done = producer.done()
            try:
                received.append(receiver._get("work")["number"])
            except Empty:
                if was_done:
                    return

    with ThreadPoolExecutor() as pool:
        producer = pool.submit(produce)
        for each in [producer, pool.submit(consume), pool.submit(consume)]:
            each.result()
    assert (sorted(received), list(tmp_path.iterdir())) == (list(range(MESSAGES)), [])
