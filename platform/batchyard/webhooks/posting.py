"""One attempt at one delivery."""

import asyncio
import hmac
import time

from batchyard.config.webhooks import Webhook
from batchyard.core.errors import Invalid
from batchyard.webhooks.models import Delivery


async def post(webhook: Webhook, delivery: Delivery) -> str:
    """Returns what went wrong, without the URL, whose path may be a secret."""
    import aiohttp  # slow to load, and most workers never need it

    try:
        body = delivery.body.encode()
        headers = _headers(delivery, body, webhook.secret())
        async with (
            asyncio.timeout(webhook.timeout),
            aiohttp.ClientSession() as session,
            session.post(webhook.url, data=body, headers=headers, allow_redirects=False) as answer,
        ):
            status = answer.status
    except TimeoutError:
        return f"there was no answer within {webhook.timeout:g} s"
    except (Invalid, aiohttp.ClientConnectorError) as error:
        return str(error)
    except Exception as error:  # whatever a receiver does, its delivery must come to an end
        return f"the request failed: {type(error).__name__}"
    note = ", and redirects are not followed" if 300 <= status < 400 else ""
    return "" if 200 <= status < 300 else f"the answer was {status}{note}"


def _headers(delivery: Delivery, body: bytes, secret: bytes) -> dict[str, str]:
    timestamp = str(int(time.time()))
    signature = hmac.new(secret, f"{timestamp}.".encode() + body, "sha256").hexdigest()
    return {
        "Content-Type": "application/json",
        "User-Agent": "Batchyard",
        "Batchyard-Delivery": str(delivery.id),
        "Batchyard-Event": delivery.event,
        "Batchyard-Timestamp": timestamp,
        "Batchyard-Signature": f"sha256={signature}",
    }
