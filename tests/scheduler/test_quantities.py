import random

import pytest

from batchyard_scheduler.model.quantity import QuantityError, format_amount, parse_amount


@pytest.mark.parametrize(
    ("resource", "spellings", "amount"),
    [
        ("cpu", ["0.5", 0.5, "500m", ".5", "+5e-1", "500000u"], 500),
        ("cpu", ["0.0001", "1n"], 1),
        ("memory", ["1Gi", "1024Mi", 2**30], 2**30),
        ("memory", ["1G", "1e9", "1E9", "1000M"], 10**9),
        ("memory", ["1E"], 10**18),
        ("memory", ["1.5Ki"], 1536),
    ],
)
def test_spellings_of_one_amount_parse_alike(resource, spellings, amount):
    assert {parse_amount(resource, each) for each in spellings} == {amount}


@pytest.mark.parametrize(
    "text", ["", "1K", "1gi", "1 Gi", "4GB", "-1", "1e", "0x10", "nan", "8Ei", "\u0661", "1e999"]
)
def test_a_malformed_quantity_is_refused(text):
    with pytest.raises(QuantityError):
        parse_amount("memory", text)


def test_an_amount_reads_back_exactly():
    generator = random.Random(1)
    for _ in range(2000):
        resource = generator.choice(["cpu", "memory", "nvidia.com/gpu"])
        amount = generator.randrange(5000) * generator.choice([1, 10, 1000, 1024, 2**20, 10**9])
        assert parse_amount(resource, format_amount(resource, amount)) == amount
