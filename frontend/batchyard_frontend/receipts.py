"""Makes a form that is sent twice act once.

Django masks the CSRF token anew for every page, so two requests with the same token and the same fields are
one form, sent twice. The first stores a receipt, runs the view and adds its answer to the receipt. The second
waits for that answer, in whichever process it runs.

The API's Idempotency-Key cannot serve here: it is a column of the job or flow that a request creates, and
most forms create neither.
"""

import base64
import hashlib
import json
import logging
import zlib
from collections.abc import Callable
from datetime import timedelta
from time import sleep
from typing import Any, NamedTuple

from cryptography.fernet import Fernet
from django.conf import settings
from django.contrib import messages
from django.contrib.sessions.backends.base import UpdateError
from django.contrib.sessions.backends.db import SessionStore
from django.core.exceptions import BadRequest
from django.db import InterfaceError, OperationalError, transaction
from django.db.models import Q
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect, UnreadablePostError
from django.utils import timezone
from django.utils.crypto import salted_hmac

from batchyard.core.disk import disk_problem
from batchyard_frontend.models import Receipt
from batchyard_frontend.pages import back, database_error_page, user_of

logger = logging.getLogger(__name__)

LIFE = timedelta(minutes=10)
MOST_PER_USER = 50
# A receipt that has no answer after this long may be from a process that died.
LONGEST_WAIT = timedelta(seconds=30)
_POLL_SECONDS = 0.05
_SUBMISSION = "batchyard.submission"  # keys of request.META
_HAS_RECEIPT = "batchyard.has_receipt"


class _Submission(NamedTuple):
    """Both parts derive from the request, which is not stored. So an answer, which may show a new API token,
    cannot be read even with the database and the secret key."""

    key: str
    cipher: Fernet


class Middleware:
    def __init__(self, get_response: Callable[[HttpRequest], HttpResponse]) -> None:
        self._get_response = get_response

    def __call__(self, request: HttpRequest) -> HttpResponse:
        if not (submission := _submission_of(request)):
            return self._get_response(request)
        request.META[_SUBMISSION] = submission
        try:
            # This comes before the login check, because a change of password ends the session that sent it.
            if earlier := _earlier_answer(request, submission):
                return earlier
        except (OperationalError, InterfaceError) as error:
            return database_error_page(request, error)
        response = self._get_response(request)
        if request.META.get(_HAS_RECEIPT):
            _store_answer(request, submission, response)
        return response

    def process_view(self, request: HttpRequest, view: Any, *arguments: object) -> HttpResponse | None:
        """Runs after the CSRF and login checks, so that only a user can cause a write."""
        submission = request.META.get(_SUBMISSION)
        if not submission or not getattr(view, "login_required", True):
            return None
        try:
            if not _store_receipt(request, submission):
                return _earlier_answer(request, submission) or _unknown_outcome(request)
            request.META[_HAS_RECEIPT] = True
        except (OperationalError, InterfaceError) as error:
            if not disk_problem():  # on a full disk, jobs must be deleted even without a receipt
                return database_error_page(request, error)
        return None


def _submission_of(request: HttpRequest) -> _Submission | None:
    """htmx only reads in these pages, and each of its requests needs a new answer."""
    if request.method != "POST" or request.path.startswith("/api/") or "HX-Request" in request.headers:
        return None
    try:
        if settings.SESSION_COOKIE_NAME not in request.COOKIES or not request.POST.get("csrfmiddlewaretoken"):
            return None
    except UnreadablePostError as error:
        raise BadRequest("the browser broke off its request") from error
    files = []
    for name, uploads in request.FILES.lists():
        for upload in uploads:
            digest = hashlib.sha256()
            for chunk in upload.chunks():
                digest.update(chunk)
            upload.seek(0)
            files.append((name, upload.name, digest.hexdigest()))
    cookie = request.COOKIES.get(settings.CSRF_COOKIE_NAME)
    sent = json.dumps([cookie, request.get_full_path(), sorted(request.POST.lists()), files])
    secret = salted_hmac(__name__, sent, algorithm="sha512").digest()
    return _Submission(secret[:32].hex(), Fernet(base64.urlsafe_b64encode(secret[32:])))


@transaction.atomic
def _store_receipt(request: HttpRequest, submission: _Submission) -> bool:
    """Returns False if another request has stored it."""
    user = user_of(request)
    surplus = Receipt.objects.filter(user=user).order_by("-created_at").values("key")[MOST_PER_USER - 1 :]
    old = Receipt.objects.filter(Q(created_at__lt=timezone.now() - LIFE) | Q(key__in=surplus))
    # Skipping locked rows keeps two requests that remove the same receipts from a deadlock.
    Receipt.objects.filter(key__in=old.select_for_update(skip_locked=True).values("key")).delete()
    return Receipt.objects.get_or_create(key=submission.key, defaults={"user": user})[1]


def _store_answer(request: HttpRequest, submission: _Submission, response: HttpResponse) -> None:
    receipt = Receipt.objects.filter(key=submission.key)
    try:
        if response.streaming:
            receipt.delete()
            return
        notes = _take_messages(request) if "Location" in response else []
        answer = {
            "status": response.status_code,
            "headers": dict(response.headers),
            "body": response.content.decode("latin-1"),
            "messages": notes,
            "sent_in": request.COOKIES.get(settings.SESSION_COOKIE_NAME),
            "session": request.session.session_key,
        }
        for level, text in notes:
            messages.add_message(request, level, text)
        if request.session.modified and request.session.session_key:
            request.session.save()  # a repeat must find what the view put there
        receipt.update(answer=submission.cipher.encrypt(zlib.compress(json.dumps(answer).encode())))
    except (OperationalError, InterfaceError, UpdateError) as error:
        logger.warning("the answer to a form was not stored: %r", error)


def _earlier_answer(request: HttpRequest, submission: _Submission) -> HttpResponse | None:
    receipts = Receipt.objects.filter(key=submission.key, created_at__gte=timezone.now() - LIFE)
    while (receipt := receipts.first()) and receipt.answer is None:
        if timezone.now() - receipt.created_at > LONGEST_WAIT:
            return None
        sleep(_POLL_SECONDS)
    if not receipt or receipt.answer is None:
        return None
    answer = json.loads(zlib.decompress(submission.cipher.decrypt(bytes(receipt.answer))))
    session, cookie = SessionStore(answer["session"]), request.COOKIES.get(settings.SESSION_COOKIE_NAME)
    if cookie not in (answer["sent_in"], answer["session"]) or not session.keys():
        return None  # the sender has logged out since
    request.session, session.modified = session, cookie != answer["session"]
    # The browser may have dropped the first answer before or after it fetched that answer's messages.
    for level, text in dict.fromkeys([*_take_messages(request), *map(tuple, answer["messages"])]):
        messages.add_message(request, level, text)
    if address := answer["headers"].get("Location"):
        return HttpResponseRedirect(address, status=answer["status"], headers=answer["headers"])
    return HttpResponse(answer["body"].encode("latin-1"), status=answer["status"], headers=answer["headers"])


def _take_messages(request: HttpRequest) -> list[tuple[int, str]]:
    return [(each.level, str(each)) for each in messages.get_messages(request)]


def _unknown_outcome(request: HttpRequest) -> HttpResponse:
    messages.error(
        request, "This form was sent before, and its result is not known. Check before you send it again."
    )
    return back(request)
