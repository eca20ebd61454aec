"""Makes a request that is sent again with its Idempotency-Key act once, and get its first answer.

An answer is stored in the transaction that has the request's effect. So wherever a process is killed,
either both are kept or neither is. A submission of jobs or of a flow needs none of this, since its key is a
column of what it creates.
"""

import base64
import zlib
from collections.abc import Callable
from datetime import timedelta
from functools import cached_property, wraps
from typing import Any, TypeVar, cast

import orjson
from cryptography.fernet import Fernet, InvalidToken
from django.db import IntegrityError, transaction
from django.utils import timezone
from django.utils.crypto import salted_hmac
from rest_framework.request import Request
from rest_framework.response import Response

from batchyard.accounts.models import StoredAnswer
from batchyard.api.bodies import body_of
from batchyard.core.encoding import dump_json
from batchyard.core.errors import ApiError, Conflict
from batchyard.jobs.submission import check_idempotency_key

T = TypeVar("T")
Handler = TypeVar("Handler", bound=Callable[..., Response])

LIFE = timedelta(hours=24)
REPLAYED = "Idempotent-Replayed"


class Replays:
    """The stored answers of one request. With no key, or in a dry run, nothing is stored or looked up.

    A request that commits in several transactions stores a value for each, under a name of its own.
    Values are JSON, and not None.
    """

    def __init__(self, request: Request, is_dry_run: bool = False) -> None:
        self._request = request
        self._key = None if is_dry_run else request.headers.get("Idempotency-Key")
        self.headers: dict[str, str] = {}  # for the response
        if self._key is not None:
            check_idempotency_key(self._key)

    def once(self, effect: Callable[[], T], name: str = "") -> T:
        """Runs `effect` in one transaction with storing its value."""
        if self._key is None:
            return effect()
        return self.earlier_or(transaction.atomic()(lambda: self.store(effect(), name)), name)

    def earlier_or(self, attempt: Callable[[], T], name: str = "") -> T:
        """`attempt` must call `store` in the transaction that has its effect."""
        if (earlier := self._stored(name)) is not None:
            return cast(T, earlier)
        try:
            return attempt()
        except (IntegrityError, ApiError):  # a copy of the request may have got there first
            if (earlier := self._stored(name)) is None:
                raise
            return cast(T, earlier)

    def store(self, value: T, name: str = "") -> T:
        if self._key is not None:
            content = zlib.compress(dump_json(value, orjson.OPT_NON_STR_KEYS))
            StoredAnswer.objects.create(key=self._row_key(name), content=self._cipher.encrypt(content))
        return value

    def _stored(self, name: str) -> Any:
        if self._key is None:
            return None
        cipher = self._cipher  # reads the body, which must not wait for the client inside a transaction
        if (row := StoredAnswer.objects.filter(key=self._row_key(name)).first()) is None:
            return None
        try:
            content = cipher.decrypt(bytes(row.content))
        except InvalidToken:
            raise Conflict(
                "this Idempotency-Key was used for a different request, or with another token",
                code="IdempotencyKeyReused",
            ) from None
        if not name:
            self.headers[REPLAYED] = "true"
        return orjson.loads(zlib.decompress(content))

    def _row_key(self, name: str) -> str:
        return salted_hmac(
            __name__, f"{self._request.user.pk}\n{self._key}\n{name}", algorithm="sha256"
        ).hexdigest()

    @cached_property
    def _cipher(self) -> Fernet:
        """Derives from the request, so that no other can read the answer, which may hold a new token."""
        request = self._request
        sent = orjson.dumps(
            [self._key, getattr(request.auth, "pk", None), request.method, request.get_full_path()]
        )
        secret = salted_hmac(f"{__name__} cipher", sent + body_of(request), algorithm="sha256").digest()
        return Fernet(base64.urlsafe_b64encode(secret))


def takes_key(handler: Handler) -> Handler:
    """Marks, for the schema, a handler that heeds the key by itself."""
    vars(handler)["takes_key"] = True
    return handler


def idempotent(handler: Handler) -> Handler:
    """For a handler that is quick, and whose whole effect is in the database."""

    @wraps(handler)
    def once(view: Any, request: Request, *arguments: Any, **options: Any) -> Response:
        def answer() -> tuple[int, Any]:
            response = handler(view, request, *arguments, **options)
            return response.status_code, response.data

        replays = Replays(request)
        status, data = replays.once(answer)
        return Response(data, status, headers=replays.headers)

    return takes_key(cast(Handler, once))


def forget_old_answers() -> None:
    StoredAnswer.objects.filter(created_at__lt=timezone.now() - LIFE).delete()
