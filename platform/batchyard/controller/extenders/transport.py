import time
from functools import cached_property
from typing import Any

import aiohttp
import orjson

from batchyard.config.extenders import tls_context
from batchyard_scheduler.extenders.settings import Endpoint

_LARGEST_ANSWER = 256 * 2**20  # one may repeat every node's whole object
_SHORTEST_REST = 5.0


class ExtenderError(Exception):
    pass


class Transport:
    """One extender's connections, on the I/O loop. No error holds its address: users read them."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._resting: dict[str, tuple[float, str]] = {}  # until when and why, by verb

    @cached_property
    def _session(self) -> aiohttp.ClientSession:
        is_secure = self._endpoint.url.startswith("https")
        connector = aiohttp.TCPConnector(ssl=tls_context(self._endpoint) if is_secure else False)
        return aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.DummyCookieJar())

    async def post(self, verb: str, arguments: dict[str, Any]) -> Any:
        """After a timeout it is left alone for a while, or every waiting job would cost the cycle another."""
        until, cause = self._resting.get(verb, (0.0, ""))
        if time.monotonic() < until:
            raise ExtenderError(cause)
        try:
            return orjson.loads(await self._exchange(verb, orjson.dumps(arguments)))
        except TimeoutError:
            seconds = self._endpoint.timeout_seconds
            cause = f"it did not answer in {seconds:g} s"
            self._resting[verb] = time.monotonic() + max(_SHORTEST_REST, 4 * seconds), cause
            raise ExtenderError(cause) from None
        except (aiohttp.ClientError, OSError) as error:
            raise ExtenderError(f"it cannot be reached ({type(error).__name__})") from error
        except orjson.JSONDecodeError:
            raise ExtenderError("its answer is not JSON") from None

    async def close(self) -> None:
        if "_session" in vars(self):
            await self._session.close()

    async def _exchange(self, verb: str, body: bytes) -> bytearray:
        async with self._session.post(
            f"{self._endpoint.url}/{verb}",
            data=body,
            headers={"Content-Type": "application/json"},
            timeout=aiohttp.ClientTimeout(total=self._endpoint.timeout_seconds),
            allow_redirects=False,
        ) as response:
            if response.status != 200:
                raise ExtenderError(f"it answered with status {response.status}")
            answer = bytearray()
            async for chunk in response.content.iter_any():
                answer += chunk
                if len(answer) > _LARGEST_ANSWER:
                    raise ExtenderError(f"its answer is longer than {_LARGEST_ANSWER >> 20} MiB")
            return answer
