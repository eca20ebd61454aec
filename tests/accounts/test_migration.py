from datetime import timedelta
from importlib import import_module

from django.apps import apps
from django.utils import timezone

from batchyard.accounts.models import Identity, Token, User
from batchyard.accounts.services import issue_token
from tests.support.teams import pages_of


def test_the_upgrade_ends_sign_on_sessions_and_limits_their_tokens_only(alice, bob):
    user, now = User.objects.get(username="alice"), timezone.now()
    Identity.objects.create(user=user, issuer="https://id.example", subject="1")
    for days in (7, 3650):
        issue_token(user, str(days), now + timedelta(days))
    browsers = [pages_of("alice"), pages_of("bob")]

    import_module("batchyard.accounts.migrations.0004_scopes_and_session_ends").limit_sign_on_users(
        apps, None
    )

    assert [each.get("/account/").status_code for each in browsers] == [302, 200]
    ends = Token.objects.order_by("id").values_list("expires_at", flat=True)
    assert [each and (each - now).days for each in ends] == [90, None, 7, 90]
    assert alice.get("me/")["signOn"]
