"""Instant queries over Prometheus' HTTP API."""

import asyncio
import base64
import math
import ssl
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

import aiohttp
import orjson

TIMEOUT_SECONDS = 10.0


class Prometheus(NamedTuple):
    url: str  # may hold a user and a password
    token_file: str | None = None
    ca_file: str | None = None


class Sample(NamedTuple):
    labels: Mapping[str, str]
    value: float


class Answers(NamedTuple):
    samples: dict[str, list[Sample]]  # by the query's name
    faults: dict[str, str]  # why the other queries have no answer; no credential is in these


class _QueryError(Exception):
    pass


async def ask(prometheus: Prometheus, queries: Mapping[str, str]) -> Answers:
    """One query's failure costs the others nothing."""
    parts = urlsplit(prometheus.url)
    url = parts._replace(
        netloc=parts.netloc.rpartition("@")[2], path=f"{parts.path.rstrip('/')}/api/v1/query"
    )
    try:
        headers = _authorization(prometheus)
        tls = ssl.create_default_context(cafile=prometheus.ca_file) if url.scheme == "https" else True
    except (OSError, UnicodeError) as error:
        fault = f"its token file or CA file cannot be used: {getattr(error, 'strerror', 'it is not text')}"
        return Answers({}, dict.fromkeys(queries, fault))
    answers = Answers({}, {})
    async with aiohttp.ClientSession(
        headers=headers,
        connector=aiohttp.TCPConnector(ssl=tls),
        timeout=aiohttp.ClientTimeout(total=TIMEOUT_SECONDS),
    ) as session:

        async def one(name: str, query: str) -> None:
            try:
                answers.samples[name] = await _query(session, url.geturl(), query)
            except _QueryError as error:
                answers.faults[name] = str(error)

        await asyncio.gather(*(one(*each) for each in queries.items()))
    return answers


def _authorization(prometheus: Prometheus) -> dict[str, str]:
    if prometheus.token_file:  # read each time, since a projected token is rotated
        return {"Authorization": " ".join(["Bearer", *Path(prometheus.token_file).read_text().split()])}
    parts = urlsplit(prometheus.url)
    if parts.username is None:
        return {}
    pair = f"{unquote(parts.username)}:{unquote(parts.password or '')}"
    return {"Authorization": f"Basic {base64.b64encode(pair.encode()).decode()}"}


async def _query(session: aiohttp.ClientSession, url: str, query: str) -> list[Sample]:
    form = {"query": query, "timeout": f"{TIMEOUT_SECONDS:g}"}
    try:
        async with session.post(url, data=form, allow_redirects=False) as response:
            body = await response.read()
    except (aiohttp.ClientError, OSError) as error:
        raise _QueryError(f"it cannot be reached: {str(error) or 'it timed out'}") from None
    try:
        answer = orjson.loads(body)
        if answer["status"] != "success":
            raise _QueryError(f"it answered {response.status}: {str(answer['error'])[:300]}")
        if (kind := answer["data"]["resultType"]) != "vector":
            raise _QueryError(f"the query gives a {kind}, and must give an instant vector")
        samples = [Sample(dict(each["metric"]), float(each["value"][1])) for each in answer["data"]["result"]]
    except (ValueError, LookupError, TypeError):
        raise _QueryError(f"it answered {response.status}, with no query result") from None
    return [each for each in samples if math.isfinite(each.value)]
