import asyncio
import time

import pytest

from batchyard.cluster.interface import ClusterError
from batchyard.cluster.throttle import Retrier, Throttle


def test_a_retry_after_for_one_caller_pauses_another():
    async def refused():
        raise ClusterError(429, "too many requests", retry_after=0.2)

    async def called_at():
        return time.monotonic()

    async def run():
        throttle, began = Throttle(), time.monotonic()
        with pytest.raises(ClusterError):
            await Retrier(throttle, 1).retry(refused, 0)
        return await Retrier(throttle, 1).retry(called_at, 0) - began

    assert asyncio.run(run()) >= 0.2
