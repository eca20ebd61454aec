from batchyard.controller.objects.delay_queue import DelayQueue, Key


def test_namespaces_take_turns_and_a_key_comes_once_at_its_earliest_time():
    queue = DelayQueue()
    for namespace, uid, at in [
        ("a", "1", 9),
        ("a", "2", 2),
        ("a", "3", 3),
        ("b", "4", 4),
        ("a", "1", 1),
        ("a", "2", 8),
    ]:
        queue.add(Key(namespace, uid), at)
    assert queue.pop(0) is None
    assert [key.uid for key in iter(lambda: queue.pop(10), None)] == ["1", "4", "2", "3"]
