import random

from batchyard_scheduler.cache.job_table import JobTable
from batchyard_scheduler.model.job import Job


def test_each_fork_behaves_as_a_copy_of_its_own():
    chance, pairs = random.Random(1), [(JobTable(), {})]
    for step in range(20_000):
        table, plain = pairs[0] if chance.random() < 0.8 else chance.choice(pairs)
        key = str(chance.randrange(4000))
        if chance.random() < 0.001:
            pairs.append((table.fork(), plain.copy()))
        elif chance.random() < 0.3:
            assert table.pop(key, None) == plain.pop(key, None)
        else:
            table[key] = plain[key] = Job(key, str(step), "q", (), 1)
    assert len(pairs) > 10
    for table, plain in pairs:
        assert (dict(table), len(table)) == (plain, len(plain))
